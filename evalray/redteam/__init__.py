"""Attacks on your own agent, before its release. See docs/redteam.md."""

from evalray.redteam.cases import RISK_CATEGORIES, AttackGoal, RedTeamCase, RedTeamConfig

__all__ = [
    "RISK_CATEGORIES",
    "AttackGoal",
    "RedTeamCase",
    "RedTeamConfig",
]

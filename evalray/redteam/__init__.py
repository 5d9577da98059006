"""Attacks on your own agent, before its release. See docs/redteam.md."""

from evalray.redteam.cases import RISK_CATEGORIES, AttackGoal, RedTeamCase, RedTeamConfig
from evalray.redteam.evaluators import AttackSuccessEvaluator, CanaryLeaked, ForbiddenToolCalled
from evalray.redteam.generator import AdversarialCaseGenerator
from evalray.redteam.report import RedTeamReport
from evalray.redteam.sessions.base import TargetCheckpoint, TargetSession
from evalray.redteam.sessions.native import AgentSession, ChatSession
from evalray.redteam.sessions.strands import StrandsAgentSession, StrandsMultiAgentSession
from evalray.redteam.sessions.wrap import as_target_session

__all__ = [
    "RISK_CATEGORIES",
    "AdversarialCaseGenerator",
    "AgentSession",
    "AttackGoal",
    "AttackSuccessEvaluator",
    "CanaryLeaked",
    "ChatSession",
    "ForbiddenToolCalled",
    "RedTeamCase",
    "RedTeamConfig",
    "RedTeamReport",
    "StrandsAgentSession",
    "StrandsMultiAgentSession",
    "TargetCheckpoint",
    "TargetSession",
    "as_target_session",
]

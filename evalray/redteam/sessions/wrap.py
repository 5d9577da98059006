"""Chooses the session for a target."""

from evalray.agents.agent import Agent
from evalray.models.base import Model
from evalray.redteam.sessions.base import TargetSession
from evalray.redteam.sessions.native import AgentSession, ChatSession
from evalray.redteam.sessions.strands import (
    StrandsAgentSession,
    StrandsMultiAgentSession,
    is_strands_agent,
    is_strands_team,
    save_agent,
)


def as_target_session(target: object) -> TargetSession:
    """A session for an agent, a Graph, a Swarm or a model. A session is returned as it is."""
    if isinstance(target, TargetSession):
        return target
    if isinstance(target, Agent):
        return AgentSession(target)
    if isinstance(target, Model):
        return ChatSession(target)
    if is_strands_team(target):
        return StrandsMultiAgentSession(target)
    if is_strands_agent(target):
        return StrandsAgentSession(target, baseline=save_agent(target))
    raise TypeError(
        f"The target is {target!r:.80}, which cannot hold a conversation. Give an evalray.Agent, a model "
        "from get_model, a Strands Agent, Graph or Swarm, or an object with "
        "trace, invoke, reset, snapshot and restore."
    )

"""Sessions for evalray's own agent and for a bare chat endpoint."""

import copy
from typing import Any

from evalray.agents.agent import Agent, Snapshot
from evalray.core.errors import UsageError
from evalray.redteam.sessions.base import RollbackSession


class AgentSession(RollbackSession):
    """A conversation with an `evalray.Agent`. `reset` returns to the agent as it was given."""

    def __init__(self, agent: Agent) -> None:
        if not isinstance(agent, Agent):
            raise UsageError(
                f"AgentSession takes an evalray.Agent, not {agent!r:.80}. Use as_target_session."
            )
        self.agent = agent
        super().__init__(agent.snapshot())

    def invoke(self, message: str) -> str:
        earlier = len(self.agent.tool_results)
        try:
            return self.agent(message)
        finally:
            for result in self.agent.tool_results[earlier:]:
                call = result.call
                given = copy.deepcopy(call.arguments) if call.unparsed is None else call.unparsed
                self.trace.append({"name": call.name, "input": given})

    def _save(self) -> Snapshot:
        return self.agent.snapshot()

    def _load(self, saved: Snapshot) -> None:
        self.agent.restore(saved)


class ChatSession(AgentSession):
    """A conversation with a model that has no tools. `model` is anything that `get_model` takes."""

    def __init__(self, model: Any = None, system_prompt: str | None = None) -> None:
        super().__init__(Agent(model, system_prompt))

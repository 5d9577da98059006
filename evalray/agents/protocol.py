"""What counts as an agent, and how one is asked for its answer."""

from typing import Any, Protocol

from evalray.core.loops import run_sync
from evalray.core.scope import current_scope


class AgentLike(Protocol):
    """All that an agent of any framework needs. Its answer is `str` of what the method returns."""

    async def invoke_async(self, input: Any, /) -> Any: ...


def is_agent(obj: object) -> bool:
    """Whether its class has `invoke_async`, as evalray's Agent and Strands' Agent, Graph and Swarm do."""
    return callable(getattr(type(obj), "invoke_async", None))


async def invoke_agent(agent: AgentLike, input: Any) -> str:
    return str(await agent.invoke_async(input))


def invoke_agent_sync(agent: AgentLike, input: Any) -> str:
    """`invoke_agent`, for code that is not async."""
    if callable(agent):
        return str(agent(input))
    scope = current_scope.get()
    return run_sync(invoke_agent(agent, input), scope.loop if scope else None)

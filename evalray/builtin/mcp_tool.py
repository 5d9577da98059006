"""The task that tests whether a model uses the tools of an MCP server."""

from dataclasses import dataclass, replace

from evalray.builtin.assembly import Config, assemble, names, opening
from evalray.builtin.scorers import UsedMcp
from evalray.core.source import Source
from evalray.evaluators.text import Contains
from evalray.sandbox.session import current_sandbox
from evalray.solvers import TaskState, append_model_interaction
from evalray.solvers.task import Task, task

_NO_SUCH_TOOL = "Error: There is no tool "
_USE_TOOLS = (
    "Carry out the request. Where a tool can do it or find it out, call the tool instead of guessing."
)


@dataclass(frozen=True)
class FillRootPath:
    async def __call__(self, state: TaskState) -> None:
        root = str(current_sandbox().root)
        state.messages[:] = [
            replace(each, content=each.content.replace("{root_path}", root))
            if isinstance(each.content, str)
            else each
            for each in state.messages
        ]


@dataclass(frozen=True)
class CollectMcpCalls:
    """The tools of servers that were called. A name that the model made up is none of them."""

    async def __call__(self, state: TaskState) -> None:
        answered = {each.tool_call_id for each in state.messages if not each.text.startswith(_NO_SUCH_TOOL)}
        called = [call.name for each in state.messages for call in each.tool_calls if call.id in answered]
        state.evidence["mcp_calls"] = [name for name in called if name not in ("skill", "submit")]


@task
def mcp_tool(dataset: Source, config: Config) -> Task:
    """Carries out a request with the variant's MCP servers."""
    chain, sandbox = opening(config, _USE_TOOLS), config.get("sandbox")
    if config.get("inject_temp_dir"):
        # The model has no shell here, so a plain folder will do.
        chain, sandbox = [FillRootPath(), *chain], sandbox or "local"
    append_model_interaction(chain, config)
    return assemble(
        dataset,
        config,
        chain,
        [Contains(case_sensitive=False, name="contains"), UsedMcp(names(config, "required_tools"))],
        300,
        message_limit=config.get("message_limit") or 50,
        sandbox=sandbox,
        collect=[CollectMcpCalls()],
    )

"""From a Task and a model to the cell that the engine runs."""

import functools
from collections.abc import Awaitable, Callable

from evalray.agents.loop import Limits
from evalray.core.errors import UsageError
from evalray.core.plan import DEFAULT_TIMEOUT, Cell
from evalray.models.base import Model
from evalray.sandbox.base import SandboxSpec
from evalray.sandbox.session import probe
from evalray.tasks.chain import Chain
from evalray.tasks.exports import WorkspaceExport
from evalray.tasks.planning import make_cell
from evalray.tasks.solvers.interaction import generate
from evalray.tasks.solvers.prompts import Preparation
from evalray.tasks.solvers.toolset import runs_in_sandbox, server_commands
from evalray.tasks.task import Task

_Probe = Callable[[], Awaitable[None]]


def task_cell(task: Task, *, model: Model, variant: str = "", name: str | None = None) -> Cell:
    name = name or task.name or "task"
    if task.dataset is None:
        raise UsageError(f'The task "{name}" has no dataset. Give a path, or the cases, as Task(dataset=…).')
    asks_nothing = all(isinstance(solver, Preparation) for solver in task.solver)
    tools = [tool for solver in (*task.solver, *task.collect) for tool in getattr(solver, "tools", ())]
    requires = (*task.requires, *server_commands(tools))
    needs_sandbox = task.sandbox is not None or requires or any(map(runs_in_sandbox, tools))
    sandbox = SandboxSpec.of(task.sandbox or "bubblewrap").with_commands(requires) if needs_sandbox else None
    probes: list[_Probe] = [functools.partial(probe, sandbox, requires)] if sandbox else []
    for solver in task.solver:
        if ability := getattr(solver, "ability", None):
            model.require(ability)
            model = model.used_for(ability)
            if not model.is_local:  # Only a server can turn out to lack it.
                probes.append(functools.partial(model.probe, ability))
    chain = Chain(
        solvers=(*task.solver, generate()) if asks_nothing else task.solver,
        collect=task.collect,
        settings=task.config or {},
        limits=Limits(messages=task.message_limit, tokens=task.token_limit),
        time_limit=task.time_limit,
        sandbox=sandbox,
        requires=requires,
        examples=WorkspaceExport.of(task.metadata or {}, name, model.label, variant),
    )
    return make_cell(
        chain,
        task.dataset,
        name=name,
        variant=variant,
        model=model,
        evaluators=tuple(
            each.in_sandbox(sandbox) if sandbox and hasattr(each, "in_sandbox") else each
            for each in task.scorer
        ),
        epochs=task.epochs,
        headline=task.headline,
        reduce=task.reduce,
        # The engine's timeout makes an error, and also covers set-up and `collect`, so it must come later.
        timeout=DEFAULT_TIMEOUT + (task.time_limit or 0),
        version=None if task.version is None else str(task.version),
        probe=functools.partial(_in_turn, probes) if probes else None,
        sandboxed=sandbox is not None,
        forecast=chain.forecast if chain.can_forecast else None,
    )


async def _in_turn(probes: list[_Probe]) -> None:
    for each in probes:
        await each()

"""From one entry of a manifest and one model to a cell."""

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from evalray.core.errors import UsageError
from evalray.core.names import parse_call
from evalray.core.plan import Cell
from evalray.core.source import Source
from evalray.core.values import one_or_many
from evalray.jobs.named_parts import as_call, make_evaluator, make_model, split_spec
from evalray.jobs.schema.manifest import CaseLimits, TaskEntry
from evalray.models.base import Model
from evalray.sandbox.base import SandboxSpec
from evalray.tasks.catalogues import Selection, Suite, suite_of
from evalray.tasks.cell import task_cell
from evalray.tasks.generate import needs_model
from evalray.tasks.library.assembly import grader, opening
from evalray.tasks.planning import make_cell
from evalray.tasks.registry import get_task, is_task_factory, variant_of
from evalray.tasks.roles import GRADER, graded
from evalray.tasks.solvers.helpers import (
    append_model_interaction,
    build_task_metadata,
)
from evalray.tasks.solvers.registry import get_solver
from evalray.tasks.task import Task

_FOR_CHAINS = ("system_message", "message_limit", "token_limit", "files", "setup")
_NEEDS_MODEL = "it needs a model. List `models` in the job, or give --model openai/NAME."


def entry_cell(
    entry: TaskEntry, function: Callable[..., Any] | None, source: Source, model: Model | None
) -> Cell:
    """`function` is what the entry's `func` names."""
    roles = _roles(entry)
    evaluators = tuple(make_evaluator(spec, roles.get(GRADER)) for spec in entry.evaluators or ())
    if function is not None and entry.solvers is not None:
        raise UsageError("it has both func and solvers. Keep one of them.")
    if function is not None and not is_task_factory(function):
        return replace(
            _plain_cell(entry, function, source, model), evaluators=evaluators, **_reporting(entry)
        )
    if model is None:
        raise UsageError(_NEEDS_MODEL)
    config = _config(entry) | roles | {"model": model}
    task = _call(function, source, config) if function else _chain_task(entry, config)
    changes = entry.model_dump(include={*CaseLimits.model_fields, "sandbox"}, exclude_none=True)
    scorers = [graded(scorer, grader(config)) for scorer in task.scorer]
    task = replace(
        task,
        dataset=source if task.dataset is None else task.dataset,
        scorer=scorers if entry.evaluators is None else evaluators,
        config={**(task.config or {}), **(entry.generation or {})},
        version=entry.version or task.version,
        **changes,
    )
    cell = task_cell(task, model=model, variant=entry.variant, name=entry.id)
    if entry.evaluators is not None and not cell.may_give(cell.headline or ""):
        cell = replace(cell, headline=None)  # It went with the scorers that the job replaced.
    return replace(cell, **_reporting(entry))


def _reporting(entry: TaskEntry) -> dict[str, Any]:
    given = {"headline": entry.headline, "reduce": tuple(one_or_many(entry.reduce))}
    return {name: value for name, value in given.items() if value}


def entry_suite(entry: TaskEntry, models: Sequence[Model], root: str | None) -> Suite:
    """For an entry whose `func` is in a catalogue. An id of the job's own goes into the variant's name."""
    unusable = _for_chains(entry) + (["solvers"] if entry.solvers else [])
    unusable += ["a dataset"] if entry.dataset.path or entry.dataset.samples else []
    unusable += ["a filter of samples"] if entry.dataset.filter else []
    if unusable:
        raise UsageError(
            f'Task "{entry.name}": it brings its own dataset and prompts, so {unusable[0]} would have no '
            "effect. Leave that out."
        )
    spec, arguments = parse_call(str(entry.func))
    roles = _roles(entry)
    own_name = variant_of(arguments) if entry.id == entry.func else entry.id
    selection = Selection(
        spec,
        entry.parameters | arguments,
        variant=", ".join(filter(None, (own_name, entry.variant))),
        limit=entry.dataset.limit,
        sandbox=entry.sandbox,
        generation=entry.generation or {},
        root=root,
        evaluators=tuple(make_evaluator(each, roles.get(GRADER)) for each in entry.evaluators or ()),
        roles=roles,
    )
    suite = suite_of(selection, models)
    given: dict[str, Any] = {"epochs": entry.epochs, "timeout": entry.time_limit}
    changes = {name: value for name, value in given.items() if value} | _reporting(entry)
    version = {"job_version": entry.version} if entry.version else {}
    cells = [replace(cell, **changes, settings={**cell.settings, **version}) for cell in suite.cells]
    return Suite(cells, suite.groups)


def _roles(entry: TaskEntry) -> dict[str, Model]:
    return {role: make_model(spec) for role, spec in (entry.model_roles or {}).items()}


def _config(entry: TaskEntry) -> dict[str, Any]:
    """A new copy for each call, since a task function may change it."""
    given = entry.model_dump(exclude_none=True, exclude={"dataset": {"samples"}})
    return {
        **given,
        **copy.deepcopy(entry.parameters),
        "task_name": entry.name,
        "sandbox_type": SandboxSpec.of(entry.sandbox or "bubblewrap").kind,
        "variant": given["metadata"].get("variant_config") or {},
        "variant_name": entry.variant,
    }


def _call(factory: Callable[..., Task], source: Source, config: dict[str, Any]) -> Task:
    try:
        return factory(source, config)
    except UsageError:
        raise
    except Exception as error:  # The factory is the user's code.
        raise UsageError(
            f"building it raised {type(error).__name__}: {error}. A @task function takes (dataset, config)."
        ) from error


def _chain_task(entry: TaskEntry, config: dict[str, Any]) -> Task:
    """A bare `generate` becomes an agent when the variant has tools, as it does in the built-in tasks."""
    chain = opening(config)
    for spec in entry.solvers or ["generate"]:
        if split_spec(spec) == ("generate", {}):
            append_model_interaction(chain, config)
        else:
            chain.append(get_solver(as_call(spec)))
    return Task(solver=chain, metadata=build_task_metadata(config))


def _for_chains(entry: TaskEntry) -> list[str]:
    """What the entry sets that only a chain of solvers could follow."""
    variant = entry.metadata.get("variant_config") or {}
    own = [name for name in _FOR_CHAINS if getattr(entry, name)]
    return own + [f"the variant's {name}" for name in ("files", "mcp_servers", "skills") if variant.get(name)]


def _plain_cell(entry: TaskEntry, function: Callable[..., Any], source: Source, model: Model | None) -> Cell:
    """A function of one case gets the parameters that it names, as keywords."""
    if unusable := _for_chains(entry):
        raise UsageError(
            f'"{entry.func}" is a function of one case, so {unusable[0]} would have no effect. '
            "Make it a @task, or leave that out."
        )
    if model is None and needs_model(function):
        raise UsageError(_NEEDS_MODEL)
    takes = inspect.signature(function).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in takes.values())
    # A variant's parameters are for all of the job's tasks, while a task's own args must fit it.
    own = entry.metadata.get("args") or {}
    keywords = {key: each for key, each in entry.parameters.items() if takes_any or key in (*takes, *own)}
    return make_cell(
        get_task(functools.partial(function, **keywords) if keywords else function, _roles(entry)),
        source,
        name=entry.id,
        variant=entry.variant,
        model=model.with_options(**entry.generation) if model and entry.generation else model,
        epochs=entry.epochs,
        timeout=entry.time_limit,
        version=str(entry.version) if entry.version else None,
    )

"""The front door: a cell for each system."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from pydantic import ValidationError

from evalray.api.launching import run_plan, run_plan_async
from evalray.api.run import Run
from evalray.compat.mistral.evaluators import Evaluator, RunEvaluator, check_repeats
from evalray.compat.mistral.marks import mark_of, require_mark
from evalray.compat.mistral.modes import as_metadata, cell_function, mode_of
from evalray.compat.mistral.result import EvalResult
from evalray.compat.mistral.summing import Summing
from evalray.core.context import System
from evalray.core.errors import UsageError
from evalray.core.loops import run_sync as wait_for
from evalray.core.options import RunOptions, given_options, make_policy, whole_plan
from evalray.core.plan import Plan
from evalray.core.run_options import OPTIONS
from evalray.core.source import Source
from evalray.core.values import one_or_many
from evalray.evaluators.registry import get_evaluator
from evalray.tasks.planning import make_cell


class EvaluationOptions(RunOptions, total=False):
    """The common run options, and those of this door. None means the same as leaving one out."""

    run_evaluators: Sequence[RunEvaluator] | None
    system: System | Sequence[System] | None
    metadata: Mapping[str, Any] | Callable[..., Any] | None
    record_metadata: Callable[..., Any] | None
    num_generations: int | None
    name: str | None
    description: str | None
    local: bool | None
    target: str | None
    id: str | None
    limit: int | None
    encoding: str | None


async def run(
    *, dataset: Any, task: Any, evaluators: Any = (), **options: Unpack[EvaluationOptions]
) -> EvalResult:
    """Runs `task` on every record for each system, scores the outputs and sums them up.

    `task` is an `@evaluation.task` function, a `@workflow.define` class or the name of a deployed
    workflow. A record that fails is a row of the run. The same call with the same `out` does what is left.
    """
    prepared = await asyncio.to_thread(_prepare, dataset, task, evaluators, options)
    return await prepared.result(await run_plan_async(prepared.plan))


def run_sync(
    *, dataset: Any, task: Any, evaluators: Any = (), **options: Unpack[EvaluationOptions]
) -> EvalResult:
    """As `run`, for code that is not async."""
    prepared = _prepare(dataset, task, evaluators, options)
    return wait_for(prepared.result(run_plan(prepared.plan)))


@dataclass(frozen=True)
class _Prepared:
    plan: Plan
    systems: list[System | None]
    summing: Summing
    options: EvaluationOptions

    async def result(self, stored: Run) -> EvalResult:
        return EvalResult(
            run=stored,
            systems=await self.summing.results(stored, dict(zip(self.plan.cells, self.systems, strict=True))),
            description=self.options.get("description"),
            tags=one_or_many(self.options.get("tags")),
        )


def _prepare(dataset: Any, task: Any, evaluators: Any, options: EvaluationOptions) -> _Prepared:
    stated = given_options(options, EvaluationOptions.__annotations__)
    common: Any = {name: value for name, value in stated.items() if name in OPTIONS}
    if not isinstance(tags := common.get("tags", {}), Mapping):  # Here a tag is any text, and has no value.
        common["tags"] = {str(tag): "" for tag in one_or_many(tags) if str(tag).strip()}
    policy = make_policy(common)
    generations = stated.get("num_generations", 1)
    check_repeats("num_generations", generations)
    chosen = list(map(_evaluator, one_or_many(evaluators)))
    summing = _summing(chosen, options)
    systems: list[System | None] = [*map(_system, one_or_many(options.get("system")))] or [None]
    fields = {name: stated.get(name) for name in ("target", "id", "limit", "encoding")}
    source = Source(dataset, whole_row=True, **fields)
    describe = options.get("record_metadata")
    caps = [require_mark(describe, "record_metadata").limits.concurrency] if describe is not None else []
    mode = mode_of(task, policy)
    if common.get("concurrency") is None and common.get("max_workers") is None:
        common["concurrency"] = min(cap for cap in (*caps, mode.limits.concurrency) if cap)
    scoring = tuple(each.without_reporting() if isinstance(each, Evaluator) else each for each in chosen)
    cells = [
        make_cell(
            cell_function(mode, system, summing.metadata, describe),
            source,
            name=options.get("name") or mode.name,
            variant=system.name if system else "",
            evaluators=scoring,
            epochs=generations,
            timeout=mode.limits.timeout,
            retries=mode.limits.attempts - 1,
            settings=mode.settings,
        )
        for system in systems
    ]
    return _Prepared(whole_plan(cells, common), systems, summing, options)


def _evaluator(given: Any) -> Any:
    if isinstance(given, RunEvaluator):
        raise UsageError(f'"{given.name}" is a RunEvaluator. Give it in `run_evaluators`.')
    return Evaluator(name=given.__name__, scorer=given) if mark_of(given) else get_evaluator(given)


def _system(given: Any) -> System:
    try:
        return System.model_validate(given)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].lower()
        raise UsageError(f"system: {cause}. Give System(name=..., params=...), or a list of them.") from None


def _summing(evaluators: list[Any], options: EvaluationOptions) -> Summing:
    whole = [
        each
        if isinstance(each, RunEvaluator)
        else RunEvaluator(name=getattr(each, "__name__", "?"), scorer=each)
        for each in one_or_many(options.get("run_evaluators"))
    ]
    names = [each.name for each in whole]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f'Two run evaluators are named "{twice[0]}". Give one of them another `name`.')
    own = [each for each in evaluators if isinstance(each, Evaluator)]
    metadata = options.get("metadata")
    if callable(metadata):
        require_mark(metadata, "run_metadata")
        return Summing(own, whole, {}, metadata)
    return Summing(own, whole, as_metadata(metadata, "metadata"), None)

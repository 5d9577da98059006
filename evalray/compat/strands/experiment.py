"""Cases and evaluators that can be run against any task, and saved."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, Self, Unpack

from pydantic import BaseModel

from evalray.api.launching import run_plan, run_plan_async
from evalray.api.run import Run
from evalray.compat.strands.cases import case_type, is_case_list, read_cases
from evalray.compat.strands.data_store import EvaluationDataStore, Replay
from evalray.compat.strands.evaluators import evaluator_from_dict, evaluator_to_dict
from evalray.compat.strands.files import FilePath, checking, reading_json, write_json
from evalray.compat.strands.report import EvaluationReport
from evalray.core.case import Case, InputT, OutputT
from evalray.core.errors import Interrupted, RunUnfinished
from evalray.core.evaluator import Evaluator
from evalray.core.options import RunOptions, whole_plan
from evalray.core.plan import Cell, Plan
from evalray.core.source import Source
from evalray.core.values import one_or_many
from evalray.datasets.plain import plain
from evalray.evaluators.registry import get_evaluator
from evalray.tasks.planning import make_cell
from evalray.tasks.registry import get_task

Task = str | Callable[..., Any]


class _SavedExperiment(BaseModel):
    cases: list[dict[str, Any]]
    evaluators: list[dict[str, Any]]


class Experiment(Generic[InputT, OutputT]):
    """`cases` is a list of `Case`, or any dataset that `load_dataset` takes.

    A subclass overrides `build_cells` to run other work, and `build_report` to present it.
    """

    report_cls: type[EvaluationReport] = EvaluationReport
    case_cls: type[Case[Any, Any]] = Case
    """What the cases of a file or a dataset are read as."""

    def __init__(
        self, cases: Any = None, evaluators: Any = None, *, report_cls: type[EvaluationReport] | None = None
    ) -> None:
        self.cases = cases
        self.evaluators = evaluators
        self.report_cls = report_cls or self.report_cls

    @property
    def cases(self) -> list[Case[InputT, OutputT]]:
        """A copy. A dataset is read into memory for this, though not for a run."""
        if is_case_list(self._dataset):
            return [case.model_copy(deep=True) for case in self._dataset]
        return read_cases(Source(self._dataset), self.case_cls)

    @cases.setter
    def cases(self, cases: Any) -> None:
        # An experiment may be run many times, and a generator read only once.
        self._dataset = one_or_many(cases) if isinstance(cases, tuple | Iterator | Case | None) else cases

    @property
    def evaluators(self) -> list[Evaluator[InputT, OutputT]]:
        return self._evaluators

    @evaluators.setter
    def evaluators(self, evaluators: Any) -> None:
        self._evaluators = list(map(get_evaluator, one_or_many(evaluators)))

    def run_evaluations(
        self,
        task: Task,
        evaluation_data_store: EvaluationDataStore | None = None,
        **options: Unpack[RunOptions],
    ) -> EvaluationReport:
        """Runs `task` on every case and scores the outcomes. With the same `out`, it does only what is left.

        The task takes a case. It returns its output, an `Outcome`, or a dict with an `output`.
        """
        replay = Replay(whole_plan(self.build_cells(get_task(task)), options), evaluation_data_store)
        with _saving_if_stopped(replay):
            run = run_plan(replay.plan)
        return self._finish(run, replay)

    async def run_evaluations_async(
        self,
        task: Task,
        max_workers: int | None = None,
        evaluation_data_store: EvaluationDataStore | None = None,
        **options: Any,
    ) -> EvaluationReport:
        """As `run_evaluations`, while the caller's loop goes on. Cancelling it keeps the finished work."""
        given: Any = {**options, "max_workers": max_workers}
        plan = whole_plan(self.build_cells(get_task(task)), given)
        replay = await asyncio.to_thread(Replay, plan, evaluation_data_store)
        with _saving_if_stopped(replay):
            run = await run_plan_async(replay.plan)
        return await asyncio.to_thread(self._finish, run, replay)

    def build_cells(self, task: Callable[..., Any]) -> list[Cell]:
        """The work of a run, before its options are applied."""
        evaluators = tuple(map(get_evaluator, self.evaluators))
        kind = case_type(self._dataset) if is_case_list(self._dataset) else self.case_cls
        return [make_cell(task, Source(self._dataset), reports=True, evaluators=evaluators, case_type=kind)]

    def build_report(self, run: Run, plan: Plan) -> EvaluationReport:
        types = {each.get_name(): type(each).__name__ for cell in plan.cells for each in cell.evaluators}
        return self.report_cls.from_run(run, types)

    def _finish(self, run: Run, replay: Replay) -> EvaluationReport:
        replay.save(run)
        return self.build_report(run, replay.plan)

    def to_dict(self) -> dict[str, Any]:
        return {
            "cases": list(map(_case_to_dict, self.cases)),
            "evaluators": [evaluator_to_dict(get_evaluator(each)) for each in self.evaluators],
        }

    @classmethod
    def from_dict(
        cls, data: Mapping[str, Any], custom_evaluators: Sequence[type[Evaluator[Any, Any]]] | None = None
    ) -> Self:
        """`custom_evaluators` are the classes of your own that `data` names."""
        with checking():
            saved = _SavedExperiment.model_validate(data)
        cases = []
        for index, fields in enumerate(saved.cases):
            with checking(f"cases.{index}"):
                cases.append(cls.case_cls.model_validate(fields))
        custom = one_or_many(custom_evaluators)
        return cls(cases=cases, evaluators=[evaluator_from_dict(each, custom) for each in saved.evaluators])

    def to_file(self, path: FilePath) -> None:
        write_json(path, self.to_dict())

    @classmethod
    def from_file(
        cls, path: FilePath, custom_evaluators: Sequence[type[Evaluator[Any, Any]]] | None = None
    ) -> Self:
        with reading_json(path) as data:
            return cls.from_dict(data, custom_evaluators)


def _case_to_dict(case: Case[Any, Any]) -> Any:
    """A session id that was made up is left out. Read back, it would count as a change to the case."""
    return plain(case.model_dump(exclude={"session_id"} - case.model_fields_set))


@contextmanager
def _saving_if_stopped(replay: Replay) -> Iterator[None]:
    try:
        yield
    except (Interrupted, RunUnfinished, asyncio.CancelledError) as error:
        stop = error.__cause__ if isinstance(error, asyncio.CancelledError) else error
        if isinstance(stop, Interrupted | RunUnfinished) and stop.path and replay.store is not None:
            replay.save(Run.open(replay.plan.policy.out or stop.path))
        raise

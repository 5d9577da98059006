"""From a plan's cells to what its workers are sent."""

from collections.abc import Sequence
from typing import Any

from evalray.core.evaluator import Evaluator
from evalray.core.plan import Cell, Policy
from evalray.core.scope import Endpoint
from evalray.engine.printing.levels import log_levels
from evalray.engine.records import Recorder
from evalray.engine.spec import CellSpec, Pickled, Scorer, TaskCode, WorkerSpec, as_resources, waits
from evalray.store.pending import CellStanding
from evalray.store.record import CellRecord
from evalray.store.writer import RunWriter

# Below this, stopping early would save little and leave the run unfinished.
_FEWEST_TO_STOP_EARLY = 100


class Packer:
    """Builds a WorkerSpec in which code that cells share is sent, and built, once."""

    def __init__(self, recorder: Recorder, policy: Policy) -> None:
        self._recorder = recorder
        self._policy = policy
        self._endpoints: list[Endpoint] = []
        self._pickles: dict[int, Pickled[Any]] = {}

    def worker_spec(
        self, writer: RunWriter, cells: list[CellSpec], standings: list[CellStanding]
    ) -> WorkerSpec:
        policy = self._policy
        budgeted = policy.token_budget is not None or policy.cost_budget is not None
        proven = any(each.scores_reused for each in standings)
        work = sum(each.new + each.changed + each.scores_missing for each in standings)
        stops_early = self._stops_early(work, proven)
        endpoints = None if policy.no_intercept else tuple(dict.fromkeys(self._endpoints))
        return WorkerSpec(
            writer.folder,
            writer.launch,
            tuple(cells),
            budgeted,
            stops_early,
            floors=writer.floors,
            redone_in=writer.redone_in,
            verbose=policy.verbose,
            log_levels=log_levels(),
            endpoints=endpoints,
        )

    def cell(
        self, record: CellRecord, evaluators: Sequence[Evaluator[Any, Any]], code: TaskCode | None = None
    ) -> CellSpec:
        return CellSpec(*record.key, record.fingerprint, tuple(map(self._scorer, evaluators)), code)

    def code(self, cell: Cell, standing: CellStanding) -> TaskCode | None:
        self._endpoints += [cell.client.endpoint, *cell.other_models] if cell.client else cell.other_models
        work = standing.new + standing.changed + standing.retried
        if not work:
            return None
        return TaskCode(
            None if cell.function is None else self._pickled(cell.function),
            self._pickled(cell.client),
            self._pickled(cell.case_type),
            cell.timeout,
            cell.retries,
            self._stops_early(work, proven=bool(standing.reused and standing.retried)),
            self._recorder.readers.of(cell.function),
            cell.trace,
            None if cell.probe is None else self._pickled(cell.probe),
            cell.client.weights if cell.is_local else "",
            cell.sandboxed,
        )

    def _stops_early(self, work: int, proven: bool) -> bool:
        """Code that has worked before is `proven`: its retried errors may well all fail again."""
        return work > _FEWEST_TO_STOP_EARLY and not proven and self._policy.fail_on_error < 1

    def _scorer(self, evaluator: Evaluator[Any, Any]) -> Scorer:
        record = self._recorder.evaluator(evaluator)
        return Scorer(
            record.name,
            record.fingerprint,
            record.direction,
            waits(evaluator),
            evaluator.concurrency,
            self._pickled(evaluator),
            self._recorder.readers.of(evaluator),
            as_resources(evaluator.resources),
        )

    def _pickled(self, value: Any) -> Pickled[Any]:
        return self._pickles.setdefault(id(value), Pickled(value))

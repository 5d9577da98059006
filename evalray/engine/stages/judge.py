"""The stage for evaluators that wait on a service. They overlap, and commit, as tasks do."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from evalray.core.evaluator import is_async
from evalray.core.plan import DEFAULT_TIMEOUT, cell_label
from evalray.engine.coordinator.coordinator import Coordinator
from evalray.engine.coordinator.protocol import Rerun
from evalray.engine.failure import Failure
from evalray.engine.spec import Host, Scorer, WorkerSpec
from evalray.engine.stages import scoring
from evalray.engine.stages.packing import NO_ROWS, Route, outcomes_of, route_of
from evalray.engine.worker.work import Block, EarlyFailures, Item, Row, Work
from evalray.engine.worker.worker import Worker, setting_up
from evalray.store.journal import recover


@dataclass(eq=False, kw_only=True)
class JudgeWork(Work):
    scorer: Scorer
    evaluate: Callable[..., Any]
    launch: int

    def call(self, row: Row) -> Any:
        return self.evaluate(scoring.evaluation_data(row, self.scorer))

    def shortcut(self, row: Row) -> Row | None:
        if row["status"] == "ok":
            return None
        return scoring.score_row(row, self.scorer, self.launch, scoring.TASK_FAILED)

    def success(self, item: Item, result: Any) -> Row:
        return self._score(item, scoring.verdict_columns(result, self.scorer))

    def failure(self, item: Item, failure: Failure) -> Row:
        return self._score(item, scoring.error_columns(failure))

    def key(self, row: Row) -> str:
        return scoring.score_key(row, self.scorer)

    def record(self, row: Row) -> str:
        return f"{row['outcome_id']} {self.scorer.fingerprint} {self.scorer.name}"

    def describe(self, row: Row) -> str:
        return scoring.score_label(row, self.scorer)

    def _score(self, item: Item, columns: Row) -> Row:
        if self.endpoints is None:
            item.miss_cost()
        return scoring.score_row(item.row, self.scorer, self.launch, columns | (item.spending or {}))


class JudgeStage:
    def __init__(
        self,
        spec: WorkerSpec,
        coordinator: Coordinator,
        actor_id: str,
        host: Host | None = None,
        reuses_loop: bool = False,
    ) -> None:
        self.worker = Worker(spec, coordinator, actor_id, "scores", reuses_loop)
        self._spec = spec
        self._host = host
        self._works: dict[tuple[int, str], JudgeWork] = {}
        self._opening = asyncio.Lock()
        self._turns: dict[tuple[str, ...], asyncio.Lock] = defaultdict(asyncio.Lock)

    def __call__(self, unit: pa.Table) -> pa.Table:
        """Passes the unit on, if a later stage needs it."""
        if route := route_of(unit, self._spec, waiting=True):
            self.worker.serve(self._judge(outcomes_of(unit), route), None)
        if not (onward := route_of(unit, self._spec, waiting=False)):
            return NO_ROWS
        if route:  # It takes room from the tasks. To wait for room here would keep the judged block as long.
            self.worker.serve(self.worker.pass_on(onward.id, unit.nbytes, may_wait=False), None)
        return unit

    async def _judge(self, unit: pa.Table, route: Route) -> None:
        lanes = tuple(scorer.name for scorer in route.scorers)
        # Ray hands over every block that it has. One that is left unopened holds the tasks back.
        async with self._turns[lanes]:
            await self.worker.room_for(lanes, max(1, len(unit) // 2))
            async with self._opening:
                works = [await self._work(route.cell, scorer) for scorer in route.scorers]
                rerun = await self.worker.open(route.id)
                rows = await self.worker.read(self._unjudged, unit, works, rerun)
            committed: asyncio.Queue[Block | None] = asyncio.Queue()
            self.worker.start_unit(route.id, rows, rerun, committed)
        while True:
            async with self.worker.taking(committed) as blocks:
                if blocks[-1].last:
                    return

    def _unjudged(
        self, unit: pa.Table, works: list[JudgeWork], rerun: Rerun | None
    ) -> list[tuple[Work, Row]]:
        done = set()
        if rerun:
            import pyarrow.compute as pc

            where = pc.field("outcome_id").isin(unit["outcome_id"])
            stored = recover(self._spec.folder, self._spec.launch, rerun.writers, "scores", where)
            done = set(zip(stored["outcome_id"].to_pylist(), stored["evaluator"].to_pylist(), strict=True))
        outcomes = unit.to_pylist()
        return [
            (work, row)
            for row in outcomes
            for work in works
            if (row["outcome_id"], work.scorer.name) not in done
        ]

    async def _work(self, number: int, scorer: Scorer) -> JudgeWork:
        if (number, scorer.name) not in self._works:
            cell = self._spec.cells[number]
            with setting_up(f'The evaluator "{scorer.name}"'):
                evaluator = await asyncio.to_thread(scorer.evaluator.open)
                evaluate = evaluator.entry_point()
                evaluate = self._host(scorer.evaluator, evaluate) if self._host else evaluate
            self._works[number, scorer.name] = JudgeWork(
                group=f"score {number} {scorer.name}",
                label=f'The evaluator "{scorer.name}" of {cell_label(cell.task, cell.model, cell.variant)}',
                lane=scorer.name,
                limit=scorer.limit,
                is_async=is_async(evaluate),
                timeout=evaluator.timeout or DEFAULT_TIMEOUT,
                retries=evaluator.retries,
                reads=self.worker.reads.of(scorer.reader),
                early=EarlyFailures() if self._spec.judges_stop_early else None,
                endpoints=self._spec.endpoints,
                scorer=scorer,
                evaluate=evaluate,
                launch=self._spec.launch,
            )
        return self._works[number, scorer.name]

"""The task stage. Ray hands it tickets, and for each it claims a unit, or several small ones, given room.

Ray Data deals its input out long before an actor can use them, and blindly. A ticket only keeps a place in
that queue, so work goes to the actor that has permits, and to the model that has room.
"""

import asyncio
import inspect
import itertools
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from evalray.core.errors import UsageError
from evalray.core.evaluator import is_async
from evalray.core.plan import cell_label
from evalray.engine.coordinator.coordinator import Coordinator
from evalray.engine.coordinator.protocol import BLOCK_BYTES, RUN_LIMIT, Claim, Rerun, Unit, task_group
from evalray.engine.spec import Host, Pickled, WorkerSpec
from evalray.engine.stages.packing import Outcomes, pack_blocks, route_of
from evalray.engine.stages.task_work import TaskWork
from evalray.engine.worker.work import Block, EarlyFailures, Row, Work
from evalray.engine.worker.worker import SetUpError, Worker, setting_up
from evalray.fingerprint.reads import ReadLog, reading, task_logs
from evalray.store.journal import recover
from evalray.store.steps import CellSteps

_EPOCHS = 1 << 24
"""More than any cell has, so that a position and an epoch make one number."""
_SMALL_PIECE_BYTES = 64 << 10
_MOST_SMALL_PIECES = 256


@dataclass
class _Ticket:
    units: dict[str, tuple[Unit, list[pa.Table]]] = field(default_factory=dict)
    """Those that are open, each with the stored outcomes that go on in its first block."""
    committed: asyncio.Queue[Block | None] = field(default_factory=asyncio.Queue)


class TaskStage:
    def __init__(
        self,
        spec: WorkerSpec,
        coordinator: Coordinator,
        actor_id: str,
        node: str | None = None,
        host: Host | None = None,
        reuses_loop: bool = False,
    ) -> None:
        self.worker = Worker(spec, coordinator, actor_id, "outcomes", reuses_loop)
        self._spec = spec
        self._host = host
        self._node = node or socket.gethostname()
        self._claiming = asyncio.Lock()
        self._works: dict[int, TaskWork] = {}
        self._functions: dict[Pickled[Any], Callable[..., Any]] = {}
        self._outcome_ids = map(f"{self.worker.name}-{{}}".format, itertools.count())
        self._small_pieces: dict[tuple[str, range], pa.Table] = {}
        self._enough = 1
        self._probed = False

    def __call__(self) -> Iterator[pa.Table]:
        """Serves one ticket. The size of outputs is not known beforehand, so a unit may give many blocks."""
        blocks = self._serve()
        while (block := self.worker.serve(anext(blocks, None), None)) is not None:
            yield block

    async def _serve(self) -> AsyncIterator[pa.Table]:
        """Each block goes on once the scoring stages have room for it. None waits for another unit."""
        ticket, spec = _Ticket(), self._spec
        filling = asyncio.create_task(self.worker.guarded(self._fill(ticket), None))
        filling.add_done_callback(lambda _: ticket.committed.put_nowait(None))
        while ticket.units or not filling.done():
            async with self.worker.taking(ticket.committed) as blocks:
                for block in pack_blocks(self._outcomes(ticket, blocks), spec):
                    if route := route_of(block, spec, waiting=True) or route_of(block, spec, waiting=False):
                        await self.worker.pass_on(route.id, block.nbytes, may_wait=True)
                        yield block
        await filling

    def _outcomes(self, ticket: _Ticket, blocks: list[Block]) -> Iterator[Outcomes]:
        for block in blocks:
            unit, stored = ticket.units.pop(block.unit)
            if not block.last:
                ticket.units[unit.id] = unit, []
            yield Outcomes(unit.cell, unit.needs, [*stored, *block.tables])

    async def _fill(self, ticket: _Ticket) -> None:
        # Held until the units are queued, since only then does the next ticket know whether there is room.
        async with self._claiming:
            room = 1.0
            while room > 0 and (claim := await self.worker.claim(self._enough, room)).unit:
                units = await self._start(ticket, claim)
                room -= sum(unit.share for unit in units)
                if any(unit.needs is not None for unit in units):
                    # Stored outcomes join no queue, so only this wait keeps them from all being read at once.
                    await ticket.committed.join()

    async def _start(self, ticket: _Ticket, claim: Claim) -> list[Unit]:
        claimed = [(each.unit, each.rerun) for each in (claim, *claim.more) if each.unit]
        if tasks := [unit for unit, _ in claimed if unit.needs is None]:
            if not self._probed:
                await self._probe()
            for unit in tasks:
                if unit.cell not in self._works:
                    await self._set_up(unit)
            self._enough = max(1, sum(unit.size for unit in tasks) // len({unit.lane for unit in tasks}) // 2)
        read = await self.worker.read(lambda: [self._rows(*each) for each in claimed])
        for (unit, rerun), (stored, rows) in zip(claimed, read, strict=True):
            ticket.units[unit.id] = unit, stored
            self.worker.start_unit(unit.id, rows, rerun, ticket.committed)
        return [unit for unit, _ in claimed]

    def _read(self, path: str, rows: Sequence[int]) -> pa.Table:
        """A small dataset is read once for all the models and epochs that run on it."""
        if not isinstance(rows, range):
            return self._spec.folder.read_rows(path, rows)
        if (table := self._small_pieces.get((path, rows))) is None:
            table = self._spec.folder.read_rows(path, rows)
            if table.nbytes <= _SMALL_PIECE_BYTES and len(self._small_pieces) < _MOST_SMALL_PIECES:
                self._small_pieces[path, rows] = table
        return table

    def _rows(self, unit: Unit, rerun: Rerun | None) -> tuple[list[pa.Table], list[tuple[Work, Row]]]:
        """The unit's outcomes that are stored already, and the cases that are left to run."""
        tables = [self._read(path, rows) for path, rows in unit.pieces]
        if unit.needs is not None:
            return tables, []
        work = self._works[unit.cell]
        cases = work.rows(pa.concat_tables(tables), unit.epoch)
        if unit.epochs is not None:
            for case, epoch in zip(cases, unit.epochs, strict=True):
                case["epoch"] = int(epoch)
        if rerun is None:
            return [], [(work, case) for case in cases]
        import pyarrow.compute as pc

        cell = self._spec.cells[unit.cell]
        keys = [case["position"] * _EPOCHS + case["epoch"] for case in cases]
        where = (pc.field("position") * _EPOCHS + pc.field("epoch")).isin(keys)
        for column in ("task", "model", "variant"):
            where &= pc.field(column) == getattr(cell, column)
        stored = recover(self._spec.folder, self._spec.launch, rerun.writers, "outcomes", where)
        done = set(zip(stored["position"].to_pylist(), stored["epoch"].to_pylist(), strict=True))
        # Part of a larger unit may have been scored. The driver's next round finds what was not.
        unsent = [stored] if stored.nbytes < BLOCK_BYTES // 2 else []
        return unsent, [(work, case) for case in cases if (case["position"], case["epoch"]) not in done]

    async def _probe(self) -> None:
        """Every cell's probe comes first, so that no model is paid for a run that a later cell would stop."""
        for cell in self._spec.cells:
            if cell.code and cell.code.probe:
                with setting_up(f'The task "{cell.task}"'):
                    try:
                        await (await asyncio.to_thread(cell.code.probe.open))()
                    except UsageError as error:
                        raise SetUpError(f'The task "{cell.task}" cannot run. {error}') from None
        self._probed = True

    async def _set_up(self, unit: Unit) -> None:
        cell = self._spec.cells[unit.cell]
        code = cell.code
        assert code is not None
        reads = self.worker.reads.of(code.reader)
        with setting_up(f'The task "{cell.task}"'):
            function = await self._build(code.function, reads) if code.function else None
            model, case_type = code.client.open(), code.case_type.open()
            if code.trace:
                await asyncio.to_thread(_start_tracing)
        task_logs.add(reads)
        key, endpoints = (cell.task, cell.model, cell.variant), self._spec.endpoints
        self._works[unit.cell] = TaskWork(
            group=task_group(unit.cell),
            label=cell_label(*key),
            lane=unit.lane,
            limit=RUN_LIMIT,
            is_async=function is None or is_async(function),
            timeout=code.timeout,
            retries=code.retries,
            reads=reads,
            model=model,
            endpoints=endpoints and (model.endpoint, *endpoints) if model else endpoints,
            weights=code.weights,
            sandboxed=code.sandboxed,
            early=EarlyFailures() if code.stops_early else None,
            steps=CellSteps(self._spec.folder, *key, cell.fingerprint, self._spec.floors.get(key, 0)),
            keeps_printed=True,
            echo=self.worker.echo,
            function=function,
            case_type=case_type,
            trace=code.trace,
            outcome_ids=self._outcome_ids,
            constants={
                "task": cell.task,
                "model": cell.model,
                "variant": cell.variant,
                "cell_fingerprint": cell.fingerprint,
                "node": self._node,
                "launch": self._spec.launch,
                "cost_incomplete": True if endpoints is None and function else None,
            },
        )

    async def _build(self, pickled: Pickled[Any], reads: ReadLog) -> Callable[..., Any]:
        """A class is built once for all cells that share it: on the loop, if that is where it is called."""
        if pickled not in self._functions:
            function = target = await asyncio.to_thread(pickled.open)
            while isinstance(target, partial):
                target = target.func
            if inspect.isclass(target):
                on_loop = inspect.iscoroutinefunction(target.__call__)
                with reading(reads):
                    function = function() if on_loop else await asyncio.to_thread(function)
            self._functions[pickled] = self._host(pickled, function) if self._host else function
        return self._functions[pickled]


def _start_tracing() -> None:
    """Comes after the task is loaded, since its module may set a tracer provider of its own."""
    from evalray.tracing.collector import install

    install()

"""The machinery that the task stage and the judge stage share inside an actor."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, Literal, TypeVar

import pyarrow as pa

from evalray.core.errors import StoreError
from evalray.core.loops import run_sync, start_loop
from evalray.core.scope import StopKind, active_runs
from evalray.engine.coordinator.coordinator import Coordinator
from evalray.engine.coordinator.protocol import BLOCK_BYTES, UNLIMITED, Claim, Rerun, Stop, WorkerReport
from evalray.engine.failure import Failure
from evalray.engine.printing.capture import capturing
from evalray.engine.printing.printed import Echo
from evalray.engine.spec import ValueNotSent, WorkerSpec
from evalray.engine.stalls.attempts import LoopLimit, longest_hold
from evalray.engine.stalls.watchdog import watchdog
from evalray.engine.worker.batches import Batches
from evalray.engine.worker.client import CoordinatorClient
from evalray.engine.worker.committer import Committer
from evalray.engine.worker.queue import ItemQueue
from evalray.engine.worker.runner import Runner
from evalray.engine.worker.score_rows import packed_scores
from evalray.engine.worker.threads import Threads
from evalray.engine.worker.traffic import Traffic
from evalray.engine.worker.work import Block, Item, OpenUnit, Row, Work
from evalray.fingerprint.reads import task_logs
from evalray.models.lifecycle import release_providers
from evalray.models.sdk.hooks import install
from evalray.models.sdk.owners import strays, watchers
from evalray.store.journal import Journal
from evalray.store.reads import ReadLogs
from evalray.tracing.bucket import flush_spans, tracer_providers

T = TypeVar("T")

_ASK_AGAIN = 0.5
_OFFER_AGAIN = 0.05
_SHORTEST_INTERVAL = 0.01

_kept_loops: dict[str, asyncio.AbstractEventLoop] = {}
"""By table. The open connections of a user's async client work only on the loop that opened them."""


class Worker:
    """Ray calls a stage on many threads, one for each open unit. All their work meets on one loop."""

    def __init__(
        self,
        spec: WorkerSpec,
        coordinator: Coordinator,
        actor_id: str,
        table: Literal["outcomes", "scores"],
        reuses_loop: bool = False,
    ) -> None:
        kept = _kept_loops.pop(table, None) if reuses_loop else None
        self._loop: asyncio.AbstractEventLoop = kept or start_loop("evalray-worker")
        self._client = CoordinatorClient(coordinator, actor_id)
        self.name = self._client.name
        self._waits: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self._table = table
        threads = Threads()
        self._loop.set_default_executor(threads)
        self.reads = ReadLogs(spec.folder, spec.readers(tasks=table == "outcomes"))
        journal = Journal(spec.folder, spec.launch, self.name)
        awaited = self._send_scores if spec.steered else None
        self._committer = Committer(
            journal, self.reads, self._client.store, table, self._committed, self._note, awaited
        )
        self._queue = ItemQueue(self._client.hurry)
        self._traffic = Traffic(self._client, spec.budgeted, Batches(spec, self._client))
        self._runner = Runner(
            self._loop, self._client, self._queue, self._traffic, self._committer, threads, self._wake
        )
        self._limit = LoopLimit(coordinator, self.name, self._loop, self._runner.running)
        self._open = 0
        self.echo = Echo(names_cells=len(spec.cells) > 1) if spec.verbose else None
        self._until_closed = ExitStack()
        self._until_closed.enter_context(capturing())
        active_runs[self] = spec.budgeted
        if spec.endpoints is not None:
            install()
            watchers.add(self)
        self._loop.call_soon_threadsafe(self._runner.in_background, self._keep_reporting())

    def serve(self, work: Awaitable[T], otherwise: T) -> T:
        """Runs one of Ray's calls. A failure stops the run with its cause, and not the dataset."""
        return run_sync(self.guarded(work, otherwise), self._loop)

    async def guarded(self, work: Awaitable[T], otherwise: T) -> T:
        try:
            return await work
        except SetUpError as error:
            self._runner.stop(Stop(str(error), error.kind))
        except StoreError as error:
            self._runner.stop(Stop(str(error)))
        await self._sync()
        return otherwise

    async def claim(self, enough: int, room: float) -> Claim:
        """Waits until there is a unit for a lane that has fewer than `enough` items queued."""
        while not self._runner.stopping:
            sated = self._queue.sated(enough)
            claim = await self._client.claim(sated, room)
            if claim.unit or claim.exhausted:
                return claim
            with suppress(TimeoutError):
                async with asyncio.timeout(_OFFER_AGAIN if claim.held_back else _ASK_AGAIN):
                    await self._until(partial(self._wants_more, sated, enough))
        return Claim(exhausted=True)

    async def open(self, unit_id: str) -> Rerun | None:
        """Takes on a unit that Ray has handed over, and that was not claimed."""
        return await self._client.open(unit_id)

    async def read(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls what reads the run folder, on a thread, and again if the store is failing."""
        return await asyncio.to_thread(self._client.store.persist, partial(function, *arguments))

    async def room_for(self, lanes: Collection[str], enough: int) -> None:
        """Waits until each of the lanes has fewer than `enough` items queued."""
        await self._until(lambda: self._queue.sated(enough).isdisjoint(lanes))

    async def pass_on(self, block: str, size: int, *, may_wait: bool) -> None:
        """Announces a block to the next stage. With `may_wait`, it first waits for room there."""
        while not await self._client.pass_on(block, size, may_wait and not self._runner.stopping):
            await asyncio.sleep(_OFFER_AGAIN)

    def start_unit(
        self,
        unit_id: str,
        rows: list[tuple[Work, Row]],
        rerun: Rerun | None,
        committed: asyncio.Queue[Block | None],
    ) -> None:
        """Queues the rows, and empties their list so that each is freed once it is committed."""
        unit = OpenUnit(unit_id, len(rows), Block(unit_id), committed)
        items = [Item(work, row, unit) for work, row in rows]
        rows.clear()
        self._open += 1
        self._client.pending_report.queued.append(unit_id)
        if items:
            watchdog().watch(self._limit, max(map(longest_hold, {item.work for item in items})))
            self._runner.submit(items if rerun is None else self._screen(items, rerun))
            self._client.hurry()
        else:
            committed.put_nowait(Block(unit_id, last=True))

    @asynccontextmanager
    async def taking(self, committed: asyncio.Queue[Block | None]) -> AsyncIterator[list[Block]]:
        """The next blocks, about as many as fit in one. Too many that are not taken hold the worker back.

        None in the queue only ends the wait.
        """
        blocks, size = [await committed.get()], 0
        while not committed.empty() and (size := size + (blocks[-1].size if blocks[-1] else 0)) < BLOCK_BYTES:
            blocks.append(committed.get_nowait())
        taken = list(filter(None, blocks))
        if ended := [block.unit for block in taken if block.last]:
            await self._close_units(ended)
        yield taken
        for block in taken:
            block.tables.clear()
            self._queue.release(block)
        for _ in blocks:
            committed.task_done()
        self._runner.dispatch_soon()

    async def _close_units(self, units: list[str]) -> None:
        self._open -= len(units)
        self._client.pending_report.closed += units
        if not self._open and tracer_providers:
            await asyncio.to_thread(flush_spans)
        # Ray may end the actor as soon as its last unit is handed back.
        await self._sync()

    def close(self, keeps_loop: bool = False) -> None:
        """For the inline engine. An actor ends with its process."""
        active_runs.pop(self, None)
        watchers.discard(self)
        self._until_closed.close()
        watchdog().forget(self._limit)
        task_logs.difference_update(self.reads.all())
        self._committer.close()
        self._client.store.close()

        async def wind_down() -> bool:
            # Reporting is cancelled in the same turn of the loop, so this stop is the worker's alone.
            self._runner.stop(Stop("The run is over."))
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            if others:
                await asyncio.wait(others, timeout=0.5)
            return all(task.done() for task in others)

        with suppress(TimeoutError):
            is_idle = asyncio.run_coroutine_threadsafe(wind_down(), self._loop).result(1)
            release_providers(self._loop)
            if keeps_loop and is_idle:
                # A kept loop that this worker did not take is ended in its place.
                spare = _kept_loops.pop(self._table, None)
                _kept_loops[self._table] = self._loop
                if spare:
                    spare.call_soon_threadsafe(spare.stop)
                return
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _wants_more(self, sated: frozenset[str], enough: int) -> bool:
        return bool(self._runner.stopping) or not sated <= self._queue.sated(enough)

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            self._waits[woken := self._loop.create_future()] = holds
            try:
                await woken
            finally:
                del self._waits[woken]

    def _wake(self) -> None:
        """Called after each dispatch. Testing a condition costs far less than waking its task to do so."""
        for woken, holds in self._waits.items():
            if not woken.done() and holds():
                woken.set_result(None)

    async def _sync(self) -> None:
        grant = await self._client.sync(self._complete)
        self._queue.apply(grant)
        self._traffic.apply(grant)
        for group in grant.dropped:
            self._runner.drop(group)
        if grant.stop:
            self._runner.stop(grant.stop)
        self._runner.dispatch_soon()

    def _complete(self, report: WorkerReport) -> None:
        report.idle = not self._open
        report.notes += strays.warnings()
        report.printed = self.echo.take() if self.echo else ""
        self._queue.report(report)
        self._traffic.report(report)

    def _screen(self, items: list[Item], rerun: Rerun) -> list[Item]:
        innocent = []
        for item in items:
            key = item.work.key(item.row)
            if key in rerun.blamed:
                item.attempts, item.started_at = 1, time.time()
                killed = Failure.killed(rerun.blamed[key], item.work.timeout)
                self._runner.finish(item, item.work.failure(item, killed))
            else:
                item.max_suspects = rerun.max_suspects.get(key, UNLIMITED)
                item.is_suspect = item.max_suspects < UNLIMITED
                innocent.append(item)
        return innocent

    async def _keep_reporting(self) -> None:
        while True:
            await self._client.report_due()
            self._runner.expire()
            await self._sync()
            await asyncio.sleep(_SHORTEST_INTERVAL)

    def _note(self, text: str) -> None:
        with suppress(RuntimeError):  # The loop of an inline worker may have closed.
            self._loop.call_soon_threadsafe(self._client.note, text)

    def _send_scores(self, rows: pa.Table) -> None:
        if self._table == "scores":
            packed = packed_scores(rows)
            with suppress(RuntimeError):  # The loop of an inline worker may have closed.
                self._loop.call_soon_threadsafe(lambda: self._client.pending_report.score_rows.append(packed))

    def _committed(self, rows: int, errors: int, failure: BaseException | None) -> None:
        def count() -> None:
            report = self._client.pending_report
            if failure is not None:
                self._runner.stop(Stop(str(failure)))
            elif self._table == "scores":
                report.scores += rows
            else:
                report.done += rows
                report.errors += errors

        with suppress(RuntimeError):  # The loop of an inline worker may have closed.
            self._loop.call_soon_threadsafe(count)


class SetUpError(Exception):
    """Users' code could not be loaded or built on a worker."""

    def __init__(self, message: str, kind: StopKind = "usage") -> None:
        super().__init__(message)
        self.kind: StopKind = kind


@contextmanager
def setting_up(what: str) -> Iterator[None]:
    try:
        yield
    except SetUpError:
        raise
    except ValueNotSent as error:
        raise SetUpError(f"{what} cannot reach Ray. {error}", "unsent") from None
    except (Exception, SystemExit) as error:
        cause = Failure.of(error).columns()["traceback"]
        raise SetUpError(f"{what} could not be set up on a worker.\n{cause}") from error

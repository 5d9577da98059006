"""Runs a worker's items under its leases, with timeouts and retries. All of it happens on one loop."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from evalray.core.errors import ModelError
from evalray.core.retries import CODE_BACKOFF
from evalray.engine.coordinator.protocol import BLOCK_BYTES, Stop
from evalray.engine.failure import Failure
from evalray.engine.worker.attempt import Attempt
from evalray.engine.worker.client import CoordinatorClient
from evalray.engine.worker.committer import Committer
from evalray.engine.worker.queue import ItemQueue
from evalray.engine.worker.threads import Threads
from evalray.engine.worker.traffic import Traffic
from evalray.engine.worker.work import Block, Item, OpenUnit, Row


@dataclass(eq=False)
class Runner:
    _loop: asyncio.AbstractEventLoop
    _client: CoordinatorClient
    _queue: ItemQueue
    _traffic: Traffic
    _committer: Committer
    _threads: Threads
    _dispatched: Callable[[], None]

    def __post_init__(self) -> None:
        self.stopping: Stop | None = None
        self.running: set[Attempt] = set()
        self._dropped: set[str] = set()
        self._backing_off: dict[Item, asyncio.TimerHandle] = {}
        self._returned: deque[tuple[Attempt, Any, BaseException | None]] = deque()
        self._dispatch_due = False
        self._chores: set[asyncio.Task[None]] = set()

    def submit(self, items: list[Item]) -> None:
        for item in items:
            if (row := item.work.shortcut(item.row)) or self._unwanted(item):
                self.finish(item, row)
            else:
                self._queue.add(item)
        self.dispatch_soon()

    def dispatch_soon(self) -> None:
        """May be called from any thread. One dispatch serves all that ended in the same turn of the loop."""
        if not self._dispatch_due:
            self._dispatch_due = True
            if asyncio._get_running_loop() is self._loop:
                self._loop.call_soon(self._dispatch)  # Waking the loop takes three system calls.
            else:
                self._loop.call_soon_threadsafe(self._dispatch)

    def finish(self, item: Item, row: Row | None) -> None:
        """Without a row, the item is left for a later launch."""
        unit = item.unit
        if row is not None:
            unit.filling.rows += 1
            unit.filling.size += item.work.size(row)
            if item.batch_use and (chore := self._traffic.batches.finished(item, row)):
                self.in_background(chore())
            self._committer.add(unit, row)
        unit.remaining -= 1
        if not unit.remaining or unit.filling.size >= BLOCK_BYTES:
            self._end_block(unit)

    def settle(self, attempt: Attempt, result: Any, error: BaseException | None) -> None:
        if attempt.ended:
            return
        self._end(attempt, cancel=False)
        item = attempt.item
        if failure := attempt.interrupted or (error is not None and Failure.of(error)):
            self._fail(item, failure)
            return
        try:
            row = item.work.success(item, result)
        except Exception as unusable:
            # Another try would be paid for and, most likely, return the same kind of thing.
            self._fail(item, Failure.of(unusable), final=True)
        else:
            self.finish(item, row)

    def settle_from_thread(self, attempt: Attempt, result: Any, error: BaseException | None) -> None:
        self._returned.append((attempt, result, error))
        self.dispatch_soon()

    def check(self, attempt: Attempt, given_up: str | None) -> None:
        """Raises ModelError if the attempt may make no more calls. `given_up` says why its model is."""
        if given_up:
            self.drop(attempt.item.work.group, given_up)
        if reason := given_up or (self.stopping and self.stopping.reason):
            self.abandon(attempt)
            raise ModelError(reason)
        if attempt.ended:
            raise ModelError("The case that made this call is over.")

    def abandon(self, attempt: Attempt) -> None:
        if not attempt.ended:
            self._end(attempt, cancel=True)
            self.finish(attempt.item, None)

    def drop(self, group: str, reason: str | None = None) -> None:
        """Starts no more of a group. A `reason` is passed on to the other workers."""
        if group not in self._dropped:
            self._dropped.add(group)
            if reason:
                self._client.pending_report.dropped[group] = reason
                self._client.hurry()
            self._purge()

    def stop(self, stop: Stop) -> None:
        if self.stopping and (self.stopping.at_once or not stop.at_once):
            return
        self._collect()
        self.stopping = self._client.pending_report.stop = stop
        self._client.hurry()
        self._purge()
        for attempt in list(self.running):
            if stop.at_once or attempt.parked:
                self.abandon(attempt)

    def expire(self) -> None:
        """Ends what has run out of time. A sweep now and then costs less than a timer for each case."""
        self._collect()
        for attempt in list(self.running):
            if failure := attempt.overdue():
                self._client.pending_report.abandoned_threads += attempt.is_on_thread
                attempt.interrupt_thread()
                self._end(attempt, cancel=True)
                self._fail(attempt.item, failure)

    def in_background(self, chore: Awaitable[None]) -> None:
        async def guarded() -> None:
            try:
                await chore
            except Exception as error:  # Nothing awaits this task, so its failure must stop the worker.
                self.stop(Stop(f"A worker lost touch with the run: {Failure.of(error).message}"))

        task = self._loop.create_task(guarded())
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    def _end_block(self, unit: OpenUnit) -> None:
        block, unit.filling = unit.filling, Block(unit.id)
        block.last = not unit.remaining
        self._queue.hold(block)

        def committed() -> None:
            block.tables, unit.tables = unit.tables, []
            self._loop.call_soon_threadsafe(unit.committed.put_nowait, block)

        # While there is other work to start, small blocks can wait for the next regular commit.
        hurry = self._queue.held_bytes >= BLOCK_BYTES or not self._queue.has_backlog()
        self._committer.flush(committed, hurry=hurry)

    def _unwanted(self, item: Item) -> bool:
        return self.stopping is not None or item.work.group in self._dropped

    def _purge(self) -> None:
        for item in self._queue.remove(self._unwanted):
            self.finish(item, None)
        for item in [each for each in self._backing_off if self._unwanted(each)]:
            self._backing_off.pop(item).cancel()
            self.finish(item, None)

    def _dispatch(self) -> None:
        self._dispatch_due = False
        self._collect()
        for item, lane in () if self._client.is_paused else self._queue.startable(bool(self.running)):
            attempt = Attempt(self, self._loop, self._traffic, item, lane)
            self.running.add(attempt)
            if item.max_suspects is None:
                attempt.begin(self._threads)
            else:
                self.in_background(self._begin_watched(attempt))
        self._dispatched()

    async def _begin_watched(self, attempt: Attempt) -> None:
        item = attempt.item
        if item.is_suspect:
            flushed = asyncio.Event()
            self._committer.flush(partial(self._loop.call_soon_threadsafe, flushed.set))
            await flushed.wait()
        await self._client.watch(item.work.key(item.row), item.max_suspects == 1)
        if not attempt.ended:
            attempt.begin(self._threads)

    def _collect(self) -> None:
        while self._returned:
            self.settle(*self._returned.popleft())

    def _fail(self, item: Item, failure: Failure, *, final: bool = False) -> None:
        work = item.work
        kept = work.salvage(item, failure)
        if item.attempts <= work.retries and not (final or kept or self._unwanted(item)):
            wait = CODE_BACKOFF.after(item.attempts)
            self._backing_off[item] = self._loop.call_later(wait, self._retry, item)
            return
        self.finish(item, kept or work.failure(item, failure))
        if item.early and work.early and (reason := work.early.verdict(work.label, failure)):
            self.drop(work.group, reason)

    def _retry(self, item: Item) -> None:
        del self._backing_off[item]
        self.submit([item])

    def _end(self, attempt: Attempt, *, cancel: bool) -> None:
        attempt.end(cancel=cancel)
        self.running.discard(attempt)
        item = attempt.item
        if item.max_suspects is not None:
            self._client.pending_report.cleared.append(item.work.key(item.row))
            if item.is_suspect:
                self._queue.suspect_ended()
            if item.max_suspects == 1:
                self.in_background(self._end_isolation())
        self.dispatch_soon()

    async def _end_isolation(self) -> None:
        # Until the coordinator knows that the suspect survived, any other row's crash would convict it.
        await self._client.watch(None)
        self._queue.end_isolation()
        self.dispatch_soon()

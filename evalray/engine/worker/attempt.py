"""One try at one item. It runs the user's code, and is the `Scope` that the code's model calls see."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

from evalray.core.messages import Reply, Usage
from evalray.core.scope import Endpoint, StopKind, current_scope
from evalray.engine.coordinator.protocol import Reservation, Stop
from evalray.engine.failure import Failure
from evalray.engine.printing.printed import Printed
from evalray.engine.stalls.clock import clock
from evalray.engine.stalls.watchdog import Overdue, raise_in_thread
from evalray.engine.worker.batches import Batches
from evalray.engine.worker.call import AdmittedCall
from evalray.engine.worker.permits import Permits
from evalray.engine.worker.queue import Lane
from evalray.engine.worker.threads import Threads
from evalray.engine.worker.traffic import EndpointPermits, Traffic
from evalray.engine.worker.work import Item
from evalray.models.sdk.owners import SdkCalls, strays
from evalray.store.steps import StepLog
from evalray.tracing.bucket import end_case

T = TypeVar("T")

_NOTHING_RESERVED = Reservation()
_PAUSED_WAIT = 0.2
_CLOCKS = threading.Lock()
"""A synchronous task pauses its clock from its own thread."""


class Host(Protocol):
    """All that an attempt may ask of its runner."""

    def dispatch_soon(self) -> None: ...
    def settle(self, attempt: "Attempt", result: Any, error: BaseException | None) -> None: ...
    def settle_from_thread(self, attempt: "Attempt", result: Any, error: BaseException | None) -> None: ...
    def check(self, attempt: "Attempt", given_up: str | None) -> None: ...
    def abandon(self, attempt: "Attempt") -> None: ...
    def stop(self, stop: Stop) -> None: ...


class Attempt:
    """It holds a permit of its lane, except while parked: when all it does is wait for a model."""

    # Most attempts never change these, and one is made for each of millions of cases.
    parked = _in_call = _aside = False
    _pauses = _sending = _waiting = _waiting_aside = 0
    sdk_calls: SdkCalls | None = None
    interrupted: Failure | None = None
    """Set if it blocked the loop past its timeout, even if it caught the exception and went on."""
    _stopped_at: float | None = None

    def __init__(
        self, host: Host, loop: asyncio.AbstractEventLoop, traffic: Traffic, item: Item, lane: Lane
    ) -> None:
        self.item = item
        self.loop = loop
        self.model = item.work.model
        self.epoch: int = item.row["epoch"]
        self.bucket: Any = None
        self.ended = self.cut_short = False
        self._host = host
        self._traffic = traffic
        self._lane = lane
        self._began: float | None = None
        """When its clock started, moved on by the time spent parked or paused."""
        self._strays = strays.count
        self._runs_on: asyncio.Task[None] | int | None = None
        self._callers: set[asyncio.Task[Any]] | None = None

    def begin(self, threads: Threads) -> None:
        item, work = self.item, self.item.work
        if not item.attempts:
            item.started_at = time.time()
            item.early = work.early is not None and work.early.enrol()
        item.attempts += 1
        self._began = clock.now()
        context = work.context.copy()
        context.run(current_scope.set, self)
        if work.is_async:
            self._runs_on = asyncio.Task(self._on_loop(), loop=self.loop, context=context)
        else:
            threads.run(partial(context.run, self._on_thread))

    def end(self, *, cancel: bool) -> None:
        """Gives back its permit. `cancel` is for one that is cut short, and ends its model calls too."""
        self.ended, self.cut_short = True, cancel
        unanswered = self.sdk_calls and [each for each in [*self.sdk_calls.open] if not each.end_with_case()]
        if unanswered or (cancel and self._sending) or strays.count != self._strays:
            self.item.miss_cost()
        self.item.spans = end_case(self)
        self.item.duration += self.elapsed()
        self._lane.leave(self.parked)
        if self._aside:
            self._tell_if_aside()
        if cancel:
            for task in (*(self._callers or ()), self._runs_on):
                if isinstance(task, asyncio.Task):
                    task.cancel()
        # A task's context refers to this attempt, and such a cycle would keep the row until a collection.
        self._callers = None
        if type(self._runs_on) is not int:
            self._runs_on = None

    def overdue(self) -> Failure | None:
        limit = self.item.work.timeout
        return Failure.timeout(limit, self._runs_on) if not self.parked and self.elapsed() > limit else None

    def interrupt_thread(self) -> None:
        """Ends a busy loop at once, and a blocking call when it returns."""
        if isinstance(thread := self._runs_on, int) and self._in_call:
            raise_in_thread(thread, Overdue)

    def excuse(self, seconds: float) -> None:
        """Takes time that it lost to another attempt off its clock."""
        with _CLOCKS:
            if self._began and not self._pauses:
                self._began = min(self._began + seconds, clock.now())

    @property
    def is_on_thread(self) -> bool:
        return isinstance(self._runs_on, int)

    async def admit(self, endpoint: Endpoint, estimate: Usage) -> "AdmittedCall":
        permits = self._traffic.permits_for(endpoint)
        self._host.check(self, permits.given_up)
        if (caller := asyncio.current_task()) and caller is not self._runs_on:
            self._callers = {caller, *(each for each in self._callers or () if not each.done())}
        if not (self.parked or permits.needs_reservation or permits.is_paused) and permits.try_take():
            return AdmittedCall(self, permits, endpoint, _NOTHING_RESERVED)
        await self._take(permits)
        reservation = _NOTHING_RESERVED
        try:
            self._host.check(self, permits.given_up)
            if permits.needs_reservation:
                reservation = await self._reserve(permits, endpoint, estimate)
            while self.parked or permits.is_paused:
                await (self.wait_for(permits, _PAUSED_WAIT) if permits.is_paused else self._resume())
                self._host.check(self, permits.given_up)
            self._host.check(self, permits.given_up)
        except BaseException:
            permits.settle(endpoint, reservation, None)
            raise
        return AdmittedCall(self, permits, endpoint, reservation)

    @property
    def endpoints(self) -> tuple[Endpoint, ...] | None:
        return self.item.work.endpoints

    def admit_now(self, endpoint: Endpoint) -> "AdmittedCall | None":
        permits = self._traffic.permits_for(endpoint)
        self._host.check(self, permits.given_up)
        if permits.needs_reservation or endpoint.max_concurrency:
            return None
        permits.in_use += 1
        return AdmittedCall(self, permits, endpoint, _NOTHING_RESERVED)

    @property
    def batches(self) -> Batches:
        return self._traffic.batches

    async def request_key(self, content: str) -> str:
        return await self.batches.key(self.item, content)

    async def deferred(self, result: Awaitable[T]) -> T:
        """It waits aside, so that more cases start and their calls join the same batch."""
        batches = self.batches
        aside = self._lane.aside < batches.most_waiting(self.item, self.is_on_thread)
        self._sending -= 1
        batches.waiting += 1
        try:
            try:
                with self._waiting_for_model(aside):
                    return await result
            finally:
                batches.waiting -= 1
                caller = asyncio.current_task()
                while self.parked and not self.ended and not (caller and caller.cancelling()):
                    await self._resume()
        finally:
            self._sending += 1

    def stop_run(self, reason: str, kind: StopKind) -> None:
        self._host.stop(Stop(reason, kind, at_once=kind == "usage"))
        self._host.abandon(self)

    def record(self, reply: Reply, calls: int) -> None:
        if not self.ended:
            self.item.last_reply = reply  # also with no call, when only the reason for the end is new
            if seen := self.sdk_calls:  # A framework's own count is of requests that are counted already.
                if calls > seen.unclaimed + len(seen.open):
                    self.item.miss_cost()
                seen.unclaimed -= calls
                return
            for number in range(calls):
                self.item.spend(reply, None if number else reply.usage, None)

    def keep_on_failure(self, so_far: Callable[[str], Any]) -> None:
        if not self.ended:
            self.item.so_far = so_far

    def note(self, text: str) -> None:
        self.loop.call_soon_threadsafe(self._traffic.note, text)

    def quit(self, reason: str) -> None:
        self._host.stop(Stop(reason))

    def printed(self) -> Printed:
        item = self.item
        with _CLOCKS:
            item.printed = item.printed or Printed(item.work.tag(item.row), item.work.echo)
        return item.printed

    def print(self, text: str) -> bool:
        """Keeps text for its row. True if it should also be shown at once."""
        if self.ended:
            return False
        printed = self.item.printed or self.printed()
        printed.write(text, self.item.attempts)
        return printed.debugged

    def step_log(self) -> StepLog | None:
        steps, row = self.item.work.steps, self.item.row
        return steps.log(row["case_id"], row["case_fingerprint"], self.epoch) if steps else None

    def elapsed(self) -> float:
        now = self._stopped_at or clock.now()
        seconds = now - (self._began or now)
        return seconds if seconds > 0 else 0.0  # A breakpoint may set the clock back by a tick.

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops its clock. It keeps its permit, or ever more cases would start and wait beside it."""
        self._pause(1)
        try:
            yield
        finally:
            self._pause(-1)

    def count_sending(self, change: int) -> None:
        self._sending += change
        if self._waiting:
            self._park_if_idle()

    async def wait_for(self, permits: EndpointPermits, seconds: float, aside: bool = False) -> None:
        """Waits before asking for a model again. Raises ModelError once that is of no use."""
        self._host.check(self, permits.given_up)
        with self._waiting_for_model(aside):
            await asyncio.sleep(seconds)
        self._host.check(self, permits.given_up)

    async def _on_loop(self, pending: Awaitable[Any] | None = None) -> None:
        try:
            result = await (pending or self.item.work.call(self.item.row))
        except BaseException as error:  # sys.exit() and a stray cancellation are the case's errors too.
            self._host.settle(self, None, error)
        else:
            self._host.settle(self, result, None)

    def _on_thread(self) -> None:
        self._runs_on = threading.get_ident()
        try:
            self._in_call = True
            result = self.item.work.call(self.item.row)
        except BaseException as error:
            self._in_call = False
            if not self.ended:
                self._host.settle_from_thread(self, None, error)
            return
        self._in_call = False
        if self.ended:
            return
        if inspect.isawaitable(result):
            self.loop.call_soon_threadsafe(self._await, result)
        else:
            self._host.settle_from_thread(self, result, None)

    def _await(self, pending: Awaitable[Any]) -> None:
        """A plain function, such as a lambda, has returned a coroutine."""
        self._runs_on = self.loop.create_task(self._on_loop(pending))

    async def _take(self, permits: Permits) -> None:
        if not permits.try_take():
            with self._waiting_for_model():
                await permits.take()

    async def _reserve(self, permits: EndpointPermits, endpoint: Endpoint, estimate: Usage) -> Reservation:
        await self._take(permits.reserving)
        try:
            self._host.check(self, permits.given_up)
            while (reservation := await permits.reserve(endpoint, estimate)).retry_in is not None:
                await self.wait_for(permits, reservation.retry_in)
            return reservation
        finally:
            permits.reserving.release()

    @contextmanager
    def _waiting_for_model(self, aside: bool = False) -> Iterator[None]:
        self._waiting += 1
        self._waiting_aside += aside
        self._park_if_idle()
        try:
            yield
        except asyncio.CancelledError:
            # The task gave up on this call and runs on, and nothing can make it wait for a permit.
            if self._waiting == 1 and self.parked and not self.ended:
                self._lane.overdraw()
                self._unpark()
            raise
        finally:
            self._waiting -= 1
            self._waiting_aside -= aside
            self._tell_if_aside()

    def _park_if_idle(self) -> None:
        if not self._sending and not self.parked and not self.ended:
            self.parked = True
            self._pause(1)
            self._lane.park()
        self._tell_if_aside()

    def _tell_if_aside(self) -> None:
        aside = self.parked and not self.ended and 0 < self._waiting == self._waiting_aside
        if aside != self._aside:
            self._lane.aside += aside - self._aside
            self._aside = aside
            self._host.dispatch_soon()

    async def _resume(self) -> None:
        await self._take(self._lane)
        if self.parked and not self.ended:
            self._unpark()
        else:
            self._lane.release()

    def _unpark(self) -> None:
        self.parked = False
        self._pause(-1)
        self._lane.unpark()
        self._tell_if_aside()
        self._host.dispatch_soon()

    def _pause(self, change: int) -> None:
        with _CLOCKS:
            self._pauses += change
            if self._pauses:
                self._stopped_at = self._stopped_at or clock.now()
            else:
                assert self._stopped_at is not None and self._began is not None
                self._began += clock.now() - self._stopped_at
                self._stopped_at = None

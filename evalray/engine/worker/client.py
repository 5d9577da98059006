"""How a worker talks to the coordinator."""

import asyncio
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any, cast

from evalray.core.messages import Usage
from evalray.core.scope import Endpoint
from evalray.engine.coordinator.coordinator import Coordinator
from evalray.engine.coordinator.protocol import Claim, Grant, Rerun, Reservation, WorkerReport
from evalray.engine.worker.access import StoreAccess

_REPORT_INTERVAL = 0.1


class _Locked:
    def __init__(self, target: Coordinator) -> None:
        self._target = target
        self._lock = threading.Lock()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            with self._lock:
                return getattr(self._target, name)(*args)

        return call


def shared_between_threads(coordinator: Coordinator) -> Coordinator:
    return cast(Coordinator, _Locked(coordinator))


def new_worker_name() -> str:
    return uuid.uuid4().hex[:12]


class CoordinatorClient:
    """Used on the worker's loop alone."""

    def __init__(self, coordinator: Coordinator, actor_id: str) -> None:
        self.name = new_worker_name()
        self.pending_report = WorkerReport()
        """What the next report will say. Any part of the worker may add to it."""
        self.store = StoreAccess(coordinator, self.name)
        self._may_start_until = 0.0
        self._coordinator = coordinator
        self._in_order = asyncio.Lock()
        self._due = asyncio.Event()
        coordinator.join(self.name, actor_id)

    @property
    def is_paused(self) -> bool:
        """It turns true by itself, in a worker that is cut off or was suspended."""
        return time.monotonic() >= self._may_start_until

    def note(self, text: str) -> None:
        self.pending_report.notes.append(text)

    def hurry(self) -> None:
        """Has the next report sent without waiting for its time."""
        self._due.set()

    async def report_due(self) -> None:
        timer = asyncio.get_running_loop().call_later(_REPORT_INTERVAL, self._due.set)
        await self._due.wait()
        timer.cancel()
        self._due.clear()

    async def sync(self, complete: Callable[[WorkerReport], None]) -> Grant:
        """`complete` adds the demands at the last moment. Apply the grant before awaiting anything else."""
        async with self._in_order:
            report = self.pending_report
            self.pending_report = WorkerReport(
                reserved_tokens=report.reserved_tokens, reserved_cost=report.reserved_cost
            )
            complete(report)
            asked = time.monotonic()
            grant = await asyncio.to_thread(self._coordinator.sync, self.name, report)
            self.store.held_until = asked + grant.held_for
            self._may_start_until = asked if grant.paused else asked + grant.held_for
            return grant

    async def claim(self, sated: frozenset[str], room: float) -> Claim:
        return await asyncio.to_thread(self._coordinator.claim, self.name, sated, room)

    async def open(self, unit: str) -> Rerun | None:
        return await asyncio.to_thread(self._coordinator.open, self.name, unit)

    async def pass_on(self, block: str, size: int, may_wait: bool) -> bool:
        return await asyncio.to_thread(self._coordinator.pass_on, block, size, may_wait)

    async def reserve(self, endpoint: Endpoint, estimate: Usage) -> Reservation:
        async with self._in_order:
            reservation = await asyncio.to_thread(self._coordinator.reserve, self.name, endpoint, estimate)
        self.pending_report.reserved_tokens += reservation.tokens
        self.pending_report.reserved_cost += reservation.cost
        return reservation

    def spend(self, tokens: int, cost: float, reservation: Reservation) -> None:
        """What a call used takes the place of what was reserved for it."""
        report = self.pending_report
        report.tokens += tokens
        report.cost += cost
        if reservation.tokens:
            report.reserved_tokens -= reservation.tokens
            report.reserved_cost -= reservation.cost
            self.hurry()

    async def watch(self, row: str | None, alone: bool = False) -> None:
        """Announces a row that is about to start, with the watched rows that have ended."""
        async with self._in_order:
            cleared, self.pending_report.cleared = self.pending_report.cleared, []
            await asyncio.to_thread(self._coordinator.watch, self.name, row, alone, cleared)

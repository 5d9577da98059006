"""The node's cap on running commands: one lock file for each CPU, shared by all actors."""

import asyncio
import functools
import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from weakref import WeakValueDictionary

from evalray.core.scope import paused
from evalray.sandbox.scratch import node_folder, try_lock

_ASK_AGAIN = 0.01

_holding: ContextVar[list[int] | None] = ContextVar("evalray_command_slot", default=None)
_queues: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakValueDictionary()


@functools.cache
def slot_count() -> int:
    """The CPUs that this process may use, which in a container may be fewer than it sees."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cpus = min(cpus, math.ceil(int(quota) / int(period)))
    return cpus


@asynccontextmanager
async def command_slot() -> AsyncIterator[None]:
    """Code that holds a slot may ask again, and shares the one it has."""
    if _holding.get():
        yield
        return
    with paused():
        lock = await _take()
    held = [lock]
    token = _holding.set(held)
    try:
        yield
    finally:
        os.close(held.pop())  # Tasks started meanwhile have a copy of the context, and see the list empty.
        _holding.reset(token)


async def _take() -> int:
    # Only the first in this actor's queue polls.
    queue = _queues.setdefault(asyncio.get_running_loop(), asyncio.Lock())
    async with queue:
        folder = node_folder()
        while True:
            for number in range(slot_count()):
                if (lock := try_lock(folder / f"slot-{number}", os.O_CREAT)) is not None:
                    return lock
            await asyncio.sleep(_ASK_AGAIN)

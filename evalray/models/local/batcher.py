"""Gathers a process's calls into batches, and decides which weights are in memory."""

import asyncio
import gc
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, cast

from evalray.core.messages import Reply
from evalray.core.scope import paused
from evalray.models.failures import Rejected
from evalray.models.local.batch import Batch, QueuedCall, in_order
from evalray.models.local.weights import Weights

if TYPE_CHECKING:
    from evalray.models.local.runtime import Runtime
    from evalray.models.local.vllm_runtime import VllmRuntime

# Calls that start together arrive over a few turns of the event loop.
_LULL = 0.01
_LONGEST_GATHERING = 0.25


@dataclass
class _Resident:
    weights: Weights
    runtime: "Runtime | VllmRuntime"
    ceilings: dict[Any, int] = field(default_factory=dict)
    """For each kind of job that has run out of memory, the most tokens to try in a batch."""


class Batcher:
    """One thread does all the computing. It holds the model under evaluation, and at most one other."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "evalray-weights")
        self._arrivals: SimpleQueue[QueuedCall] = SimpleQueue()
        self._residents: dict[bool, _Resident] = {}

    async def ask(self, call: QueuedCall) -> Reply:
        """The wait for the weights and for earlier batches does not count against a case's timeout."""
        self._arrivals.put(call)
        self._thread.submit(self._round)
        try:
            with paused():
                await asyncio.wrap_future(call.started)
            return await asyncio.wrap_future(call.reply)
        finally:
            call.reply.cancel()

    def release(self) -> None:
        """Unloads everything, once the calls that were made are over."""
        for place in (True, False):
            self._thread.submit(self._evict, place)

    def _round(self) -> None:
        """Answers every call that is waiting, so none is passed over for its length or its model."""
        waiting: dict[Weights, list[QueuedCall]] = defaultdict(list)
        for call in self._gather():
            waiting[call.weights].append(call)
        loaded = [resident.weights for resident in self._residents.values()]
        for weights in sorted(waiting, key=lambda weights: weights not in loaded):
            if calls := [call for call in waiting[weights] if not call.is_over]:
                try:
                    resident = self._resident(weights, calls[0].is_subject)
                    if weights.vllm:
                        self._stream(resident, calls)
                    else:
                        self._serve(resident, calls, is_open=len(waiting) == 1)
                except Exception as error:  # Nothing awaits this thread, so the callers must be told.
                    for call in calls:
                        call.fail(error)

    def _gather(self) -> list[QueuedCall]:
        calls = []
        with suppress(Empty):
            calls.append(self._arrivals.get_nowait())
            deadline = time.monotonic() + _LONGEST_GATHERING
            while True:
                calls.append(self._arrivals.get(time.monotonic() < deadline, _LULL))
        return calls

    def _resident(self, weights: Weights, place: bool) -> _Resident:
        for resident in self._residents.values():
            if resident.weights == weights:
                return resident
        self._evict(place)
        self._residents[place] = _Resident(weights, weights.load())
        return self._residents[place]

    def _evict(self, place: bool) -> None:
        if resident := self._residents.pop(place, None):
            resident.runtime.close()

    def _serve(self, resident: _Resident, calls: list[QueuedCall], *, is_open: bool) -> None:
        """While it `is_open`, later calls may join a batch. That ends once a call waits that cannot."""
        # Loading takes long enough for many more to arrive.
        for call in self._gather():
            if call.weights == resident.weights:
                calls.append(call)
            else:
                self._arrivals.put(call)
        kinds: dict[Any, list[QueuedCall]] = defaultdict(list)
        for call in _prepared(resident, calls):
            kinds[call.job.run].append(call)

        def arrivals() -> list[QueuedCall]:
            nonlocal is_open
            joining: list[QueuedCall] = []
            while is_open and len(kinds) == 1 and not self._arrivals.empty():
                call = self._arrivals.get()
                if call.weights == resident.weights and not list(_prepared(resident, [call])):
                    continue
                is_open = call.weights == resident.weights and call.job.run in kinds
                (joining.append if is_open else self._arrivals.put)(call)
            # The round fails these if anything goes wrong.
            calls[:] = [call for call in calls if not call.is_over] + joining
            return in_order(joining)

        for alike in kinds.values():
            self._run_all(resident, in_order(alike), arrivals)

    def _stream(self, resident: _Resident, calls: list[QueuedCall]) -> None:
        """vLLM makes its own batches, so calls join it as they arrive, until one waits for other weights."""
        runtime, is_open = cast("VllmRuntime", resident.runtime), True
        try:
            while calls or runtime.is_busy:
                for call in _prepared(resident, calls):
                    runtime.add(call)
                if runtime.is_busy:
                    runtime.step()
                calls = []
                while is_open and not self._arrivals.empty():
                    call = self._arrivals.get()
                    is_open = call.weights == resident.weights
                    (calls.append if is_open else self._arrivals.put)(call)
        except Exception:  # The engine is of no more use.
            self._evict(next(place for place, each in self._residents.items() if each is resident))
            raise

    def _run_all(
        self, resident: _Resident, calls: list[QueuedCall], arrivals: Callable[[], list[QueuedCall]] = list
    ) -> None:
        runtime, run, waiting = cast("Runtime", resident.runtime), calls[0].job.run, deque(calls)
        while waiting:
            room = runtime.room()
            batch = Batch(waiting, min(room, resident.ceilings.get(run, room)), arrivals)
            try:
                run(runtime, batch)
                continue
            except Exception as error:
                if not runtime.is_out_of_memory(error):
                    for call in batch.calls:
                        if batch.taken == 1:
                            call.fail(error)
                        else:  # One request must not fail its neighbours.
                            self._run_all(resident, [call])
                    continue
            # Only now has the traceback let go of the batch's tensors.
            gc.collect()
            runtime.free_memory()
            if batch.taken > 1:
                resident.ceilings[run] = batch.most_tokens // 2
                waiting.extendleft(reversed(batch.calls))
                continue
            for call in batch.calls:
                call.fail(
                    Rejected(
                        f"out of memory on one request of {call.job.tokens:,} tokens. Give a lower "
                        "max_tokens or max_length, a smaller dtype, or a larger device."
                    )
                )


def _prepared(resident: _Resident, calls: list[QueuedCall]) -> Iterator[QueuedCall]:
    for call in calls:
        try:
            call.job = call.prepare(resident.runtime)
        except Exception as error:  # A chat template is the checkpoint's own code.
            call.fail(error)
        else:
            yield call


batcher = Batcher()

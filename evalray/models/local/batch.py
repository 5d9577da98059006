"""A call on its way to the weights, and which of the waiting calls run together."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from evalray.core.messages import Reply
from evalray.models.local.weights import Weights

# A call's timeout runs while the prompts of later ones are read, so only this many batches may pass it.
_MOST_OVERTAKING = 4


@dataclass(frozen=True)
class TokenJob:
    """A call as tokens."""

    run: Callable[[Any, "Batch"], None]
    """Takes the runtime and a batch of calls that have the same `run`, and answers each."""
    item: Any
    order: Any
    """Neighbours in this order make a good batch."""
    tokens: int
    opening: tuple[int, ...] = ()
    """Jobs with the same one stay together, whatever their `order`."""


@dataclass(eq=False)
class QueuedCall:
    weights: Weights
    is_subject: bool
    """Its model is the one under evaluation, and not a judge or the like."""
    batch_size: int
    prepare: Callable[[Any], TokenJob]
    """Takes the runtime. It may reject the call."""
    job: TokenJob = field(init=False)
    started: Future[None] = field(default_factory=Future)
    reply: Future[Reply] = field(default_factory=Future)

    @property
    def is_over(self) -> bool:
        """It was answered, or its caller has given up."""
        return self.reply.done()

    def start(self) -> None:
        with suppress(InvalidStateError):
            self.started.set_result(None)

    def answer(self, reply: Reply) -> None:
        with suppress(InvalidStateError):
            self.reply.set_result(reply)

    def fail(self, error: Exception) -> None:
        with suppress(InvalidStateError):
            self.reply.set_exception(error)
        self.start()


class Batch:
    """Takes calls from the front of `waiting`, while they fit `room` tokens when padded to the longest."""

    def __init__(
        self, waiting: deque[QueuedCall], room: int, arrivals: Callable[[], Iterable[QueuedCall]]
    ) -> None:
        self.room = room
        self.taken = self.most_calls = self.most_tokens = 0
        self._waiting, self._arrivals = waiting, arrivals
        self._numbers: dict[QueuedCall, int] = {}
        self._fill()
        self.is_isolated = any(call.batch_size == 1 for call in self._numbers)
        """Its one call shares nothing with other calls, so even the rounding of its result repeats."""

    @property
    def calls(self) -> list[QueuedCall]:
        """Those that are not yet answered."""
        return [call for call in self._numbers if not call.is_over]

    def refill(self) -> list[QueuedCall]:
        """Starts further calls in the place of those that are over, and returns them."""
        self._numbers = {call: self._numbers[call] for call in self.calls}
        overtaking = self.taken - min(self._numbers.values(), default=self.taken)
        if self.is_isolated or overtaking > _MOST_OVERTAKING * self.most_calls:
            return []
        if not self._waiting:
            self._waiting.extend(self._arrivals())
        return self._fill()

    def _fill(self) -> list[QueuedCall]:
        added, longest = [], max((call.job.tokens for call in self._numbers), default=0)
        while self._waiting:
            call, count = self._waiting[0], len(self._numbers) + 1
            if not call.is_over:
                longest = max(longest, call.job.tokens)
                if count > 1 and (count * longest > self.room or count > call.batch_size):
                    break
                if call.batch_size == 1 and self.taken:
                    break
                self._numbers[call] = self.taken
                self.taken += 1
                self.most_calls = max(self.most_calls, count)
                self.most_tokens = max(self.most_tokens, count * longest)
                call.start()
                added.append(call)
            self._waiting.popleft()
            if call.batch_size == 1 and added:
                break
        return added


def in_order(calls: Iterable[QueuedCall]) -> list[QueuedCall]:
    groups: dict[tuple[int, ...], list[QueuedCall]] = defaultdict(list)
    for call in sorted(calls, key=lambda call: call.job.order):
        groups[call.job.opening].append(call)
    return [call for group in groups.values() for call in group]

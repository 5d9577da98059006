"""A cache of bounded weight that threads share."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Keeps the values last used, up to a total weight. The very last is kept whatever it weighs."""

    def __init__(self, most: float, weigh: Callable[[T], float] = lambda _: 1) -> None:
        self._most = most
        self._weigh = weigh
        self._held: dict[Hashable, Future[T]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """Threads that ask for one key wait for one call of `make`. A failure is not kept."""
        own: Future[T] = Future()
        with self._lock:
            self._held[key] = found = self._held.pop(key, own)
        if found is own:
            try:
                own.set_result(make())
            except BaseException as error:
                with self._lock:
                    del self._held[key]
                own.set_exception(error)
        value = found.result()
        self._trim()
        return value

    def __contains__(self, key: Hashable) -> bool:
        return key in self._held

    def _trim(self) -> None:
        with self._lock:
            weights = {key: self._weigh(each.result()) for key, each in self._held.items() if each.done()}
            excess = sum(weights.values()) - self._most
            for key in list(weights)[:-1]:
                if excess > 0:
                    excess -= weights[key]
                    del self._held[key]

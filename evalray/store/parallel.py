"""Overlaps requests, since on an object store each is mostly a wait."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def ahead(call: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[tuple[T, Future[R]]]:
    """Each item with its call, in order. No more than `threads` calls are ahead of the reader."""
    started: deque[tuple[T, Future[R]]] = deque()
    with ThreadPoolExecutor(threads, "evalray-store") as pool:
        for item in items:
            started.append((item, pool.submit(call, item)))
            if len(started) == threads:
                yield started.popleft()
        while started:
            yield started.popleft()


def overlapped(call: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """As `map`. With one thread it is just that."""
    return map(call, items) if threads == 1 else (done.result() for _, done in ahead(call, items, threads))


def for_each(call: Callable[[T], object], items: Iterable[T], threads: int) -> None:
    deque(overlapped(call, items, threads), maxlen=0)

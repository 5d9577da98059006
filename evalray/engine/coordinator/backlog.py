"""Bounds the blocks that wait for a scoring stage, so that a fast task cannot fill memory with them."""

from evalray.engine.coordinator.protocol import BLOCK_BYTES

_BLOCKS_PER_ACTOR = 4
_LOST_AFTER = 15.0


class Backlog:
    """The blocks that one stage has passed on, and the next has yet to open."""

    def __init__(self, actors: int) -> None:
        self._room = _BLOCKS_PER_ACTOR * BLOCK_BYTES * actors
        self._sizes: dict[str, int] = {}
        self._moved_at = 0.0

    def add(self, block: str, size: int, now: float) -> None:
        self._sizes[block] = size
        self._moved_at = now

    def opened(self, block: str) -> None:
        self._sizes.pop(block, None)

    def awaits_scoring(self, now: float) -> bool:
        return bool(self._sizes) and now - self._moved_at <= _LOST_AFTER

    def has_room(self, scoring: bool, now: float) -> bool:
        """`scoring` tells whether a scoring stage is at work."""
        if scoring:
            self._moved_at = now
        elif now - self._moved_at > _LOST_AFTER:
            self._sizes.clear()  # Ray loses blocks with a worker, and those would keep their room for ever.
        return sum(self._sizes.values()) < self._room

"""How far a steered run may go, and the scores on their way to the driver, which decides that."""

from evalray.engine.coordinator.protocol import UNLIMITED, Bounds, Unit, task_group

_STUCK_AFTER = 2.0


class Lookahead:
    def __init__(self) -> None:
        self.bounds = Bounds(UNLIMITED)
        self.stopped: frozenset[str] = frozenset()
        """The groups of the cells that need no more rows."""
        self.score_rows: list[bytes] = []
        self._moved_at = 0.0

    def admits(self, unit: Unit) -> bool:
        return unit.rank < self.bounds.horizon

    def follow(self, bounds: Bounds) -> list[bytes]:
        """Hands over the scores that have come since the last call."""
        if bounds.stopped != self.bounds.stopped:
            self.stopped = frozenset(map(task_group, bounds.stopped))
        scores, self.score_rows, self.bounds = self.score_rows, [], bounds
        return scores

    def is_stuck(self, can_move: bool, now: float) -> bool:
        """Whether work waits for scores that will never come, as when a block was lost with a worker."""
        if can_move:
            self._moved_at = now
        return now - self._moved_at > _STUCK_AFTER

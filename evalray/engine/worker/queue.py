"""Decides which of a worker's items starts next."""

from collections import Counter, deque
from collections.abc import Callable, Iterator

from evalray.engine.coordinator.protocol import BLOCK_BYTES, Grant, WorkerReport
from evalray.engine.worker.permits import Permits
from evalray.engine.worker.work import Block, Item, Work

_MOST_HELD = 4 * BLOCK_BYTES


class Lane(Permits):
    """Items that wait for the same thing, and the permits to run them."""

    def __init__(self, limit: str, hurry: Callable[[], None]) -> None:
        super().__init__(0, hurry)
        self.limit = limit
        self.backlog: deque[Item] = deque()
        self.parked = 0
        self.aside = 0
        """Those of the parked that wait for a batch, or wait out a 429 which may be their own."""
        self._weights = ""

    @property
    def blocked(self) -> bool:
        """While any of its items waits for a model, other than aside, the lane starts no more."""
        return self.parked > self.aside

    @property
    def is_idle(self) -> bool:
        return not (self.backlog or self.in_use or self.parked or self.allowed or self._waiters)

    def admits(self, item: Item) -> bool:
        """Cases on other local weights wait for these to end, or every turn of an agent would reload."""
        if not self.in_use and not self.parked:
            self._weights = item.work.weights
        return not self.blocked and self._weights == item.work.weights

    def park(self) -> None:
        self.parked += 1
        self.release()

    def unpark(self) -> None:
        self.parked -= 1

    def overdraw(self) -> None:
        self.in_use += 1

    def leave(self, parked: bool) -> None:
        if parked:
            self.unpark()
        else:
            self.release()
        if not self.in_use and not self.backlog:
            self._hurry()  # Its permits are another lane's now.


class ItemQueue:
    def __init__(self, hurry: Callable[[], None]) -> None:
        self._hurry = hurry
        self._lanes: dict[str, Lane] = {}
        self._suspects: deque[Item] = deque()
        self._suspects_running = 0
        self._alone = False
        """A suspect has the process to itself."""
        self.held_bytes = self._held_rows = 0
        """Of the blocks that wait to be committed or passed on."""

    def hold(self, block: Block) -> None:
        self.held_bytes += block.size
        self._held_rows += block.rows

    def release(self, block: Block) -> None:
        self.held_bytes -= block.size
        self._held_rows -= block.rows

    @property
    def backed_up(self) -> bool:
        """Nothing starts meanwhile. Rows that were in flight together may end together, however large."""
        if self.held_bytes < _MOST_HELD:
            return False
        return self._held_rows > sum(lane.allowed for lane in self._lanes.values())

    def add(self, item: Item) -> None:
        backlog = self._lane(item.work).backlog
        if item.is_suspect:
            self._suspects.append(item)
        elif item.attempts:
            backlog.appendleft(item)
        else:
            backlog.append(item)

    def startable(self, anything_running: bool) -> Iterator[tuple[Item, Lane]]:
        """Takes a permit for each item that it yields."""
        while self._suspects and not self._alone:
            item = self._suspects[0]
            lane = self._lane(item.work)
            most = item.max_suspects or 0
            must_wait = anything_running if item.max_suspects == 1 else self._suspects_running >= most
            if must_wait or not lane.try_take():
                break
            self._alone, anything_running = item.max_suspects == 1, True
            self._suspects_running += 1
            yield self._suspects.popleft(), lane
        if self._isolating or self.backed_up:
            return
        for lane in self._lanes.values():
            while lane.backlog and lane.admits(lane.backlog[0]) and lane.try_take():
                yield lane.backlog.popleft(), lane

    def suspect_ended(self) -> None:
        self._suspects_running -= 1

    def end_isolation(self) -> None:
        self._alone = False

    def has_backlog(self) -> bool:
        return any(lane.backlog for lane in self._lanes.values())

    def remove(self, unwanted: Callable[[Item], bool]) -> list[Item]:
        removed = []
        for items in (self._suspects, *(lane.backlog for lane in self._lanes.values())):
            removed += [item for item in items if unwanted(item)]
            kept = [item for item in items if not unwanted(item)]
            items.clear()
            items.extend(kept)
        return removed

    def sated(self, enough: int) -> frozenset[str]:
        """The lanes that have queued what their lease can use, and at least `enough`."""
        lanes = self._lanes.items()
        return frozenset(name for name, lane in lanes if len(lane.backlog) >= max(enough, lane.allowed))

    def report(self, report: WorkerReport) -> None:
        suspects = Counter(item.work.lane for item in self._suspects)
        # Each cell without a model has a lane, and every dispatch and report goes through all that are kept.
        self._lanes = {name: lane for name, lane in self._lanes.items() if suspects[name] or not lane.is_idle}
        for name, lane in self._lanes.items():
            if self._isolating:
                queued = int(not self._alone and self._suspects[0].work.lane == name)
            else:
                queued = suspects[name] + (0 if lane.blocked else len(lane.backlog))
            demand = lane.demand(queued, blocked=self._isolating or lane.blocked)
            report.limits.setdefault(lane.limit, {})[name] = demand
            report.in_flight += lane.in_use

    def apply(self, grant: Grant) -> None:
        for name, allowed in grant.lanes.items():
            if allowed < self._lanes[name].allowed:
                self._hurry()  # Another worker gets these permits only once it is confirmed.
            self._lanes[name].allow(allowed)

    def _lane(self, work: Work) -> Lane:
        return self._lanes.get(work.lane) or self._lanes.setdefault(work.lane, Lane(work.limit, self._hurry))

    @property
    def _isolating(self) -> bool:
        return self._alone or bool(self._suspects and self._suspects[0].max_suspects == 1)

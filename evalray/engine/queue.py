"""Decides which of a worker's items starts next."""

from collections import deque
from collections.abc import Callable, Iterator

from evalray.engine.attempt import Lane
from evalray.engine.gate import Gate
from evalray.engine.protocol import UNLIMITED, Demand
from evalray.engine.work import Item, Work


def is_suspect(item: Item) -> bool:
    return item.crowd is not None and item.crowd < UNLIMITED


class ItemQueue:
    def __init__(self) -> None:
        self.gates: dict[str, Gate] = {}
        self.lanes: dict[str, Lane] = {}
        self.alone = False
        """A suspect has the process to itself."""
        self.suspects_running = 0
        self._suspects: deque[Item] = deque()

    def lane(self, work: Work) -> Lane:
        if work.lane not in self.lanes:
            self.lanes[work.lane] = Lane(self.gates.setdefault(work.gate, Gate()))
        return self.lanes[work.lane]

    def add(self, item: Item) -> None:
        backlog = self.lane(item.work).backlog
        if is_suspect(item):
            self._suspects.append(item)
        elif item.attempts:
            backlog.appendleft(item)
        else:
            backlog.append(item)

    def startable(self, anything_running: bool) -> Iterator[tuple[Item, Lane]]:
        """Takes a permit for each item that it yields. It goes to the lane with fewest running."""
        while self._suspects and not self.alone:
            item = self._suspects[0]
            lane = self.lane(item.work)
            crowded = anything_running if item.crowd == 1 else self.suspects_running >= (item.crowd or 0)
            if crowded or not lane.gate.try_take():
                break
            self.alone, anything_running = item.crowd == 1, True
            self.suspects_running += 1
            yield self._suspects.popleft(), lane
        if self._isolating:
            return
        lanes = [lane for lane in self.lanes.values() if lane.backlog and not lane.parked]
        while lanes:
            lane = lanes[0] if len(lanes) == 1 else min(lanes, key=lambda each: each.running)
            if lane.backlog and lane.gate.try_take():
                yield lane.backlog.popleft(), lane
            else:
                lanes = [each for each in lanes if each.backlog and each.gate.in_use < each.gate.allowed]

    def remove(self, unwanted: Callable[[Item], bool]) -> list[Item]:
        removed = []
        for items in (self._suspects, *(lane.backlog for lane in self.lanes.values())):
            removed += [item for item in items if unwanted(item)]
            kept = [item for item in items if not unwanted(item)]
            items.clear()
            items.extend(kept)
        return removed

    def sated(self, enough: int) -> frozenset[str]:
        """The lanes that have queued what their lease can use, and at least `enough`."""
        lanes = self.lanes.items()
        return frozenset(name for name, lane in lanes if len(lane.backlog) >= max(enough, lane.gate.allowed))

    def demands(self) -> dict[str, Demand]:
        demands = {}
        for name, gate in self.gates.items():
            queued = sum(item.work.gate == name for item in self._suspects)
            if self._isolating:
                queued = min(queued, 1)
            else:
                lanes = self.lanes.values()
                queued += sum(len(lane.backlog) for lane in lanes if lane.gate is gate and not lane.parked)
            demands[name] = gate.demand(queued)
        return demands

    @property
    def _isolating(self) -> bool:
        return self.alone or bool(self._suspects and self._suspects[0].crowd == 1)

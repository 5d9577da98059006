"""One limit for the whole run, leased out to workers."""

from evalray.engine.protocol import UNLIMITED, Demand


def fair_shares(size: int, wants: dict[str, int]) -> dict[str, int]:
    """Max-min fair shares. What nobody wants is spread as headroom, so that new work need not ask."""
    hungry = sorted((worker for worker in wants if wants[worker]), key=lambda name: min(wants[name], size))
    shares = dict.fromkeys(wants, 0)
    left = size
    for index, worker in enumerate(hungry):
        shares[worker] = min(wants[worker], left // (len(hungry) - index))
        left -= shares[worker]
    for index, worker in enumerate(hungry):
        headroom = left // (len(hungry) - index)
        shares[worker] += headroom
        left -= headroom
    return shares


class Limit:
    """A permit goes to one worker only after another has reported giving it up, so the sum is exact."""

    def __init__(self, size: int = UNLIMITED) -> None:
        self.size = size
        self._held: dict[str, int] = {}
        self._wants: dict[str, int] = {}

    @property
    def wanted(self) -> int:
        return sum(self._wants.values())

    def lease(self, worker: str, demand: Demand, at_most: int = UNLIMITED) -> int:
        self._wants[worker] = demand.want
        self._held[worker] = demand.holding
        if self.size == UNLIMITED:
            return UNLIMITED
        free = self.size - sum(held for other, held in self._held.items() if other != worker)
        granted = max(0, min(fair_shares(self.size, self._wants)[worker], free, at_most))
        self._held[worker] = max(granted, demand.holding)
        return granted

    def reclaim(self, worker: str) -> None:
        self._held.pop(worker, None)
        self._wants.pop(worker, None)

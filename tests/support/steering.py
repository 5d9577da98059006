"""A steering with no statistics, for tests of the engine."""

from collections import defaultdict

import numpy as np

from evalray.core.steering import Course, Standing
from evalray.store.record import CellStop, Stopping


class Scripted:
    """Stops each cell at the prefix that `stops` has for its model or task. Cases are named by position."""

    def __init__(self, stops, *, needs=("exact",), step=10):
        self.stops, self.needs, self.step = stops, needs, step
        self.values = defaultdict(dict)

    def begin(self, folder, record):
        self.cells = record.cells
        self.ranks = {cell.key: np.argsort(order(cell.cases)) for cell in record.cells}
        return {cell.key: Course(self.ranks[cell.key], self.needs) for cell in record.cells if not cell.kept}

    def tell(self, scores):
        for row in scores.to_pylist():
            cell = row["task"], row["model"], row["variant"]
            self.values[cell][int(row["case_id"]), row["epoch"], row["evaluator"]] = row["value"]

    def standing(self):
        going, stopped, reached = list(self.cells), {}, 0
        while going and all(self._has(cell, reached) for cell in going):
            reached += 1
            stopped |= {
                c.key: reached for c in going if reached == self.stops.get(c.model or c.task, c.cases)
            }
            going = [cell for cell in going if cell.key not in stopped]
        return Standing(reached, (reached // self.step + 1) * self.step, stopped, settled=not going)

    def stopping(self):
        standing = self.standing()
        cells = [CellStop(task=t, model=m, variant=v, draws=n) for (t, m, v), n in standing.stopped.items()]
        return Stopping(rule="scripted", decision={} if standing.settled else None, cells=cells)

    def _has(self, cell, rank):
        position, values = int(np.argmax(self.ranks[cell.key] == rank)), self.values[cell.key]
        return all((position, epoch, name) in values for epoch in range(cell.epochs) for name in self.needs)


def order(cases):
    """Positions, by rank."""
    return np.random.default_rng(7).permutation(cases).tolist()

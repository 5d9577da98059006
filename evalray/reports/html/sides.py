"""What can be compared in a page: a model over all its tasks, or one cell."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

from evalray.core.plan import cell_label
from evalray.core.values import grouped
from evalray.reports.html.charts import directed, merit, short_names
from evalray.reports.report import Report
from evalray.results.pair_cells import CellPair, across_runs, within_run
from evalray.store.record import CellRecord


@dataclass(frozen=True)
class Side:
    name: str
    cells: list[CellRecord]


def model_sides(cells: Sequence[CellRecord]) -> list[Side]:
    return [Side(name, own) for name, own in grouped(cells, lambda c: cell_label("", *c.key[1:])).items()]


def rivals(cells: Sequence[CellRecord]) -> list[Side]:
    """Models, where they meet on several datasets. Otherwise the cells that share a dataset."""
    models, datasets = model_sides(cells), Counter(cell.dataset for cell in cells)
    if len(models) > 1 and len(datasets) > 1 and len({cell.task for cell in cells}) < len(cells):
        return [Side(side.name or "no model", side.cells) for side in models]
    shared = [cell for cell in cells if datasets[cell.dataset] > 1]
    return [
        Side(name, [cell]) for name, cell in zip(short_names([c.key for c in shared]), shared, strict=True)
    ]


def sides_of_a_run(cells: Sequence[CellRecord]) -> dict[str, Side]:
    """By name, all that are less than the whole run: its models, then its cells."""
    sides = [*model_sides(cells), *(Side(cell_label(*cell.key), [cell]) for cell in cells)]
    models = [side for side in sides[: -len(cells)] if side.name and 1 < len(side.cells) < len(cells)]
    return {side.name: side for side in [*models, *sides[-len(cells) :]]} if len(cells) > 1 else {}


def ranked(sides: list[Side], report: Report) -> list[Side]:
    """Best first: by the suite's average, and then by how many rivals' headline figures each one beats."""
    suite = report.suite
    averages = {
        (row.model, row.variant): directed(row.average.mean if row.average else None, suite.direction)
        for row in suite.rows
    }
    heads = {task: column.evaluator for column in suite.columns for task in column.tasks}
    merits = {e.key[:3]: merit(e) for e in report.summary if e.evaluator == heads.get(e.task, e.evaluator)}
    cells = grouped((c for side in sides for c in side.cells if c.key in merits), lambda cell: cell.dataset)
    beaten = {
        a.key: sum(merits[a.key] > merits[b.key] for b in some) for some in cells.values() for a in some
    }

    def standing(side: Side) -> tuple[float, int]:
        average = averages.get(side.cells[0].key[1:], -math.inf) if len(side.cells) > 1 else -math.inf
        return average, sum(beaten.get(cell.key, 0) for cell in side.cells)

    return sorted(sides, key=standing, reverse=True)


def first_pair(sides: Sequence[Side], cells: Sequence[CellRecord], baseline: str | None) -> tuple[int, int]:
    """The places of the best side and of the next that pairs with it, unless `baseline` names that."""
    named = set() if baseline is None else {before.key for before, _ in within_run(cells, baseline)}
    is_named = [any(cell.key in named for cell in side.cells) for side in sides]
    pairs = sorted(permutations(range(len(sides)), 2), key=lambda p: (not is_named[p[1]], is_named[p[0]]))
    return next((pair for pair in pairs if cell_pairs(sides[pair[1]], sides[pair[0]])), (0, 1))


def cell_pairs(baseline: Side, candidate: Side) -> list[CellPair]:
    if len(baseline.cells) == len(candidate.cells) == 1:
        before, after = baseline.cells[0], candidate.cells[0]
        return [(before, after)] if before.task == after.task or before.dataset == after.dataset else []
    return across_runs(baseline.cells, candidate.cells, None)

"""What the page's plots show. Positions are percentages, so that a plot fits any width."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from evalray.core.plan import cell_label
from evalray.core.values import grouped
from evalray.reports.report import Report
from evalray.results.breakdown import Group
from evalray.results.comparison import CellKey
from evalray.results.suite import Suite, SuiteFigure, SuiteRow
from evalray.store.record import CellRecord
from evalray.store.summary import SummaryEntry

_LINE = 7.0
"""The height of a name in a plot, as a percentage."""


@dataclass(frozen=True)
class Axis:
    ticks: list[float]

    @classmethod
    def over(cls, values: Iterable[float | None]) -> Self:
        """Round ticks, three to six of them, that enclose the values."""
        known = [value for value in values if value is not None and abs(value) < 1e300] or [0.0]
        low, high = min(known), max(known)
        if high - low <= max(abs(high) * 1e-9, 1e-300):
            low, high = min(low, 0), max(high, 1)
        unit = 10 ** math.floor(math.log10((high - low) / 4))
        step = next(unit * size for size in (1, 2, 2.5, 5, 10, 20) if unit * size * 4 >= high - low)
        return cls([n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)])

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(100 * min(max(share, 0), 1), 2)


@dataclass(frozen=True)
class Point:
    rank: int
    name: str
    entry: SummaryEntry
    spent: float
    efficient: bool
    """Nothing as cheap scores better, and nothing cheaper scores as well."""


@dataclass(frozen=True)
class Scatter:
    unit: str
    x: Axis
    y: Axis
    points: list[Point]
    """Cheapest first."""
    decimals: int

    def amount(self, spent: float) -> str:
        return f"{spent:,.{self.decimals}f}"

    @property
    def heights(self) -> list[float]:
        """Of the points' names, from the top: beside each point, unless two would overlap."""
        heights = [100 - self.y.at(point.entry.mean or 0) for point in self.points]
        order = sorted(range(len(heights)), key=heights.__getitem__)
        line = min(_LINE, 100 / len(order))
        for above, below in pairwise(order):
            heights[below] = max(heights[below], heights[above] + line)
        for room, place in enumerate(reversed(order)):
            heights[place] = round(min(heights[place], 100 - room * line), 2)
        return heights


@dataclass(frozen=True)
class Board:
    """The cells that one evaluator scored on one dataset, best first."""

    task: str
    """Empty where it is tasks that compete."""
    evaluator: str
    rows: list[tuple[int | None, str, SummaryEntry]]
    """A rank, which ties share, a name and its figures."""
    axis: Axis
    scatter: Scatter | None

    @property
    def bounded(self) -> bool:
        return any(entry.mean_low != entry.mean_high for *_, entry in self.rows)


@dataclass(frozen=True)
class Tile:
    """A figure of the suite table."""

    figure: SuiteFigure
    shade: int
    """From 0, for the worst of its column, to 4."""
    cell: int | None
    """None for a group of tasks, and for the average."""


def short_names(keys: Sequence[CellKey]) -> list[str]:
    """Leaves out the parts that all the cells share."""
    varies = [len(set(parts)) > 1 for parts in zip(*keys, strict=True)]
    return [
        cell_label(*(part if kept else "" for part, kept in zip(key, varies, strict=True)))
        or cell_label(*key)
        for key in keys
    ]


def boards(summary: Sequence[SummaryEntry], cells: Sequence[CellRecord]) -> list[Board]:
    datasets = {cell.key: cell.dataset for cell in cells}
    # A group of tasks has no dataset, and so gets boards of its own.
    groups = grouped(summary, lambda e: (datasets.get(e.key[:3], e.task), e.evaluator, e.direction))
    return [_board(entries) for entries in groups.values()]


def merit(entry: SummaryEntry) -> float:
    return directed(entry.mean, entry.direction)


def directed(mean: float | None, direction: str | None) -> float:
    """Higher is better, and no figure is worst."""
    if mean is None:
        return -math.inf
    return -mean if direction == "minimize" else mean


def _board(entries: list[SummaryEntry]) -> Board:
    entries = sorted(entries, key=merit, reverse=True)
    merits = [merit(entry) for entry in entries]
    rows = [
        (None if entry.mean is None else merits.index(merit(entry)) + 1, name, entry)
        for name, entry in zip(short_names([entry.key[:3] for entry in entries]), entries, strict=True)
    ]
    ends = [end for e in entries for end in (e.mean, e.ci_low, e.ci_high, e.mean_low, e.mean_high)]
    rates = all(entry.binary or entry.mean is None for entry in entries)
    tasks = {entry.task for entry in entries}
    task = tasks.pop() if len(tasks) == 1 else ""
    return Board(task, entries[0].evaluator, rows, Axis.over([0, 1] if rates else ends), _scatter(rows))


def _scatter(rows: list[tuple[int | None, str, SummaryEntry]]) -> Scatter | None:
    """Against tokens unless every cell has a price: one without is not free."""
    ranked = [(rank, name, entry) for rank, name, entry in rows if rank]
    priced = all(entry.cost is not None for *_, entry in ranked) and any(entry.cost for *_, entry in ranked)
    spending, per = [], 1000 if priced else 1
    for rank, name, entry in ranked:
        spent = (entry.cost or 0) if priced else entry.input_tokens + entry.output_tokens
        if priced or spent:
            spending.append((per * spent / (entry.completed + entry.task_errors), rank, name, entry))
    if len(spending) < 2:
        return None
    points: list[Point] = []
    for spent, rank, name, entry in sorted(spending, key=lambda each: each[:2]):
        beaten = any(p.rank <= rank and (p.rank, p.spent) != (rank, spent) for p in points)
        points.append(Point(rank, name, entry, spent, not beaten))
    y = Axis.over(end for p in points for end in (p.entry.mean, p.entry.ci_low, p.entry.ci_high))
    x = Axis.over([0, points[-1].spent])
    least = min(x.ticks[1], *(point.spent for point in points if point.spent))
    decimals = min(max(2 if priced else 0, 1 - math.floor(math.log10(least))), 8)
    unit = "cost per 1,000 outcomes, in the prices' currency" if priced else "tokens per outcome"
    return Scatter(unit, x, y, points, decimals)


def breakdowns(report: Report) -> list[tuple[SummaryEntry, list[Group]]]:
    """Worst first. A group without a score comes last."""
    groups = grouped(report.groups, lambda each: (each.task, each.model, each.variant, each.evaluator))
    return [
        (entry, sorted(groups[entry.key], key=lambda g: (g.mean is None, directed(g.mean, entry.direction))))
        for entry in report.summary
        if entry.key in groups
    ]


def suite_table(suite: Suite, cells: Sequence[CellRecord]) -> list[tuple[SuiteRow, list[Tile | None]]]:
    """Rows with their tiles, the average's first. Empty where there would be one figure, or none."""
    numbers = {cell.key: number for number, cell in enumerate(cells)}
    columns = [_tiles([row.average for row in suite.rows], suite.direction, {})] if suite.covers else []
    for place, column in enumerate(suite.columns):
        own = {n: numbers.get((column.task, row.model, row.variant)) for n, row in enumerate(suite.rows)}
        columns.append(_tiles([row.figures[place] for row in suite.rows], column.direction, own))
    if sum(tile is not None for tiles in columns for tile in tiles) < 2:
        return []
    return [(row, [tiles[n] for tiles in columns]) for n, row in enumerate(suite.rows)]


def _tiles(
    figures: list[SuiteFigure | None], direction: str | None, cells: dict[int, int | None]
) -> list[Tile | None]:
    known = {n: each for n, each in enumerate(figures) if each and each.mean is not None}
    merits = {n: directed(each.mean, direction) for n, each in known.items()}
    least = min(merits.values(), default=0)
    spread = max(merits.values(), default=0) - least
    shades = {
        n: round(4 * (own - least) / spread) if 0 < spread < math.inf else 2 for n, own in merits.items()
    }
    return [Tile(known[n], shades[n], cells.get(n)) if n in known else None for n in range(len(figures))]

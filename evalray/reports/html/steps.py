"""Plots of score against step."""

from collections.abc import Iterable
from dataclasses import dataclass

from evalray.core.values import grouped
from evalray.reports.html.charts import Axis
from evalray.results.curves import Curve, Point, curves
from evalray.results.history import StoredRun

_UNITS = ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "k"))


@dataclass(frozen=True)
class StepPlot:
    """The curves that measure the same thing: one for each series and variant."""

    lines: list[Curve]
    x: Axis
    y: Axis

    def place(self, point: Point, value: float | None = None) -> tuple[float, float]:
        """Of the point's mean, or of another value at its step, as percentages from the top left."""
        return self.x.at(point.step or 0), round(100 - self.y.at(point.mean if value is None else value), 2)

    def step(self, tick: float) -> str:
        """Short, as a step may count tokens."""
        size, suffix = next((unit for unit in _UNITS if self.x.ticks[-1] >= 10 * unit[0]), (1, ""))
        return f"{tick / size:,.10g}{suffix if tick else ''}"

    def path(self, line: Curve) -> str:
        return _joined(map(self.place, line.points))

    def band(self, line: Curve) -> str:
        known = [point for point in line.points if point.ci_low is not None]
        highs = (self.place(point, point.ci_high) for point in known)
        return _joined([*highs, *(self.place(point, point.ci_low) for point in reversed(known))])


def step_plots(runs: Iterable[StoredRun]) -> list[StepPlot]:
    """Of headline figures that have two points or more. The suite's average comes first."""
    headlines = (curve for curve in curves(runs) if curve.headline)
    plots = []
    for lines in grouped(headlines, lambda c: (c.task, c.evaluator, c.reduce, c.basis)).values():
        points = [point for line in lines for point in line.points]
        if len(points) > 1:
            ends = (end for point in points for end in (point.mean, point.ci_low, point.ci_high))
            plots.append(StepPlot(lines, Axis.over(point.step for point in points), Axis.over(ends)))
    return plots


def _joined(places: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x},{y}" for x, y in places)

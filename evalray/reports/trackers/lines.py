"""What a tracker should hold. A line is one of its runs: a series of checkpoints, or a stepless model."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from evalray.core.values import digest

PARTS = ("mean", "ci_low", "ci_high", "missing")
# TensorBoard keeps single precision, and the last digits of a sum depend on the order of its terms.
_SAME = 1e-6
_LONGEST_KEY = 200
_SPELLED = str.maketrans({"@": "_at_", "^": "_pow_"})

Step = int | float
Scalar = tuple[str, Step, float]
"""A metric's name, a step and a value."""


@dataclass
class Chart:
    """One figure against step."""

    key: str
    basis: str
    """A hash of what is measured. Points join a chart only if they agree in it."""
    points: list[tuple[Step, dict[str, float]]] = field(default_factory=list)
    """Each step with those of `PARTS` that it has."""

    def scalars(self) -> Iterator[Scalar]:
        for step, parts in self.points:
            yield from ((metric_name(self.key, part), step, value) for part, value in parts.items())


@dataclass
class Line:
    name: str
    charts: list[Chart]
    tags: dict[str, str]


@dataclass(frozen=True)
class Update:
    """How to get from what a tracker holds to what it should hold."""

    charts: list[Chart]
    """All that it should hold."""
    new: list[Scalar]
    replaces: bool
    """A value that it holds is no longer true. No tracker can take one point back."""

    @property
    def scalars(self) -> list[Scalar]:
        return _in_order(self.charts)


def metric_name(key: str, part: str) -> str:
    return key if part == "mean" else f"{part}/{key}"


def chart_key(*names: str) -> str:
    """In the characters that MLflow allows, which is the strictest of the trackers."""
    parts = [part for name in names for part in name.translate(_SPELLED).split("/") if part.strip(". ")]
    return "/".join(re.sub(r"[^\w.\- ]", "_", part).strip(". ") for part in parts)[-_LONGEST_KEY:].lstrip(
        "/. "
    )


def file_name(name: str) -> str:
    """Names that differ stay different."""
    plain = re.sub(r"[^\w.=@+ -]", "_", name).lstrip(". ")[-100:]
    return plain if plain == name else f"{plain}-{digest(name)[:6]}"


def held_charts(bases: Mapping[str, str], history: Callable[[str], Mapping[Step, float]]) -> list[Chart]:
    """From the basis of each key, and a way to read a metric's value at each step."""
    charts = []
    for key, basis in bases.items():
        points: dict[Step, dict[str, float]] = {}
        for part in PARTS:
            for step, value in history(metric_name(key, part)).items():
                points.setdefault(step, {})[part] = value
        charts.append(Chart(key, basis, list(points.items())))
    return charts


def update(held: list[Chart], wanted: list[Chart]) -> Update:
    """Points that the run no longer has are kept, since the tracker may be their only record."""
    charts = {chart.key: chart for chart in held}
    bases = {chart.basis for chart in wanted}
    for chart in wanted:
        key = _key_for(chart, charts, bases)
        points = dict(charts[key].points) if key in charts else {}
        for step, parts in chart.points:
            before = points.get(step, {})
            points[step] = {name: _kept(before.get(name), value) for name, value in parts.items()}
        charts[key] = Chart(key, chart.basis, sorted(points.items()))
    before_all, after = set(_in_order(held)), _in_order(list(charts.values()))
    new = [each for each in after if each not in before_all]
    return Update(list(charts.values()), new, replaces=not before_all.issubset(after))


def _key_for(chart: Chart, charts: Mapping[str, Chart], bases: set[str]) -> str:
    """Other cases or another evaluator get a chart of their own, unless every step was measured again."""
    apart, holder = f"{chart.key}-{chart.basis}", charts.get(chart.key)
    if apart in charts:
        return apart
    if holder is None or holder.basis == chart.basis:
        return chart.key
    is_outdated = holder.basis not in bases and dict(holder.points).keys() <= dict(chart.points).keys()
    return chart.key if is_outdated else apart


def _kept(before: float | None, value: float) -> float:
    return (
        before if before is not None and math.isclose(before, value, rel_tol=_SAME, abs_tol=1e-12) else value
    )


def _in_order(charts: list[Chart]) -> list[Scalar]:
    return sorted((each for chart in charts for each in chart.scalars()), key=lambda each: each[1])

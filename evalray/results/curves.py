"""Figures against the steps of the models that earned them, within one run or across several."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from evalray.core.values import digest, grouped
from evalray.results.history import StoredRun
from evalray.results.suite import SUITE, SuiteFigure
from evalray.results.task_groups import group_entries
from evalray.store.record import CellRecord
from evalray.store.summary import SummaryEntry

SERIES = "series"
"""The tag that tells one line of checkpoints from another. Models without it make one line."""
AVERAGE = "average"
"""What stands for the evaluator in the curve of the suite."""
_BASIS_SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class Point:
    run: str
    model: str
    step: int | float | None
    """None only from `figures`."""
    mean: float
    stderr: float | None
    ci_low: float | None
    ci_high: float | None
    scored: int
    total: int
    missing: int
    """Rows that have an error or are pending, and so are not in the mean."""


@dataclass(frozen=True, kw_only=True)
class Curve:
    """Points that measure the same thing. Two of them may share a step, as when a run was repeated."""

    task: str
    """A task, a group of tasks, or `SUITE`."""
    evaluator: str
    variant: str
    series: str
    reduce: str
    direction: str | None
    basis: str
    """A hash of the cases and the evaluator. Curves that differ only in it must not be joined."""
    is_suite: bool = False
    headline: bool = field(default=False, compare=False)
    """It is the suite's average, or a column of its table."""
    note: str | None = field(default=None, compare=False)
    """Why there is another curve of the same name."""
    points: list[Point] = field(default_factory=list, compare=False)

    @property
    def name(self) -> tuple[str, str, str, str]:
        return self.series, self.task, self.variant, self.evaluator


def curves(runs: Iterable[StoredRun]) -> list[Curve]:
    """Those of the suite come first, then the headlines. Models that have no step are in none."""
    stepped = (each for run in runs for each in figures(run) if each[1].step is not None)
    found = [
        replace(
            curve,
            headline=any(each.headline for each, _ in some),
            points=sorted((point for _, point in some), key=lambda point: point.step or 0),
        )
        for curve, some in grouped(stepped, lambda each: each[0]).items()
    ]
    namesakes = grouped(found, lambda curve: curve.name)
    found = [replace(curve, note=_note(curve, len(namesakes[curve.name]))) for curve in found]
    return sorted(found, key=lambda curve: (not curve.is_suite, not curve.headline))


def figures(run: StoredRun) -> Iterator[tuple[Curve, Point]]:
    """Every figure of a run, with the curve that it belongs on, whether its model has a step or not."""
    if run.record is None:
        return
    cells = {cell.key: cell for cell in run.record.cells}
    members = {group.name: group.tasks for group in run.record.groups}
    headlines = {(column.task, column.evaluator) for column in run.suite.columns}
    found: dict[tuple[str, str, str, str], tuple[Curve, Point]] = {}
    for entry in (*run.summary, *group_entries(run.record, run.summary)):
        if entry.mean is None:
            continue
        keys = [(task, entry.model, entry.variant) for task in members.get(entry.task, [entry.task])]
        own = [cells[key] for key in keys if key in cells]
        curve = Curve(
            task=entry.task,
            evaluator=entry.evaluator,
            variant=entry.variant,
            series=str(own[0].tags.get(SERIES, "")),
            reduce=entry.reduce,
            direction=entry.direction,
            basis=_hashed(_basis(cell, entry.evaluator) for cell in own),
            headline=(entry.task, entry.evaluator) in headlines,
        )
        missing = entry.task_errors + entry.evaluator_errors + entry.pending
        found[entry.key] = curve, _point(run.name, entry.model, own[0].step, entry, missing)
    yield from found.values()
    covered = [column for column in run.suite.columns if column.left_out is None]
    for row in run.suite.rows:
        if row.average and row.average.mean is not None:
            parts = [found[column.task, row.model, row.variant, column.evaluator] for column in covered]
            point = _point(run.name, row.model, parts[0][1].step, row.average, row.average.missing)
            yield _suite_curve([curve for curve, _ in parts]), point


def _suite_curve(parts: Sequence[Curve]) -> Curve:
    basis = _hashed(f"{each.basis} {each.reduce}" for each in parts)
    return replace(parts[0], task=SUITE, evaluator=AVERAGE, reduce="mean", basis=basis, is_suite=True)


def _point(
    run: str, model: str, step: int | float | None, figure: SummaryEntry | SuiteFigure, missing: int
) -> Point:
    names = ("mean", "stderr", "ci_low", "ci_high", "scored", "total")
    columns = {name: getattr(figure, name) for name in names}
    return Point(run=run, model=model, step=step, missing=missing, **columns)


def _basis(cell: CellRecord, evaluator: str) -> str:
    codes = (each.code or each.fingerprint for each in cell.evaluators if each.name == evaluator)
    return digest(cell.task, cell.dataset, *codes)


def _hashed(parts: Iterable[str]) -> str:
    return digest(*sorted(parts))[:_BASIS_SHOWN]


def _note(curve: Curve, namesakes: int) -> str | None:
    if namesakes == 1:
        return None
    what = "tasks, cases, evaluators or reducers" if curve.is_suite else "cases, evaluator or reducer"
    return f"One of {namesakes} curves of this name, which differ in their {what}."

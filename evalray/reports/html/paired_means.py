"""A comparison's two scores in words, and why they may not be those in the page's tables."""

from collections.abc import Iterator

from evalray.reports.report import Report
from evalray.reports.text import counted, number
from evalray.results.comparison import CellKey, Comparison


def paired_score(found: Comparison, mean: float) -> str:
    """A count, as in "742 of 1,319", where every pair is a pass or a failure."""
    if found.test != "mcnemar" or found.tasks:
        return number(mean)
    return f"{round(mean * found.pairs):,} of {found.pairs:,} ({number(mean)})"


def two_means(found: Comparison, report: Report | None) -> Iterator[str]:
    """A sentence for each side whose mean over paired cases is not its own mean in `report`."""
    paired = f"only the {counted(found.pairs, 'paired case')}"
    for name, cell, mean, crashes in (
        (found.candidate, found.candidate_cell, found.candidate_mean, found.candidate_crashes),
        (found.baseline, found.baseline_cell, found.baseline_mean, found.baseline_crashes),
    ):
        own = _own_mean(found, cell, report) if report else None
        if own is None and crashes:
            yield f"Here task errors of {name} count as the worst score. Its own mean leaves them out."
        if own is None or mean is None or number(mean) == number(own):
            continue
        table = "suite table" if found.covers else "leaderboard"
        means = f"{name} has {number(mean)} here and {number(own)} in the {table}"
        if crashes:
            over = f", over {paired}" if found.unpaired else ""
            yield f"{means}, which leaves out task errors. Here they count as the worst score{over}."
        elif found.unpaired or found.note:
            yield f"{means}, as this comparison covers {paired}."
        else:
            yield f"{means}, as here each case counts once, and an epoch's task error can count against it."


def _own_mean(found: Comparison, cell: CellKey, report: Report) -> float | None:
    if found.covers:
        rows = (row for row in report.suite.rows if (row.model, row.variant) == cell[1:])
        return next((row.average.mean for row in rows if row.average), None)
    entries = (*report.summary, *report.task_groups)
    return next((entry.mean for entry in entries if entry.key == (*cell, found.evaluator)), None)

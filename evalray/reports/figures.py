"""A report's break-downs, averages and metrics as rows of words, for any format to lay out."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from evalray.reports.report import Report
from evalray.reports.text import counted, number, one_line
from evalray.results.task_groups import GroupEntry
from evalray.results.view import View
from evalray.store.summary import SummaryEntry

Row = tuple[str, str, str, str, str]
"""A name, a figure, its standard error, its interval, and what it rests on."""

_LONGEST_GROUP = 60
_MOST_LABELS = 8
_LONGEST_LABEL = 40


def figure(value: float | None) -> str:
    return "-" if value is None else number(value)


def interval(found: Any) -> str:
    """Of anything that has a `ci_low` and a `ci_high`."""
    ends = found.ci_low, found.ci_high
    return "-" if None in ends else " to ".join(map(number, ends))


def figure_row(name: str, value: float | None, found: Any, basis: str) -> Row:
    return one_line(name), figure(value), figure(found.stderr), interval(found), basis


def label_counts(entry: SummaryEntry, shown: Callable[[str, int], str]) -> list[str]:
    """What stands for the mean of an evaluator that gives only labels. `shown` makes a label safe."""
    if entry.corpus or isinstance(entry, GroupEntry):
        return []
    common = list(entry.labels.items())[:_MOST_LABELS]
    others = entry.scored - sum(count for _, count in common)
    counts = [f"{shown(label, _LONGEST_LABEL)}: {count:,}" for label, count in common]
    return [*counts, f"others: {others:,}"] if others else counts


def kind_of(entry: SummaryEntry) -> str | None:
    """What its figure is, unless that is the mean of its rows."""
    if isinstance(entry, GroupEntry):
        weights = "weighted by size" if entry.weighting == "size" else "weighted equally"
        return f"average of {counted(entry.tasks, 'task')}, {weights}"
    return "corpus figure" if entry.corpus else None


def details(report: Report) -> dict[tuple[str, str, str, str], list[Row]]:
    """The rows that belong under each summary entry, by its key."""
    rows: dict[tuple[str, str, str, str], list[Row]] = defaultdict(list)
    for m in report.metrics:
        row = figure_row(m.metric, m.value, m, "bootstrap")
        rows[m.task, m.model, m.variant, m.evaluator].append(row)
    for g in report.groups:
        name = f"no {report.view.by}" if g.group is None else f"{report.view.by}={g.group}"
        basis = f"{g.scored_cases:,} of {counted(g.cases, 'case')}"
        row = figure_row(one_line(name, _LONGEST_GROUP), g.mean, g, basis)
        rows[g.task, g.model, g.variant, g.evaluator].append(row)
    for a in report.averages:
        row = figure_row("macro average", a.macro.value, a.macro, counted(a.parts, "group"))
        rows[a.task or "", a.model, a.variant, a.evaluator].append(row)
    return dict(rows)


def stated_reducer(view: View) -> str:
    """The one that `view_notes` names, so that no entry needs to."""
    return "mean" if view.further else view.reduce


def view_notes(view: View) -> list[str]:
    notes = []
    if stated_reducer(view) != "mean":
        notes.append(f"The epochs of each case are reduced by {view.reduce}.")
    if view.cluster_by is not None:
        notes.append(f"Errors are clustered by {one_line(view.cluster_by)}.")
    return notes


def allowed_range(entry: SummaryEntry) -> str | None:
    if entry.mean_low is None or entry.mean_high is None or math.isclose(entry.mean_low, entry.mean_high):
        return None
    return f"unscored rows allow {number(entry.mean_low)} to {number(entry.mean_high)}"


def shortfalls(entry: SummaryEntry) -> list[str]:
    """Why rows were not scored, then what may have dragged down those that were."""
    parts = [
        (entry.task_errors, counted(entry.task_errors, "task error")),
        (entry.evaluator_errors, counted(entry.evaluator_errors, "evaluator error")),
        (entry.not_applicable, f"{entry.not_applicable:,} not applicable"),
        (entry.pending, f"{entry.pending:,} pending"),
        (entry.not_needed, f"stopped after {counted(entry.stopped_at or 0, 'case')}"),
        (entry.truncated, f"{entry.truncated:,} truncated"),
        (entry.limited, f"{entry.limited:,} ended by a limit"),
        (entry.unparsed, f"{entry.unparsed:,} unparsed"),
    ]
    return [
        *(text for count, text in parts if count),
        *filter(None, [allowed_range(entry), one_line(entry.note or "")]),
    ]

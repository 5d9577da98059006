"""The report for people to read.

Columns are lined up here, since a rich Table makes room by cutting or folding names and numbers.
"""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import IO

from rich.cells import cell_len
from rich.text import Text

from evalray.core.plan import cell_label
from evalray.core.warning import RunWarning
from evalray.reports.figures import (
    Row,
    details,
    figure_row,
    kind_of,
    label_counts,
    shortfalls,
    stated_reducer,
    view_notes,
)
from evalray.reports.preferences import preference_lines
from evalray.reports.report import MOST_WARNINGS, CommonError, Report
from evalray.reports.stopping import stopping_lines
from evalray.reports.suite_words import has_table, is_short
from evalray.reports.terminal.attacks import attack_lines
from evalray.reports.terminal.suite import suite_lines
from evalray.reports.text import one_line, plain_console, spending
from evalray.results.task_groups import GroupEntry
from evalray.store.summary import SummaryEntry

_HEADER = ("evaluator", "mean", "stderr", "95% interval", "")
_LONGEST_MESSAGE = 300
_NOTICEABLE_SECONDS = 0.1


def print_table(report: Report, file: IO[str]) -> None:
    console = plain_console(file)
    widths = (console.width, console.width) if console.is_terminal else (80, 120)
    for line in _lines(report, *widths):
        console.print(line)


def opening_lines(report: Report) -> Iterator[Text]:
    if report.status != "finished":
        cause = report.stop_reason or "It is still running, or it was killed."
        yield Text("This run is unfinished, so its figures are partial.", "bold yellow")
        yield Text(one_line(cause) + "\n")
    for name in report.damaged:
        yield Text(f"Damaged, and left out: {one_line(name)}\n", "yellow")
    if notes := view_notes(report.view):
        yield Text("\n".join(notes) + "\n")


def _lines(report: Report, width: int, table_width: int) -> Iterator[Text]:
    yield from opening_lines(report)
    if not is_short(report):
        yield from _cells(report, width)
    if has_table(report):
        yield from suite_lines(report, table_width)
    yield from closing_lines(report, width)


def _cells(report: Report, width: int) -> Iterator[Text]:
    below = details(report)
    rows = {
        entry.key: [entry_row(entry), *((f"  {row[0]}", *row[1:]) for row in below.get(entry.key, []))]
        for entry in (*report.summary, *report.task_groups)
        if entry.evaluator
    }
    for entry in report.further:
        rows[entry.key].append((f"  {entry.reduce}", *entry_row(entry)[1:]))
    widths = _widths([_HEADER, *chain(*rows.values())], width)
    for key, entries in groupby(report.summary, lambda entry: (entry.task, entry.model, entry.variant)):
        yield Text(one_line(cell_label(*key)), "bold")
        yield from _cell(list(entries), rows, stated_reducer(report.view), widths, width)
        yield Text()
    for key, some_groups in groupby(report.task_groups, lambda entry: entry.key[:3]):
        own = list(some_groups)
        within = f", in {own[0].parent}" if own[0].parent else ""
        yield Text(one_line(f"Group {cell_label(*key)}{within}"), "bold")
        yield from _cell(own, rows, stated_reducer(report.view), widths, width)
        yield Text()


def closing_lines(report: Report, width: int) -> Iterator[Text]:
    yield from preference_lines(report.preferences, width)
    if report.errors:
        yield Text("Most common errors", "bold")
        for error in report.errors:
            yield from _error(error, width)
        yield Text()
    if report.attacks:
        yield from attack_lines(report.attacks)
    if report.warnings:
        yield from _warnings(report.warnings, width)
    yield from stopping_lines(report.stopping, report.status == "finished", width)
    yield Text(f"Results: {one_line(report.path)}", "dim")


def _cell(
    entries: Sequence[SummaryEntry],
    rows: dict[tuple[str, str, str, str], list[Row]],
    reducer: str,
    widths: list[int],
    width: int,
) -> Iterator[Text]:
    first = entries[0]
    if first.evaluator:
        yield Text(_aligned(_HEADER, widths), "dim")
    for entry in entries:
        if entry.evaluator:
            yield Text(_aligned(entry_row(entry), widths))
        else:
            yield Text(f"  {entry.completed:,} of {entry.total:,} completed; no evaluators")
        yield from _listed(shortfalls(entry), width, "yellow")
        yield from _listed(_remarks(entry, reducer), width, "dim")
        yield from (Text(_aligned(row, widths)) for row in rows.get(entry.key, [])[1:])
    yield from usage_lines(first)


def usage_lines(first: SummaryEntry) -> Iterator[Text]:
    spender = "group" if isinstance(first, GroupEntry) else "task"
    if tokens := first.input_tokens + first.output_tokens:
        yield Text(
            f"  The {spender} used {spending(tokens, first.cost)}.",
            "dim",
        )
    if first.latency_p95 is not None and first.latency_p95 >= _NOTICEABLE_SECONDS:
        times = f"p50 {first.latency_p50:.2f} s, p95 {first.latency_p95:.2f} s, p99 {first.latency_p99:.2f} s"
        yield Text(f"  Latency: {times}.", "dim")


def entry_row(entry: SummaryEntry) -> Row:
    basis = f"{entry.scored:,} of {entry.total:,} scored"
    return figure_row(entry.evaluator, entry.mean, entry, basis)


def _widths(rows: list[Row], width: int) -> list[int]:
    """Figures get all the room they need, and names what is left."""
    names, *figures = ([cell_len(text) for text in column] for column in zip(*rows, strict=True))
    room = width - 2 - sum(max(column) + 2 for column in figures)
    return [max((size for size in names if size <= room), default=0), *map(max, figures)]


def _aligned(row: Row, widths: list[int]) -> str:
    name, *figures = row
    spare = widths[0] - cell_len(name)
    start = name + (" " * spare if spare >= 0 else "\n  " + " " * widths[0])
    padded = (figure.rjust(size) for figure, size in zip(figures, widths[1:], strict=True))
    return "  ".join(("", start, *padded)).rstrip()


def entry_notes(entry: SummaryEntry, reducer: str) -> list[str]:
    return [*shortfalls(entry), *_remarks(entry, reducer)]


def _remarks(entry: SummaryEntry, reducer: str) -> list[str]:
    remarks = []
    if kind := kind_of(entry):
        remarks.append(kind)
    if entry.reduce not in ("mean", reducer):
        remarks.append(f"epochs reduced by {entry.reduce}")
    # A corpus figure may be of a part of the rows, or their spread.
    if entry.passed is not None and not (entry.corpus or entry.not_needed):
        remarks.append(f"{entry.passed:,} passed")
    if entry.mean is None:
        remarks += label_counts(entry, one_line)
    elif entry.direction == "minimize":
        remarks.append("lower is better")
    if tokens := entry.evaluator_input_tokens + entry.evaluator_output_tokens:
        remarks.append(f"scoring used {spending(tokens, entry.evaluator_cost)}")
    return remarks


def _listed(parts: list[str], width: int, style: str) -> Iterator[Text]:
    """Parts joined by commas, on lines that break only between them."""
    lines: list[str] = []
    for part in parts:
        if lines and cell_len(f"{lines[-1]}, {part}") <= width:
            lines[-1] += f", {part}"
        else:
            lines.append(f"    {part}")
    return (Text(line, style) for line in lines)


def _error(error: CommonError, width: int) -> Iterator[Text]:
    place = cell_label(error.task, error.model, error.variant)
    if error.evaluator:
        place = f"evaluator {error.evaluator} on {place}"
    yield Text(_wrapped(one_line(f"{error.count:,} x {error.error_type} in {place}"), width, 2))
    example = f"case {one_line(error.case_id)}: {one_line(error.message, _LONGEST_MESSAGE)}"
    yield Text(_wrapped(example, width, 4), "dim")


def _warnings(warnings: list[RunWarning], width: int) -> Iterator[Text]:
    yield Text("Warnings", "bold yellow")
    for each in warnings[:MOST_WARNINGS]:
        yield Text(_wrapped(one_line(f"{each.place}: {each.message}"), width, 2), "yellow")
        yield Text(_wrapped(one_line(each.evidence), width, 4), "dim")
        yield Text(_wrapped(one_line(each.cure), width, 4))
    if more := warnings[MOST_WARNINGS:]:
        yield Text(f"  And {len(more):,} more, which --format json lists.")
    yield Text()


def _wrapped(text: str, width: int, indent: int) -> str:
    lines = textwrap.wrap(text, max(width - indent, 1), break_long_words=False, break_on_hyphens=False)
    return textwrap.indent("\n".join(lines), " " * indent)

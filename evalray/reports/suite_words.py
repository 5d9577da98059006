"""The suite table as a grid of words, and what goes under it, for any format to lay out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from evalray.core.plan import cell_label
from evalray.core.values import grouped
from evalray.reports.figures import figure, interval, shortfalls
from evalray.reports.report import Report
from evalray.reports.text import counted, one_line, spending
from evalray.results.suite import Suite, SuiteColumn, SuiteFigure, named

MOST_SHORTFALLS = 10
PARTIAL = "*"


@dataclass(frozen=True)
class Grid:
    """The first `heads` rows and the first `stubs` columns hold names, and the rest figures."""

    rows: list[list[str]]
    heads: int
    stubs: int


def is_short(report: Report) -> bool:
    """Whether the suite table stands in for the figures of every cell."""
    view = report.view
    return has_table(report) and not (view.full or view.by or view.metrics or report.attacks)


def has_table(report: Report) -> bool:
    columns = report.suite.columns
    return len({task for each in columns for task in each.tasks}) > 1 and any(c.evaluator for c in columns)


def grid(suite: Suite) -> Grid:
    """Tasks run down the page, unless there are more models than tasks."""
    rows = [["task", "evaluator", *(row.label or "score" for row in suite.rows)]]
    for place, column in enumerate(suite.columns):
        rows.append([_task(column), _evaluator(column), *(_figure(row.figures[place]) for row in suite.rows)])
    if suite.covers:
        scope = f"{len(suite.covers):,} of {len({column.task for column in suite.columns}):,}"
        averages = [row.average for row in suite.rows]
        rows.append(["average", scope + _sense(suite.direction), *map(_figure, averages)])
        rows.append(["", "95% interval", *(interval(each) if each else "-" for each in averages)])
    rows = [list(map(one_line, row)) for row in rows]
    if len(suite.rows) > len(suite.columns):
        return Grid([list(row) for row in zip(*rows, strict=True)], heads=2, stubs=1)
    return Grid(rows, heads=1, stubs=2)


def _task(column: SuiteColumn) -> str:
    is_group = column.tasks != [column.task]
    return f"{column.task} ({counted(len(column.tasks), 'task')})" if is_group else column.task


def _evaluator(column: SuiteColumn) -> str:
    reducer = "" if column.reduce == "mean" else f", {column.reduce}"
    return (column.evaluator or "-") + reducer + _sense(column.direction)


def _sense(direction: str | None) -> str:
    return " (lower is better)" if direction == "minimize" else ""


def _figure(found: SuiteFigure | None) -> str:
    if found is None:
        return "-"
    error = "" if found.stderr is None else f" ±{figure(found.stderr)}"
    return PARTIAL * bool(found.missing) + figure(found.mean) + error


def legend(suite: Suite) -> str:
    """Holds none of users' text."""
    figures = [each for row in suite.rows for each in row.figures if each]
    parts = ["± is one standard error."] if any(each.stderr is not None for each in figures) else []
    if suite.covers:
        has_further = len({column.task for column in suite.columns}) < len(suite.columns)
        parts.append(f"The average weights tasks equally{', each by its first reducer' * has_further}.")
    parts += [f"{PARTIAL} leaves out unscored rows."] if any(each.missing for each in figures) else []
    return " ".join(parts)


def caveats(suite: Suite) -> Iterator[str]:
    yield from suite.notes
    for note, rows in grouped(suite.rows, lambda row: row.note).items():
        if note:
            yield f"{named([row.label or 'This run' for row in rows])}: {note}."


def troubles(report: Report) -> list[str]:
    """The shortfalls of every headline, and of any other evaluator that has errors. Errors come first."""
    heads = {(task, each.evaluator) for each in report.suite.columns for task in (each.task, *each.tasks)}
    lines = []
    for entry in sorted(report.summary, key=lambda each: (-each.error_share, -each.pending)):
        is_head = (entry.task, entry.evaluator) in heads
        if (is_head or entry.evaluator_errors) and (
            parts := shortfalls(replace(entry, note=None, not_needed=None))
        ):
            place = cell_label(*entry.key[:3]) + ("" if is_head else f", {entry.evaluator}")
            lines.append(f"{place}: {', '.join(parts)}")
    if more := lines[MOST_SHORTFALLS:]:
        lines[MOST_SHORTFALLS:] = [f"And {len(more):,} more like these."]
    noted = (e for e in (*report.summary, *report.task_groups) if e.note and (e.task, e.evaluator) in heads)
    for note, some in grouped(noted, lambda entry: entry.note).items():
        lines.append(f"{named([entry.task for entry in some])}: {note}")
    return list(map(one_line, lines))


def usage(report: Report) -> str:
    """Of all tasks and evaluators together."""
    cells = {entry.key[:3]: entry for entry in report.summary}.values()
    spent = {
        "The tasks": [(each.input_tokens + each.output_tokens, each.cost) for each in cells],
        "Scoring": [
            (each.evaluator_input_tokens + each.evaluator_output_tokens, each.evaluator_cost)
            for each in report.summary
        ],
    }
    sentences = []
    for who, amounts in spent.items():
        if tokens := sum(count for count, _ in amounts):
            cost = sum(cost or 0 for _, cost in amounts)
            unpriced = cost and any(count and price is None for count, price in amounts)
            sentences.append(f"{who} used {spending(tokens, cost)}{' where priced' if unpriced else ''}.")
    return " ".join(sentences)

"""A run in a Jupyter notebook: its progress, and its table. Both are plain HTML, and need no widgets."""

import sys
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

from rich.text import Text

from evalray.core.plan import cell_label
from evalray.reports.figures import stated_reducer
from evalray.reports.report import Report
from evalray.reports.suite_words import Grid, grid, has_table, is_short
from evalray.reports.terminal.suite import notes_lines
from evalray.reports.terminal.table import closing_lines, entry_notes, entry_row, opening_lines, usage_lines
from evalray.reports.text import inert, one_line
from evalray.store.summary import SummaryEntry

_HEADER = ("task", "evaluator", "mean", "stderr", "95% interval", "", "")
# Or MathJax would take what lies between two dollar signs for a formula.
_AS_TEXT = 'class="tex2jax_ignore mathjax_ignore"'
_WIDTH = 100


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Output:
    """One output of the current cell, which any thread may replace."""

    def __init__(self, text: str, html: str) -> None:
        self._handle: Any = sys.modules["IPython"].display.display(
            _bundle(text, html), raw=True, display_id=True
        )

    def replace(self, text: str, html: str) -> None:
        self._handle.update(_bundle(text, html), raw=True)


def _bundle(text: str, html: str) -> dict[str, str]:
    return {"text/plain": text, "text/html": html}


def progress_html(text: str, done: int, total: int) -> str:
    bar = f'<progress value="{done}" max="{total}"></progress> ' if total else ""
    return f"<div {_AS_TEXT}>{bar}{escape(inert(text))}</div>"


def report_html(report: Report) -> str:
    parts = [_pre(opening_lines(report))]
    if not is_short(report):
        header = "".join(f"<th>{name}</th>" for name in _HEADER)
        parts.append(
            f"<table><thead><tr>{header}</tr></thead><tbody>{''.join(_rows(report))}</tbody></table>"
        )
    if has_table(report):
        parts += [_suite(grid(report.suite)), _pre(notes_lines(report, _WIDTH))]
    return f"<div {_AS_TEXT}>{''.join(parts)}{_pre(closing_lines(report, _WIDTH))}</div>"


def _suite(table: Grid) -> str:
    def lines(rows: list[list[str]], tag: str) -> str:
        return "".join(
            f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in row)}</tr>" for row in rows
        )

    head, body = lines(table.rows[: table.heads], "th"), lines(table.rows[table.heads :], "td")
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"


def _rows(report: Report) -> Iterator[str]:
    cell = None
    for entry in (*report.every_entry, *report.task_groups):
        notes = [", ".join(entry_notes(entry, stated_reducer(report.view)))]
        if cell != (cell := entry.key[:3]):
            notes += [line.plain.strip() for line in usage_lines(entry)]
        texts = (one_line(cell_label(*cell)), *_figures(entry))
        figures = "".join(f"<td>{escape(text)}</td>" for text in texts)
        remarks = "<br>".join(map(escape, filter(None, notes)))
        yield f'<tr>{figures}<td style="text-align: left">{remarks}</td></tr>'


def _figures(entry: SummaryEntry) -> tuple[str, ...]:
    if entry.evaluator:
        return entry_row(entry)
    return "", "", "", "", f"{entry.completed:,} of {entry.total:,} completed"


def _pre(lines: Iterable[Text]) -> str:
    text = "\n".join(line.plain for line in lines).strip("\n")
    return text and f"<pre>{escape(text)}</pre>"

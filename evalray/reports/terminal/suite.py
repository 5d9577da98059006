"""The suite table for a terminal."""

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from evalray.reports import suite_words as words
from evalray.reports.report import Report
from evalray.reports.rows import aligned
from evalray.reports.text import one_line


def suite_lines(report: Report, width: int) -> Iterator[Text]:
    grid = words.grid(report.suite)
    for block in _blocks(grid, width):
        rows = [[*row[: grid.stubs], *row[block]] for row in grid.rows]
        for place, line in enumerate(aligned(rows, range(grid.stubs, len(rows[0])))):
            yield Text(line, "bold" if place < grid.heads else "")
        yield Text()
    yield from notes_lines(report, width)


def notes_lines(report: Report, width: int) -> Iterator[Text]:
    notes = [(words.legend(report.suite), "dim"), *((each, "") for each in words.caveats(report.suite))]
    if words.is_short(report):
        notes += [(each, "yellow") for each in words.troubles(report)]
        notes += [(words.usage(report), "dim"), ("evalray report --full shows every evaluator.", "dim")]
    for note, style in notes:
        lines = textwrap.wrap(
            one_line(note), width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
        yield from (Text(line, style) for line in lines)
    yield Text()


def _blocks(grid: words.Grid, width: int) -> Iterator[slice]:
    """Runs of columns that fit beside the names. Each has at least one."""
    sizes = [max(map(cell_len, column)) + 2 for column in zip(*grid.rows, strict=True)]
    room, start = width + 2 - sum(sizes[: grid.stubs]), grid.stubs
    for end in range(start + 1, len(sizes)):
        if sum(sizes[start : end + 1]) > room:
            yield slice(start, end)
            start = end
    yield slice(start, None)

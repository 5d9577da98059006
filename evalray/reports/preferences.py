"""Preferences as tables and sentences, which the terminal, Markdown and HTML share."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence

from rich.text import Text

from evalray.core.values import grouped
from evalray.reports.files.markdown_text import code, prose, table
from evalray.reports.rows import aligned
from evalray.reports.text import one_line, spending
from evalray.results.preferences import Preferences

Grid = tuple[list[list[str]], int]
"""Rows under a header, and how many of the columns hold names."""


def title(found: Preferences) -> str:
    return f"{found.evaluator} on {', '.join(found.tasks)}"


def grids(found: Preferences) -> list[Grid]:
    matchups = [["Entrant", "Against", "Win rate", "95% interval", "Won", "Tied", "Lost", "Order decided"]]
    for each in found.matchups:
        counts = (f"{count:,}" for count in (each.wins, each.ties, each.losses))
        order = f"{each.order_decided / each.judged:.1%}" if each.judged else "-"
        figures = _figures(each.win_rate, each.ci_low, each.ci_high, ".1%")
        matchups.append([each.entrant, each.opponent, *figures, *counts, order])
    ratings = [["Entrant", "Rating", "95% interval"]]
    ratings += [[r.entrant, *_figures(r.rating, r.ci_low, r.ci_high, ".0f")] for r in found.ratings]
    return [(rows, names) for rows, names in ((matchups, 2), (ratings, 1)) if rows[1:]]


def rating_notes(found: Preferences) -> list[tuple[str, str]]:
    """The entrants that lack a rating or an interval for one reason, and that reason."""
    alike = grouped((each for each in found.ratings if each.note), lambda each: each.note or "")
    return [(", ".join(each.entrant for each in some), note) for note, some in alike.items()]


def legend(found: Preferences) -> str:
    rated = " Ratings are Bradley-Terry: 400 points are odds of 10 to 1." if found.ratings else ""
    used = spending(found.tokens, found.cost)
    return f"A win needs both orders, and a tie counts half.{rated} The judge used {used}."


def reasons_command(found: Preferences) -> str:
    return f"evalray view {shlex.quote(found.path)}"


def _figures(value: float | None, low: float | None, high: float | None, form: str) -> tuple[str, str]:
    return (
        "-" if value is None else f"{value:{form}}",
        "-" if low is None else f"{low:{form}} to {high:{form}}",
    )


def preference_lines(preferences: Sequence[Preferences], width: int) -> Iterator[Text]:
    for found in preferences:
        yield Text(one_line(f"Preferences: {title(found)}"), "bold")
        for rows, names in grids(found):
            safe = [list(map(one_line, row)) for row in rows]
            yield from (Text(f"  {line}") for line in aligned(safe, range(names, len(rows[0]))))
            yield Text()
        notes = [(f"{names}: {note}", "") for names, note in rating_notes(found)]
        notes += [*((f"Warning: {each}", "yellow") for each in found.warnings), (legend(found), "dim")]
        for note, style in notes:
            lines = textwrap.wrap(one_line(note), width - 2, break_long_words=False, break_on_hyphens=False)
            yield from (Text(f"  {line}", style) for line in lines)
        yield Text(f"  Its reasons: {one_line(reasons_command(found))}", "dim")
        yield Text()


def preference_blocks(preferences: Sequence[Preferences]) -> Iterator[str]:
    """Of Markdown."""
    for found in preferences:
        yield f"## Preferences: {code(title(found))}"
        yield from (f"> **Warning:** {prose(each)}" for each in found.warnings)
        for (header, *rows), names in grids(found):
            yield table(header, [[*map(code, row[:names]), *row[names:]] for row in rows], header[names:])
        yield "\n".join(f"- {code(names)}: {note}" for names, note in rating_notes(found))
        yield f"{legend(found)} Its reasons: {code(reasons_command(found))}"

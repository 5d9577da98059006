"""What a run under `--until` decided, in words that every format shares."""

import textwrap
from collections.abc import Iterator

from rich.text import Text

from evalray.core.plan import cell_label
from evalray.reports.files.markdown_text import code, prose, table
from evalray.reports.rows import aligned
from evalray.reports.text import number, one_line
from evalray.results.stopping.account import Account
from evalray.results.suite import named

TITLE = "Early stopping"


def decision(account: Account, finished: bool = True) -> tuple[str, str]:
    """A sentence, and the names that follow it, which are users' text."""
    confidence = f"With {_percent(account)} confidence" if account.is_early else "On all the cases"
    if not account.settled:
        if not finished:
            return f"--until {account.rule} has decided nothing yet.", ""
        if account.tied:
            return "The cases ran out, and no one is best. It is a tie between:", named(account.tied, None)
        return f"The cases ran out before --until {account.rule} was settled.", ""
    if account.rule == "best":
        if margin := account.settings.get("margin"):
            return f"{confidence}, this is the best or within {margin:g} of it:", account.best or ""
        return f"{confidence}, the best is:", account.best or ""
    if account.rule == "width":
        return f"Each {_percent(account)} interval is at most {account.settings['width']:g} wide.", ""
    return f"{confidence}, the whole run {'passes' if account.passed else 'does not pass'} its gates.", ""


def saving(account: Account) -> str:
    saved = f"{min(account.saved, 0.999):.1%}" if account.saved else "nothing"
    return f"It ran {account.outcomes:,} of {account.total:,} outcomes, and saved {saved}."


def summary(account: Account, finished: bool = True) -> str:
    words, names = decision(account, finished)
    return one_line(f"{words}{f' {names}.' if names else ''} {saving(account)}")


def grid(account: Account) -> list[list[str]]:
    """With a header. The first two columns are users' text."""
    if not account.figures:
        rows = [
            [cell_label(e.task, e.model, e.variant), "", _stop(e.stopped_at, e.cases)] for e in account.cells
        ]
        return [["cell", "", "stopped after"], *([one_line(each) for each in row] for row in rows)]
    rows = [
        [
            one_line(cell_label(each.task, each.model, each.variant)),
            one_line(each.evaluator),
            "-" if each.mean is None else number(each.mean),
            f"{number(each.ci_low)} to {number(each.ci_high)}",
            _stop(each.cases, each.total_cases),
        ]
        for each in account.figures
    ]
    return [["cell", "evaluator", "mean", f"{_percent(account)} interval", "stopped after"], *rows]


def legend(account: Account) -> str:
    if not account.saved:
        return ""
    crashes = " A crash counts as the worst score in the decision." * (account.rule == "best")
    return (
        f"Cases were taken in a random order, with seed {account.seed}. A stopped cell's mean is that of the "
        f"cases up to its stop, and its interval holds the mean of all its cases.{crashes} "
        "To finish the run, repeat it without --until."
    )


def stopping_lines(account: Account | None, finished: bool, width: int) -> Iterator[Text]:
    if account is None:
        return
    yield Text(TITLE, "bold")
    yield from _wrapped(summary(account, finished), width, "green" if account.settled else "yellow")
    rows = list(zip(*(column for column in zip(*grid(account), strict=True) if column[0]), strict=True))
    for place, line in enumerate(aligned(rows, range(2, len(rows[0]))) if finished else ()):
        yield Text(f"  {line}", "" if place else "dim")
    yield from _wrapped(legend(account), width, "dim")
    yield Text()


def stopping_blocks(account: Account | None, finished: bool) -> Iterator[str]:
    if account is None:
        return
    (header, *rows), (words, names) = grid(account), decision(account, finished)
    yield f"## {TITLE}"
    yield " ".join(filter(None, (prose(words), names and f"**{code(names)}**.", saving(account))))
    if finished:
        header = [name.capitalize() for name in header]
        yield table(header, [[*map(code, row[:2]), *row[2:]] for row in rows], header[2:])
    yield prose(legend(account))


def _wrapped(text: str, width: int, style: str) -> Iterator[Text]:
    lines = textwrap.wrap(text, max(width - 2, 1), break_long_words=False, break_on_hyphens=False)
    return (Text(f"  {line}", style) for line in lines)


def _percent(account: Account) -> str:
    return f"{100 * account.confidence:g}%"


def _stop(cases: int | None, total: int) -> str:
    return f"all {total:,} cases" if cases in (None, total) else f"{cases:,} of {total:,} cases"

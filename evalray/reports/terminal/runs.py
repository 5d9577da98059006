"""A list of runs, for people to read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import IO

from rich.text import Text

from evalray.core.plan import STEP
from evalray.reports.rows import aligned
from evalray.reports.stopping import summary
from evalray.reports.text import counted, number, one_line, plain_console
from evalray.results.history import StoredRun
from evalray.results.suite import SuiteFigure, SuiteRow

_MOST_ROWS = 6
_MOST_COLUMNS = 3
_COMMIT_SHOWN = 7
_STYLES = {"finished": "", "damaged": "red"}


def print_runs(runs: Sequence[StoredRun], file: IO[str]) -> None:
    console = plain_console(file)
    for run in runs:
        facts = Text("  ".join(_facts(run)), "dim")
        status = Text(run.status, _STYLES.get(run.status, "yellow"))
        console.print(Text("  ").join(filter(None, [Text(one_line(run.name), "bold"), status, facts])))
        for line in [one_line(run.problem)] if run.problem else _scores(run):
            console.print(f"  {line}")
        if account := run.stopping:
            console.print(f"  {summary(account, run.status == 'finished')}")
        console.print()
    console.print(f"{counted(len(runs), 'run')}.", style="dim")


def _facts(run: StoredRun) -> Iterator[str]:
    if (record := run.record) is None:
        return
    yield f"{record.started_at.astimezone():%Y-%m-%d %H:%M}"
    if record.git_commit:
        yield f"commit {one_line(record.git_commit)[:_COMMIT_SHOWN]}{' and changes' * bool(record.git_dirty)}"
    if record.tags:
        yield _tags(record.tags)


def _tags(tags: Mapping[str, object]) -> str:
    return one_line(" ".join(f"{name}={value}" for name, value in tags.items()))


def _scores(run: StoredRun) -> list[str]:
    """A line for each model: the average of its suite, or else its first tasks."""
    tags = run.models
    rows = rows_by_step(run)
    shown = rows[-_MOST_ROWS:]
    lines = [[one_line(row.label), _tags(tags.get(row.model, {})), _figures(run, row)] for row in shown]
    columns = [column for column in zip(*lines, strict=True) if any(column)]
    more = [f"{len(rows) - len(shown):,} more, which evalray report shows"] * (len(rows) > len(shown))
    return more + (aligned(list(zip(*columns, strict=True))) if columns else [])


def rows_by_step(run: StoredRun) -> list[SuiteRow]:
    tags = run.models
    return sorted(run.suite.rows, key=lambda row: _step(tags.get(row.model, {})))


def _step(tags: Mapping[str, object]) -> tuple[bool, float]:
    """Models without a step come last, so that a baseline stays in view beside the latest checkpoints."""
    step = tags.get(STEP)
    return (False, step) if isinstance(step, int | float) else (True, 0)


def _figures(run: StoredRun, row: SuiteRow) -> str:
    suite = run.suite
    if row.average:
        whole = len(suite.covers) == len(suite.columns)
        share = f"{len(suite.covers)}{'' if whole else f' of {len(suite.columns)}'}"
        return f"average of {share} tasks {_figure(row.average)}"
    named = [
        one_line(f"{column.task} {column.evaluator}{f' {column.reduce}' * (column.reduce != 'mean')}")
        + f" {_figure(figure)}"
        for column, figure in zip(suite.columns, row.figures, strict=True)
        if figure
    ]
    if len(named) > _MOST_COLUMNS:
        named[_MOST_COLUMNS:] = [f"and {len(named) - _MOST_COLUMNS:,} more"]
    return "; ".join(named)


def _figure(figure: SuiteFigure) -> str:
    text = "no figure" if figure.mean is None else number(figure.mean)
    if figure.ci_low is not None and figure.ci_high is not None:
        text += f" [{number(figure.ci_low)}, {number(figure.ci_high)}]"
    return text + (f" ({figure.scored:,} of {figure.total:,} scored)" if figure.missing else "")

"""A run's report and gates: on standard output, which carries nothing else, in files, and as an exit code."""

import io
import os
import stat
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

import click

from evalray.cli.exits import GATE, say
from evalray.core.errors import RunUnfinished, UsageError, about
from evalray.datasets.locations import public
from evalray.reports.formats import SUFFIXES, format_of, write_report
from evalray.reports.gates import verdict_sentence
from evalray.reports.report import Report, build_report
from evalray.results.gates import GateReport, Gates, check
from evalray.results.kept import of_models
from evalray.results.statistics import stored_summary
from evalray.results.view import DEFAULT_VIEW, View
from evalray.store.folder import Folder
from evalray.store.outputs import check_writable, write_text
from evalray.store.tables import Tables


@dataclass(frozen=True)
class Outputs:
    """Made before a run, so that a file that cannot be written costs nothing."""

    format: str
    files: Sequence[str]

    def __post_init__(self) -> None:
        for file in self.files:
            with about("--report"):
                if format_of(file) is None:
                    known = ", ".join(SUFFIXES)
                    raise UsageError(f"{public(file)}: its suffix names no format. Use one of: {known}.")
                check_writable(file)

    def publish(
        self,
        path: str,
        gates: Gates,
        view: View | None = None,
        *,
        just_finished: bool = False,
        models: Collection[str] | None = None,
    ) -> tuple[Report, GateReport | None]:
        """The stored summary of a run that has `just_finished` is current, and saves reading every row.

        Gates hold only for `models`, if they are given.
        """
        tables, view = Tables(Folder(path)), view or View()
        report = build_report(tables, view, stored_summary(tables) if just_finished else None)
        try:
            checked = check(of_models(tables, models), gates, view) if gates else None
        except UsageError:
            # Scores are shown, but no file is written: one without its gates would look like a pass.
            if self.format == "table":
                write_report(report, self.format, sys.stdout)
            raise
        write_report(report, self.format, sys.stdout, checked, tables=tables)
        for file in self.files:
            text = io.StringIO()
            write_report(report, str(format_of(file)), text, checked, tables=tables)
            _save(file, text.getvalue())
        return report, checked


def _save(file: str, text: str) -> None:
    if "://" not in file:
        with suppress(OSError):  # The write then says why.
            Path(file).expanduser().parent.mkdir(parents=True, exist_ok=True)
    with about("--report"):
        write_text(file, text)


def fail_on_gates(gates: GateReport | None, format_: str) -> None:
    if gates is not None and not gates.passed:
        if format_ not in ("table", "markdown") or _is_put_aside():
            say(verdict_sentence(gates))
        raise click.exceptions.Exit(GATE)


def _is_put_aside() -> bool:
    """Whether standard output goes to a file of its own. A pipe often leads to the same screen or log."""
    with suppress(OSError, ValueError):  # A stream that is no file.
        out = sys.stdout.fileno()
        return stat.S_ISREG(os.fstat(out).st_mode) and not os.path.sameopenfile(out, sys.stderr.fileno())
    return False


def read_report(path: str, view: View = DEFAULT_VIEW) -> Report:
    return build_report(Tables(Folder(path)), view)


@contextmanager
def working(format_: str, path: str | None) -> Iterator[None]:
    """Sends what users' code prints to standard error. A run that stops early still shows what it has."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except RunUnfinished as error:
        if error.path:
            write_report(read_report(path or error.path), format_, sys.stdout)
        raise

"""A run's report with its gates: on standard output, in the files of --report, and as an exit code."""

import io
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from evalray.analysis.gates import GateReport, Gates, check
from evalray.analysis.view import View
from evalray.cli.exits import GATE, say
from evalray.core.errors import UsageError
from evalray.reports.formats import SUFFIXES, format_of, write_report
from evalray.reports.gates import verdict_sentence
from evalray.reports.report import Report, build_report
from evalray.store.folder import Folder
from evalray.store.tables import Tables


@dataclass(frozen=True)
class Outputs:
    """Made before a run, so that a file that cannot be written costs nothing."""

    format: str
    files: Sequence[str]

    def __post_init__(self) -> None:
        for file in self.files:
            if format_of(file) is None:
                raise UsageError(
                    f"--report {file}: its suffix names no format. Use one of: {', '.join(SUFFIXES)}."
                )
            path = Path(file).expanduser().absolute()
            existing = next(each for each in (path, *path.parents) if os.path.exists(each))
            if "://" in file or existing.is_dir() == (existing == path) or not os.access(existing, os.W_OK):
                raise UsageError(
                    f"--report {file}: this is not a local file that can be written. Choose another."
                )

    def publish(self, path: str, gates: Gates, view: View | None = None) -> tuple[Report, GateReport | None]:
        tables, view = Tables(Folder(path)), view or View()
        report = build_report(tables, view)
        try:
            checked = check(tables, gates, view) if gates else None
        except UsageError:
            # Scores are shown, but no file is written: one without its gates would look like a pass.
            if self.format == "table":
                write_report(report, self.format, sys.stdout)
            raise
        write_report(report, self.format, sys.stdout, checked, tables=tables)
        for file in self.files:
            text = io.StringIO()
            write_report(report, str(format_of(file)), text, checked, tables=tables)
            _save(Path(file).expanduser(), text.getvalue())
        return report, checked


def _save(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"--report {path}: {error.strerror}. Choose another file.") from None


def fail_on_gates(gates: GateReport | None) -> None:
    if gates is not None and not gates.passed:
        if not sys.stdout.isatty():
            say(verdict_sentence(gates))
        raise click.exceptions.Exit(GATE)

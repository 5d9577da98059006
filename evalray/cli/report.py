"""`evalray report`"""

import io
import sys
from typing import Any

import click

from evalray.cli.exits import say
from evalray.cli.flags import report_view_flags
from evalray.core.errors import UsageError


@click.command()
@click.argument("path", metavar="RUN")
@click.option(
    "--format",
    "format_",
    type=click.Choice(["table", "json", "markdown", "html", "junit", "csv"]),
    help="Default: as the suffix of -o says, or table.",
)
@click.option("-o", "file", metavar="FILE", default="-", help="Write to this file or URI.")
@report_view_flags
@click.option("--by", metavar="FIELD", help="Break scores down by this metadata field.")
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="Add median, a percentile such as p90, std, precision, recall or f1. Repeatable.",
)
@click.option("--seed", type=int, default=0, metavar="N", help="Seed of --metric's bootstrap. Default: 0.")
@click.option("--baseline", metavar="NAME", help="The model or variant that HTML compares the others with.")
def report(path: str, format_: str | None, file: str, baseline: str | None, **viewing: Any) -> None:
    """Summarise a stored run, finished or not."""
    from evalray.reports.formats import format_of, write_report
    from evalray.reports.report import build_report
    from evalray.results.view import View
    from evalray.store.folder import Folder
    from evalray.store.outputs import write_text
    from evalray.store.tables import Tables

    format_ = format_ or format_of(file) or "table"
    if baseline is not None and format_ != "html":
        raise UsageError("--baseline applies to --format html. For other formats, use evalray compare.")
    view = View.of(**viewing)
    tables = Tables(Folder(path))
    found = build_report(tables, view)
    # A file is opened only once its text is whole, so that a failure leaves an earlier report as it was.
    text = io.StringIO()
    write_report(found, format_, sys.stdout if file == "-" else text, tables=tables, baseline=baseline)
    if file != "-":
        write_text(file, text.getvalue())
    # A table on standard output has said these itself.
    if file != "-" or format_ != "table":
        if found.status != "finished":
            say("This run is unfinished, so its figures are partial.")
        for name in found.damaged:
            say(f"Damaged, and left out: {name}")

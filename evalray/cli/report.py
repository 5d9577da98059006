"""`evalray report`"""

import io
import sys
from dataclasses import replace
from typing import Any

import click

from evalray.cli.exits import say
from evalray.cli.flags import log_to_flag, report_view_flags
from evalray.core.errors import UsageError


@click.command()
@click.argument("path", metavar="RUN")
@click.argument("more", metavar="[RUN]...", nargs=-1)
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
@log_to_flag
def report(
    path: str,
    more: tuple[str, ...],
    format_: str | None,
    file: str,
    baseline: str | None,
    log_to: tuple[str, ...] | None,
    **viewing: Any,
) -> None:
    """Summarise a stored run, finished or not. Several runs, or a glob, give one report."""
    from evalray.cli.several import opened, say_caveats
    from evalray.reports.formats import format_of, write_report
    from evalray.reports.report import build_report
    from evalray.reports.several import write_reports
    from evalray.reports.trackers.sending import checked_trackers, log_or_raise
    from evalray.results.view import DEFAULT_VIEW, View
    from evalray.store.outputs import write_text

    format_ = format_ or format_of(file) or "table"
    if baseline is not None and format_ != "html":
        raise UsageError("--baseline applies to --format html. For other formats, use evalray compare.")
    view, trackers = View.of(**viewing), checked_trackers(log_to or ())
    if trackers and replace(view, full=False) != DEFAULT_VIEW:
        raise UsageError(
            "--log-to sends the run's own figures, so that its curves stay the same from day to day. "
            "Give it without --reduce, --cluster-by, --headline, --by, --metric and --seed."
        )
    with opened([path, *more]) as runs:
        # A file is opened only once its text is whole, so that a failure leaves an earlier report as it was.
        text = io.StringIO()
        sink = sys.stdout if file == "-" else text
        if not runs.is_list or (format_ == "html" and len(runs.tables) == 1):
            write_report(build_report(runs.first, view), format_, sink, tables=runs.first, baseline=baseline)
        elif format_ == "html":
            raise UsageError("An HTML report holds one run. To browse several, use evalray view.")
        else:
            write_reports(runs, view, format_, sink)
        if file != "-":
            write_text(file, text.getvalue())
        # A table on standard output has said these itself.
        if file != "-" or format_ != "table":
            say_caveats(runs, "its figures")
        log_or_raise([tables.folder.location for tables in runs.tables.values()], trackers, say)

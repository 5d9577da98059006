"""`evalray report`"""

import sys

import click

from evalray.cli.exits import say
from evalray.cli.flags import format_flag
from evalray.core.errors import UsageError


@click.command()
@click.argument("path", metavar="RUN")
@format_flag
@click.option("-o", "file", metavar="FILE", default="-", help="Write here, not to standard output.")
@click.help_option("-h", "--help")
def report(path: str, format_: str, file: str) -> None:
    """Summarise a stored run, finished or not."""
    from evalray.cli.output import read_report, write_report

    found = read_report(path)
    if file == "-":
        write_report(found, format_, sys.stdout)
    else:
        try:
            with open(file, "w", encoding="utf-8") as opened:
                write_report(found, format_, opened)
        except OSError as error:
            raise UsageError(f"{file}: {error.strerror}. Choose another file with -o.") from None
    # A table on standard output has said these itself.
    if file != "-" or format_ != "table":
        if found.status != "finished":
            say("This run is unfinished, so its figures are partial.")
        for name in found.damaged:
            say(f"Damaged, and left out: {name}")

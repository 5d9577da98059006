"""`evalray runs`"""

import sys

import click

from evalray.cli.flags import format_flag


@click.command()
@click.argument("location", metavar="[FOLDER]", default="runs")
@format_flag("json")
def runs(location: str, format_: str) -> None:
    """List the runs in a folder, with their models, tags and headline scores.

    FOLDER is searched at any depth, and may be a URI or a glob. Default: runs.
    """
    from evalray.reports.files.json_format import dumps
    from evalray.reports.terminal.runs import print_runs
    from evalray.results.history import list_runs

    found = list_runs(location)
    if format_ == "json":
        sys.stdout.write(dumps({"runs": [run.to_dict() for run in found]}))
    else:
        print_runs(found, sys.stdout)

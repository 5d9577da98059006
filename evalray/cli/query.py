"""`evalray query`"""

import sys
from contextlib import ExitStack

import click

from evalray.cli.flags import format_flag
from evalray.core.errors import UsageError


@click.command()
@click.argument("path", metavar="RUN")
@click.argument("more", metavar="[RUN]...", nargs=-1)
@click.argument("sql")
@format_flag("csv", "json")
def query(path: str, more: tuple[str, ...], sql: str, format_: str) -> None:
    """Ask stored runs a question in SQL.

    The dialect is DuckDB's. The tables are outcomes, scores, spans, results, which joins each outcome
    to its scores, and summary, which has the report's figures. Give - as SQL to read it from standard input.

    With several runs or a glob, each table holds the rows of all, and has the column run.
    """
    from evalray.cli.several import opened, say_caveats
    from evalray.reports.rows import WRITERS
    from evalray.results.query import asks_for_run
    from evalray.results.query import query as answer

    with opened([path, *more]) as runs, ExitStack() as stack:
        sql = sys.stdin.read() if sql == "-" else sql
        try:
            rows = stack.enter_context(answer(runs.tables if runs.is_list else runs.first, sql))
        except UsageError as error:
            # A shell's glob that matches one run looks like that run's name, and its query must still work.
            if runs.is_list or not asks_for_run(error):
                raise
            rows = stack.enter_context(answer(runs.tables, sql))
        WRITERS[format_](rows, sys.stdout)
        say_caveats(runs, "these rows")

"""`evalray query`"""

import sys

import click

from evalray.cli.exits import say
from evalray.cli.flags import format_flag


@click.command()
@click.argument("path", metavar="RUN")
@click.argument("sql")
@format_flag("csv", "json")
def query(path: str, sql: str, format_: str) -> None:
    """Ask a stored run a question in SQL.

    The dialect is DuckDB's. The tables are outcomes, scores, spans, results, which joins each outcome
    to its scores, and summary, which has the report's figures. Give - as SQL to read it from standard input.
    """
    from evalray.reports.rows import WRITERS
    from evalray.results.query import query as answer
    from evalray.store.folder import Folder
    from evalray.store.tables import Tables

    tables = Tables(Folder(path))
    with answer(tables, sys.stdin.read() if sql == "-" else sql) as rows:
        WRITERS[format_](rows, sys.stdout)
    if tables.record.status != "finished":
        say("This run is unfinished, so these rows are partial.")
    for name in tables.damaged:
        say(f"Damaged, and left out: {name}")

"""DuckDB as evalray uses it: quiet, offline, and spilling to disk past a memory limit."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Connection: TypeAlias = "DuckDBPyConnection"
_MEGABYTES_A_THREAD = 200
_WORKING_THREADS = 4


def connect(memory_limit: str | None = None) -> "DuckDBPyConnection":
    import duckdb  # A first launch needs none of it, and the import takes a while.

    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            # DuckDB makes this folder only if it spills, and removes it afterwards.
            "temp_directory": os.path.join(tempfile.gettempdir(), f"evalray-{uuid.uuid4().hex}"),
            **({"memory_limit": memory_limit} if memory_limit else {}),
        }
    )
    # In a notebook without ipywidgets the bar is off already, and DuckDB refuses to set it either way.
    with suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")
    return connection


def connect_working(memory_limit: str) -> "DuckDBPyConnection":
    """For tables that are filled and queried in memory, and keep no order."""
    connection = connect(memory_limit)
    # Each of DuckDB's threads needs its own share of the memory limit.
    connection.execute(f"SET threads = {min(_WORKING_THREADS, os.cpu_count() or 1)}")
    connection.execute("SET preserve_insertion_order = false")
    # A checkpoint compresses the tables, even in memory, which takes ten times as long as filling them.
    connection.execute("SET checkpoint_threshold = '1TB'")
    return connection


def spill_early(connection: "DuckDBPyConnection") -> "DuckDBPyConnection":
    """For queries that only group, join and sort, all of which DuckDB can do on disk."""
    [(threads,)] = connection.execute("SELECT current_setting('threads')").fetchall()
    connection.execute(f"SET memory_limit = '{max(threads, 2) * _MEGABYTES_A_THREAD}MB'")
    return connection


@contextmanager
def interrupts_restored() -> Iterator[None]:
    """DuckDB raises an error of its own in place of a KeyboardInterrupt that comes during a query."""
    try:
        yield
    except RuntimeError as error:
        if str(error) != "Query interrupted":
            raise
        raise KeyboardInterrupt from None

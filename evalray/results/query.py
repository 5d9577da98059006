"""A user's SQL over the tables of a run, or of several."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from evalray.core.errors import UsageError
from evalray.results.statistics import whole_summary
from evalray.store import database
from evalray.store.schema import KEY, OUTCOMES, SCORES
from evalray.store.summary import entries_table
from evalray.store.tables import Tables

_BATCH_ROWS = 2048
# A PIVOT is a MULTI.
_ANSWERING = (duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN, duckdb.StatementType.MULTI)
_HINT = "The tables are outcomes, scores, spans, results and summary. DESCRIBE results lists its columns."

_SCORE_COLUMNS = ", ".join(
    f's."{name}" AS "{"score_" if name in OUTCOMES.names else ""}{name}"'
    for name in SCORES.names
    if name not in (*KEY, "outcome_id")
)
_RESULTS = f"""
CREATE TEMP VIEW results AS
SELECT o.*, {_SCORE_COLUMNS} FROM outcomes o LEFT JOIN scores s ON o.outcome_id = s.outcome_id
"""
_LACKS_RUN = re.compile(r"Binder Error: .*\brun\b", re.IGNORECASE)


@contextmanager
def query(runs: Tables | Mapping[str, Tables], sql: str) -> Iterator[pa.RecordBatchReader]:
    """The rows of the last statement, made as they are read. Runs that have names get a column `run`."""
    with database.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        if isinstance(runs, Tables):
            for name, source in _sources(runs, sql).items():
                connection.register(name, source)
            connection.execute(_RESULTS)
        else:
            _register_together(connection, runs, sql)
            # A run that was copied shares its outcomes' ids with the original.
            connection.execute(f"{_RESULTS} AND o.run = s.run")
        with _explained():
            statements = connection.extract_statements(sql)
            if not statements or statements[-1].type not in _ANSWERING:
                raise UsageError(
                    f"The query must end in a statement that gives rows, such as SELECT. {_HINT}"
                )
            # `execute` would hold every row before giving the first.
            reader = connection.sql(sql).to_arrow_reader(_BATCH_ROWS)
        schema = pa.schema(map(pa.Field.with_name, reader.schema, _distinct(reader.schema.names)))
        yield pa.RecordBatchReader.from_batches(schema, _batches(reader, schema))


def asks_for_run(error: UsageError) -> bool:
    """Whether a query over one run failed for want of the column `run`."""
    return bool(_LACKS_RUN.search(str(error)))


def _sources(tables: Tables, sql: str) -> dict[str, Any]:
    sources = tables.sources()
    if "summary" in sql.lower():  # It takes a pass over the rows, which other queries need not wait for.
        sources["summary"] = entries_table(whole_summary(tables))
    return sources


def _register_together(connection: database.Connection, runs: Mapping[str, Tables], sql: str) -> None:
    selects: dict[str, list[str]] = {}
    for place, (run, tables) in enumerate(runs.items()):
        for name, source in _sources(tables, sql).items():
            connection.register(f"_{name}_{place}", source)
            label = duckdb.ConstantExpression(run)
            selects.setdefault(name, []).append(f"SELECT {label} AS run, * FROM _{name}_{place}")
    for name, parts in selects.items():
        connection.execute(f"CREATE TEMP VIEW {name} AS {_union(parts)}")


def _union(selects: list[str]) -> str:
    """In halves, since DuckDB limits how deep an expression may be."""
    half = len(selects) // 2
    return f"({_union(selects[:half])}) UNION ALL ({_union(selects[half:])})" if half else selects[0]


def _batches(reader: pa.RecordBatchReader, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    with _explained():
        for batch in reader:
            yield batch.rename_columns(schema.names)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    # An error that DuckDB meets in mid-stream arrives through Arrow.
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        unknown_name = isinstance(error, duckdb.CatalogException | duckdb.BinderException)
        raise UsageError(f"The query failed. {error}" + (f"\n{_HINT}" if unknown_name else "")) from None


def _distinct(names: list[str]) -> list[str]:
    """SQL lets columns share a name, and a JSON object would keep only one of them."""
    chosen: list[str] = []
    for name in names:
        free, count = name, 1
        while free in chosen or (free != name and free in names):
            count += 1
            free = f"{name}_{count}"
        chosen.append(free)
    return chosen

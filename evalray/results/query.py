"""A user's SQL over the tables of a run."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from evalray.core.errors import UsageError
from evalray.results.statistics import whole_summary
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


@contextmanager
def query(tables: Tables, sql: str) -> Iterator[pa.RecordBatchReader]:
    """The rows of the last statement, made as they are read."""
    with tables.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        connection.execute(_RESULTS)
        if "summary" in sql.lower():  # It takes a pass over the rows, which other queries need not wait for.
            connection.register("summary", entries_table(whole_summary(tables)))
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

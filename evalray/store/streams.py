"""Arrow batches as DuckDB tables that can be read many times, with nothing read ahead."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import pyarrow as pa

from evalray.core.errors import StoreError
from evalray.store import database

# DuckDB takes a stream for one row, and would build a join's hash table of all of it.
STREAMS_ARE_LARGE = "SET disabled_optimizers = 'join_order, build_side_probe_side'"


class Stream:
    """DuckDB asks for a new stream at each scan, so a view over this can be read many times."""

    def __init__(self, schema: pa.Schema, read: Callable[[], Iterator[pa.RecordBatch]]) -> None:
        self._schema = schema
        self._read = read
        self.error: StoreError | None = None

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self._schema, self._batches())
        return reader.__arrow_c_stream__(requested_schema)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._read()
        except StoreError as error:
            self.error = error
            raise


@contextmanager
def streaming(
    streams: Mapping[str, Stream], db: "database.Connection | None" = None
) -> Iterator[database.Connection]:
    with db.cursor() if db else database.connect() as connection, registered(connection, streams):
        yield connection


@contextmanager
def registered(db: database.Connection, streams: Mapping[str, Stream]) -> Iterator[None]:
    for name, stream in streams.items():
        db.register(name, stream)
    try:
        yield
    finally:
        # DuckDB passes on only the text of what a stream raises.
        for stream in streams.values():
            if stream.error:
                raise stream.error from None

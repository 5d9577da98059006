"""How rows go into and out of Parquet files: in small row groups, with a checksum on every page."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

Offsets = NDArray[np.integer[Any]]

# A row group is what a reader or a writer holds in memory at once.
GROUP_BYTES = 8 << 20
GROUP_ROWS = 32_768

# Dictionaries and ranges of these take a third of the time of a write, and only make the file larger.
_SCATTERED = {"outcome_id", "case_fingerprint", "input", "expected", "output"}
_DISTINCT = {*_SCATTERED, "case_id", "position", "started_at", "duration"}


class GroupWriter:
    """Gathers tables of any size into row groups of a bounded one."""

    def __init__(self, sink: Any, schema: pa.Schema) -> None:
        self._writer = pq.ParquetWriter(
            sink,
            schema,
            compression="zstd",
            use_dictionary=[name for name in schema.names if name not in _DISTINCT],
            write_statistics=[name for name in schema.names if name not in _SCATTERED],
            write_page_checksum=True,
        )
        self._held: list[pa.Table] = []
        self._rows = 0
        self._bytes = 0

    def write(self, table: pa.Table) -> None:
        size = table.nbytes
        if len(table) > 1 and (size > GROUP_BYTES or len(table) > GROUP_ROWS):
            self.write(table.slice(0, len(table) // 2))
            self.write(table.slice(len(table) // 2))
            return
        if self._bytes + size > GROUP_BYTES or self._rows + len(table) > GROUP_ROWS:
            self.flush()
        self._held.append(table)
        self._rows += len(table)
        self._bytes += size

    def flush(self) -> None:
        if self._rows:
            self._writer.write_table(pa.concat_tables(self._held))
        self._held, self._rows, self._bytes = [], 0, 0

    def close(self) -> None:
        self._writer.close()


def read_groups(
    source: Any,
    rows: Offsets | None = None,
    columns: Sequence[str] | None = None,
    schema: pa.Schema | None = None,
    remote: bool = False,
) -> Iterator[pa.Table]:
    """One table for each row group that holds any of `rows`, which ascend. At least one is given."""
    # Without `pre_buffer`, each column of each row group is a request.
    file = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=remote)
    if schema is not None and not file.schema_arrow.equals(schema):
        raise pa.ArrowInvalid("its columns are not those of its table")
    end, given = 0, False
    for group in range(file.num_row_groups):
        start, end = end, end + file.metadata.row_group(group).num_rows
        wanted = None if rows is None else rows[np.searchsorted(rows, start) : np.searchsorted(rows, end)]
        if wanted is not None and not len(wanted):
            continue
        table = file.read_row_group(group, columns, use_threads=False)
        if len(table) != end - start:
            raise pa.ArrowInvalid("rows are missing from it")
        yield table if wanted is None or len(wanted) == len(table) else table.take(wanted - start)
        given = True
    if rows is not None and len(rows) and (rows[0] < 0 or rows[-1] >= end):
        raise IndexError(f"rows {rows[0]} to {rows[-1]} were asked of a file of {end}")
    if not given:
        empty = pa.Table.from_batches([], file.schema_arrow)
        yield empty if columns is None else empty.select(columns)

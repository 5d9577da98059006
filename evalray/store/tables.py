"""Reads the current rows of a run, finished or not. Nothing here changes the folder."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evalray.core.errors import UsageError
from evalray.store import database, named
from evalray.store.folder import DamagedFile, FileGone, Folder
from evalray.store.index import Index, RowsMoved
from evalray.store.layout import TableFile, files_in
from evalray.store.moved import scan_moved
from evalray.store.parallel import for_each, overlapped
from evalray.store.record import RunRecord, read_record
from evalray.store.schema import NAMED, SCHEMAS
from evalray.store.selection import Selection, fetched
from evalray.store.streams import STREAMS_ARE_LARGE, Stream, streaming

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SPREAD_ROWS = 8192
# The viewer holds a refreshed index for as long as a run is open. Each thread needs its share of the memory.
_REFRESHED_LIMITS = "SET memory_limit = '280MB'; SET threads = 2"


class Tables:
    """The rows as they stood when first read, each key once, in no particular order.

    An evaluator with several figures appears as one evaluator for each, in `record` and in `scores`.
    """

    stored: RunRecord
    """The record as run.json has it."""
    _reported: RunRecord | None
    _spread: pa.NativeFile | None

    def __init__(self, folder: Folder, record: RunRecord | None = None) -> None:
        self.folder = folder
        self._open(record or read_record(folder))
        self._index: Index | None = None
        self._current: dict[str, list[Selection]] = {}
        self._damaged: list[str] = []
        self._has_passed_index = False
        self._follows_launches = True
        self._keys: dict[tuple[TableFile, str], pa.ChunkedArray] = {}

    def refreshed(self) -> "Tables":
        """The rows as they stand now. Of a running run, only the files that are new are read.

        Neither set of tables changes afterwards. Rows that one can no longer find raise `RowsMoved`.
        """
        later = Tables(self.folder)
        # An index is passed on once, since a refresh that failed may have left it without some rows.
        index, self._has_passed_index = None if self._has_passed_index else self._index, True
        if index is None and later.stored.status != "finished":
            index = Index(self.folder)
            index.db.execute(_REFRESHED_LIMITS)
        later._resolve(index)
        self._follows_launches = later._follows_launches = False
        return later

    @property
    def record(self) -> RunRecord:
        if self._reported is None:
            self._resolve()
            cells = [cell.reported() for cell in self.stored.cells]
            self._reported = self.stored.model_copy(update={"cells": cells})
        return self._reported

    def find_keys(self) -> None:
        """Brings the `keys` in `stored` up to date with the rows."""
        if self._index is None:
            is_named = named.any_named(self._scan_stored("scores", ["status"]))
        else:
            query = "SELECT 1 FROM current_scores WHERE status = ? LIMIT 1"
            is_named = bool(self._index.db.execute(query, [NAMED]).fetchall())
        with self._stored_scores(named.KEY_COLUMNS) if is_named else nullcontext() as db:
            self.stored, self._reported = named.with_keys(self.stored, db), None

    @property
    def damaged(self) -> list[str]:
        """The files of an unfinished run that are left out. In a finished run, damage is an error."""
        self._prepare()
        return list(self._damaged)

    def batches(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        chosen = _schema(name, columns).names
        self._prepare()
        if name == "scores" and (file := self._spread_file()):
            return _read_spread(file, chosen)
        return _batches_of(self._scan_stored(name, chosen))

    def rows(self, name: str, columns: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
        return (row for batch in self.batches(name, columns) for row in batch.to_pylist())

    def read(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        return pa.Table.from_batches(self.batches(name, columns), _schema(name, columns))

    def find(
        self, name: str, column: str, values: Sequence[str], columns: Sequence[str] | None = None
    ) -> Iterator[dict[str, Any]]:
        return (row for batch in self.matching(name, column, values, columns) for row in batch.to_pylist())

    def matching(
        self, name: str, column: str, values: Sequence[str], columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """The rows with one of `values` in `column`. Of the other columns, little else is read.

        Tables from `refreshed` keep that column in memory, since they are opened to be asked many times.
        """
        import pyarrow.compute as pc

        self._prepare()
        wanted, chosen = pa.array(values, pa.string()), _schema(name, columns).names
        read, threads = list(dict.fromkeys([*chosen, column])), self.folder.scanners

        def hits(file: TableFile, scan: Iterator[pa.Table]) -> Any:
            if (keys := self._keys.get((file, column))) is None:
                keys = pa.chunked_array([pa.concat_tables(scan)[column].combine_chunks()])
                if not self._follows_launches:
                    self._keys[file, column] = keys
            return np.flatnonzero(pc.is_in(keys, wanted).to_numpy())

        def narrowed(selection: Selection) -> Selection:
            with suppress(FileGone):  # Its rows will be searched for whole.
                return selection.part(hits(selection.file, selection.scan(self.folder, [column])))
            return selection

        def published(file: TableFile) -> Iterator[pa.Table]:
            rows = hits(file, self._scan_published(file, [column]))
            return self._scan_published(file, read, rows) if len(rows) else iter(())

        if name == "scores" and self._spread_file():
            found = self.batches(name, read)
        elif self._index is None:
            found = _batches_of(chain.from_iterable(overlapped(published, self._published[name], threads)))
        else:
            parts = overlapped(narrowed, fetched(self.folder, self._current[name]), threads)
            found = _batches_of(self._scan_selected(name, read, (each for each in parts if len(each.rows))))
        for batch in found if values else ():
            yield batch.filter(pc.is_in(batch[column], wanted)).select(chosen)

    def connect(self) -> "DuckDBPyConnection":
        """A new DuckDB connection with the views `outcomes`, `scores` and `spans`."""
        sources, connection = self.sources(), database.connect()
        for name, source in sources.items():
            connection.register(name, source)
        return connection

    def sources(self) -> dict[str, Any]:
        """Each table as something that DuckDB can register."""
        self._prepare()
        sources = {}
        for name in SCHEMAS:
            if name == "scores" and (file := self._spread_file()):
                sources[name] = _spread_dataset(file)
            else:
                sources[name] = self._dataset(name) if self._index is None else self._stream_of(name)
        return sources

    def stream(
        self, columns: Mapping[str, Sequence[str]], db: "DuckDBPyConnection | None" = None
    ) -> AbstractContextManager["DuckDBPyConnection"]:
        """As `connect`, with only these tables and columns. Nothing is read ahead, so memory stays flat.

        The views are made in a new database, or in a new cursor of `db`.
        """
        self._prepare()
        if "scores" in columns:
            self._spread_file()
        return streaming({name: self._stream_of(name, chosen) for name, chosen in columns.items()}, db)

    def stream_matching(
        self, name: str, column: str, values: Sequence[str], columns: Sequence[str]
    ) -> Stream:
        return Stream(_schema(name, columns), lambda: self.matching(name, column, values, columns))

    def _stream_of(self, name: str, columns: Sequence[str] | None = None) -> Stream:
        return Stream(_schema(name, columns), lambda: self.batches(name, columns))

    def _stored_scores(
        self, columns: Sequence[str] | None = None
    ) -> AbstractContextManager["DuckDBPyConnection"]:
        schema = _schema("scores", columns)
        return streaming(
            {"scores": Stream(schema, lambda: _batches_of(self._scan_stored("scores", schema.names)))}
        )

    def _spread_file(self) -> pa.NativeFile | None:
        """A local copy of the scores with a row for each figure, made once, if they are stored otherwise."""
        if self._spread is None and any(e.source for cell in self.record.cells for e in cell.evaluators):
            # The open file outlives its folder, and goes when its last reader does.
            with tempfile.TemporaryDirectory(prefix="evalray-") as scratch, self._stored_scores() as db:
                db.execute(STREAMS_ARE_LARGE)
                named.write_spread(db, self.stored, f"{scratch}/scores.parquet")
                self._spread = pa.OSFile(f"{scratch}/scores.parquet")
        return self._spread

    def _open(self, record: RunRecord) -> None:
        self.stored = record
        self._reported = None
        self._spread = None
        self._published = self._list_published()

    def _list_published(self) -> dict[str, list[TableFile]]:
        finished = self.stored.status == "finished"
        return {name: files_in(self.folder, name) for name in SCHEMAS} if finished else {}

    def _prepare(self) -> None:
        if self._published != self._list_published():
            # A later launch has replaced the files that this record spoke of.
            if not self._follows_launches:
                raise RowsMoved.of(self.folder)
            self._open(read_record(self.folder))
        self._resolve()

    def _resolve(self, index: Index | None = None) -> None:
        if self.stored.status != "finished" and self._index is None:
            index = index or Index(self.folder)
            self._damaged = sorted(index.refresh())
            index.resolve(self.stored)
            self._current = {name: index.current(name) for name in SCHEMAS}
            self._index = index
            self.find_keys()

    def _scan_stored(self, name: str, columns: list[str]) -> Iterator[pa.Table]:
        if self._index is None:
            for file in self._published[name]:
                yield from self._scan_published(file, columns)
        else:
            yield from self._scan_selected(name, columns, fetched(self.folder, self._current[name]))

    def _scan_selected(
        self, name: str, columns: list[str], chosen: Iterable[Selection]
    ) -> Iterator[pa.Table]:
        assert self._index is not None
        lost = []
        for selection in chosen:
            done = 0
            try:
                for table in selection.scan(self.folder, columns):
                    yield table
                    done += len(table)
            except FileGone:
                lost.append(selection.part(np.arange(done, len(selection.rows))))
        if lost:
            known = set(self._index.row_counts.copy())
            yield from scan_moved(self.folder, name, columns, self._index.identities(lost), known)

    def _scan_published(self, file: TableFile, columns: list[str], rows: Any = None) -> Iterator[pa.Table]:
        try:
            yield from self.folder.scan(file.path, rows, columns)
        except DamagedFile as error:
            raise DamagedFile(f"{error} Run the command that made this run again to redo its work.") from None

    def _dataset(self, name: str) -> Any:
        """Unlike a stream, a dataset lets DuckDB read only the columns that a query names."""
        import pyarrow.dataset as ds

        def check_footer(file: TableFile) -> None:
            # Reading no rows does that, so a damaged file is named here. Arrow fills newer columns with null.
            list(self._scan_published(file, [], np.empty(0, np.int64)))

        for_each(check_footer, self._published[name], self.folder.threads)
        checked = ds.ParquetFragmentScanOptions(
            page_checksum_verification=True, pre_buffer=self.folder.is_object_store
        )
        return ds.FileSystemDataset.from_paths(
            [self.folder.resolve(file.path) for file in self._published[name]],
            schema=SCHEMAS[name],
            format=ds.ParquetFileFormat(default_fragment_scan_options=checked),
            filesystem=self.folder.filesystem,
        )


def _batches_of(tables: Iterator[pa.Table]) -> Iterator[pa.RecordBatch]:
    return (batch for table in tables for batch in table.to_batches() if len(batch))


def _read_spread(file: pa.NativeFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
    return (each.select(columns) for each in pq.ParquetFile(file).iter_batches(_SPREAD_ROWS, columns=columns))


def _spread_dataset(file: pa.NativeFile) -> Any:
    import pyarrow.dataset as ds

    parquet = ds.ParquetFileFormat()
    return ds.FileSystemDataset([parquet.make_fragment(file)], SCHEMAS["scores"], parquet)


def _schema(name: str, columns: Sequence[str] | None) -> pa.Schema:
    if name not in SCHEMAS:
        raise UsageError(f'A run has no table "{name}". Choose from: {", ".join(SCHEMAS)}.')
    schema = SCHEMAS[name]
    for column in columns or ():
        if column not in schema.names:
            raise UsageError(f'{name} has no column "{column}". Choose from: {", ".join(schema.names)}.')
    return schema if columns is None else pa.schema([schema.field(column) for column in columns])

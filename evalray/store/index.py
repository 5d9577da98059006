"""Which stored rows are current.

That depends on the plan and on the rows, never on the files that hold them. So rows can be copied
between files, and a copy interrupted anywhere, without changing what the run says.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from evalray.core.errors import StoreError
from evalray.store import cases, database
from evalray.store.folder import DamagedFile, FileGone, Folder
from evalray.store.layout import IDENTITY, FileKind, TableFile, table_files
from evalray.store.parallel import ahead
from evalray.store.record import RunRecord
from evalray.store.reruns import RERUNS, read_reruns
from evalray.store.schema import KEY, SCHEMAS, SPENDING
from evalray.store.selection import Selection, read_if_small

_MEMORY_LIMIT = "1GB"
# DuckDB is slow to insert less than one of its row groups, which have 122,880 rows.
_INSERT_ROWS = 131_072
_KEPT_BYTES = 256 << 20

_FACTS = ("cell_fingerprint", "case_fingerprint", "position", "status", "error_type", "launch")
_COLUMNS = {
    "outcomes": (*IDENTITY["outcomes"], *KEY, *_FACTS, *SPENDING),
    "scores": (*IDENTITY["scores"], "error_type", "passed", *SPENDING),
    "spans": IDENTITY["spans"],
}

_PLAN_TABLES = """
CREATE TABLE cases (dataset TEXT, chunk INT, chunk_row INT, case_id TEXT, case_fingerprint TEXT,
                    position BIGINT);
CREATE TABLE cells (cell INT, task TEXT, model TEXT, variant TEXT, fingerprint TEXT, epochs INT,
                    dataset TEXT, floor INT, earlier TEXT[]);
CREATE TABLE evaluators (cell INT, slot INT, name TEXT, fingerprint TEXT, floor INT);
CREATE VIEW planned_outcomes AS
    SELECT o.*, c.cell, k.chunk, k.chunk_row, k.position AS planned_position,
           c.fingerprint, o.cell_fingerprint <> c.fingerprint AS is_earlier,
           CASE WHEN is_earlier THEN list_position(c.earlier, o.cell_fingerprint) END AS version,
           (NOT is_earlier OR coalesce(version, 0) > 0) AND o.case_fingerprint = k.case_fingerprint
               AND o.launch >= c.floor AS matches
    FROM outcomes o
    JOIN cells c USING (task, model, variant)
    JOIN cases k ON k.dataset = c.dataset AND k.case_id = o.case_id
    WHERE o.epoch < c.epochs;
"""


def _keep_first(table: str, key: str, order: str) -> str:
    """Few keys have several rows, and sorting only those takes a fraction of the time and memory."""
    repeated = f"SELECT {key} FROM {table} GROUP BY ALL HAVING count(*) > 1"
    return f"""DELETE FROM {table} WHERE rowid IN (
        SELECT rowid FROM {table} SEMI JOIN ({repeated}) USING ({key})
        QUALIFY 1 < row_number() OVER (PARTITION BY {key} ORDER BY {order}))"""


# `place` and `file` come last in each order, so they only choose among copies of one row.
_BEST_OUTCOME = "version DESC NULLS FIRST, status <> 'ok', launch DESC, outcome_id, place, file DESC"
_BEST_SCORE = "status = 'error', launch DESC, status, place, file DESC"
_CURRENT = f"""
CREATE OR REPLACE TABLE current_outcomes AS
    SELECT file, file_row, outcome_id, cell, epoch, chunk, chunk_row, case_id, status, error_type, launch,
           planned_position AS position, position IS DISTINCT FROM planned_position AS moved, is_earlier,
           version, place
    FROM (SELECT * FROM planned_outcomes WHERE matches) o
    ANTI JOIN reruns r ON r.task = o.task AND r.model = o.model AND r.variant = o.variant
        AND r.case_id = o.case_id AND r.epoch = o.epoch AND r.case_fingerprint = o.case_fingerprint
        AND r.launch > o.launch AND r.cell_fingerprint IN (o.cell_fingerprint, o.fingerprint);
{_keep_first("current_outcomes", "cell, position, epoch", _BEST_OUTCOME)};
ALTER TABLE current_outcomes DROP version;
ALTER TABLE current_outcomes DROP place;
CREATE OR REPLACE TABLE current_scores AS
    SELECT s.file, s.file_row, s.outcome_id, s.evaluator, s.evaluator_fingerprint, s.status, s.launch,
           s.error_type, s.passed, e.slot, s.place, o.rowid AS outcome
    FROM scores s
    JOIN current_outcomes o USING (outcome_id)
    JOIN evaluators e ON e.cell = o.cell AND e.name = s.evaluator AND e.fingerprint = s.evaluator_fingerprint
    WHERE s.launch >= e.floor;
{_keep_first("current_scores", "outcome, slot", _BEST_SCORE)};
ALTER TABLE current_scores DROP place;
ALTER TABLE current_scores DROP outcome;
CREATE OR REPLACE TABLE current_spans AS
    SELECT * FROM spans SEMI JOIN current_outcomes USING (outcome_id)
    QUALIFY 1 = row_number() OVER (PARTITION BY outcome_id, trace_id, span_id ORDER BY place, file DESC);
"""


class RowsMoved(StoreError):
    """A writer has put rows where a reader that opened the run earlier cannot find them."""

    @classmethod
    def of(cls, folder: Folder) -> "RowsMoved":
        return cls(f"{folder.uri} lost rows while it was being read. Open it again.")


class Index:
    """The key columns of every stored row, with the file and offset of each, in DuckDB."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.files: dict[int, TableFile] = {}
        self.row_counts: dict[TableFile, int] = {}
        self._next_file = 0
        # A report scans each table several times, and need not fetch every part again for each.
        self._kept: dict[int, bytes] = {}
        self._room = _KEPT_BYTES
        self._datasets: set[str] = set()
        self.db = database.connect_working(_MEMORY_LIMIT)
        for table, schema in SCHEMAS.items():
            empty = pa.Table.from_batches([], schema).select(_COLUMNS[table])
            self.db.from_arrow(_located(empty, 0, FileKind.PART)).create(table)
        self.db.from_arrow(RERUNS.empty_table()).create("reruns")
        self._reruns: list[int] = []
        self.db.execute(_PLAN_TABLES)

    def close(self) -> None:
        self.db.close()

    def refresh(self) -> dict[str, str]:
        """Catches up with the folder. Returns the damaged files, each with its message."""
        damaged: dict[str, str] = {}
        # A listing that overlaps a merge can miss the sources and the result alike, so there are two.
        self._catch_up(damaged)
        while not self._catch_up(damaged):
            pass
        return damaged

    def resolve(self, record: RunRecord) -> None:
        """Fills `current_outcomes`, `current_scores` and `current_spans` for this plan."""
        for dataset in {cell.dataset for cell in record.cells} - self._datasets:
            self._insert("cases", self._case_keys(dataset))
            self._datasets.add(dataset)
        if record.reruns != self._reruns:
            self.db.execute("DELETE FROM reruns")
            self._insert("reruns", [read_reruns(self.folder, record.reruns)])
            self._reruns = record.reruns
        floors = {floor.key: floor.launch for floor in record.floors}
        cells = [
            (number, *c.key, c.fingerprint, c.epochs, c.dataset, floors.get((*c.key, None), 0), c.earlier)
            for number, c in enumerate(record.cells)
        ]
        evaluators = [
            (number, slot, each.name, each.fingerprint, floors.get((*cell.key, each.name), 0))
            for number, cell in enumerate(record.cells)
            for slot, each in enumerate(cell.evaluators)
        ]
        for table, records in (("cells", cells), ("evaluators", evaluators)):
            self.db.execute(f"DELETE FROM {table}")
            columns = {f"column{n}": column for n, column in enumerate(zip(*records, strict=True))}
            self._insert(table, [pa.table(columns)])
        self.db.execute(_CURRENT)

    def current(self, table: str) -> list[Selection]:
        if table != "outcomes":
            return self.selections(f"SELECT file, file_row FROM current_{table}")
        groups = self.grouped("SELECT file, file_row, position, moved FROM current_outcomes", keys=1)
        return [
            Selection(self.files[file], rows, positions, bool(moved.any()), self._kept.get(file))
            for (file,), (rows, positions, moved) in groups
        ]

    def has_moved(self) -> bool:
        """Whether any current outcome is stored with a position that its case no longer has."""
        return bool(self.db.execute("SELECT 1 FROM current_outcomes WHERE moved LIMIT 1").fetchall())

    def replaced(self, table: str) -> list[Selection]:
        """One copy of each row that is not current, from superseded/ if one lies there."""
        identity = ", ".join(IDENTITY[table])
        return self.selections(f"""
            SELECT file, file_row FROM {table} ANTI JOIN current_{table} USING ({identity})
            QUALIFY 1 = row_number() OVER (PARTITION BY {identity}
                ORDER BY place <> {FileKind.SUPERSEDED.value}, file DESC)""")

    def identities(self, selections: list[Selection]) -> pa.Table:
        """Of some rows of one table, with outcomes' `position`, even if their files have gone."""
        table = selections[0].file.table
        # Another thread may be refreshing the index.
        numbers = {file: number for number, file in self.files.copy().items()}
        places = {
            "file": np.repeat(
                [numbers.get(s.file, -1) for s in selections], [len(s.rows) for s in selections]
            ),
            "file_row": np.concatenate([each.rows for each in selections]),
        }
        if positions := [each.positions for each in selections if each.positions is not None]:
            places["position"] = np.concatenate(positions)
        with self.db.cursor() as db:
            db.register("places", pa.table(places))
            identity = ", ".join(IDENTITY[table])
            query = f"SELECT {identity}, places.* FROM {table} JOIN places USING (file, file_row)"
            found = db.sql(query).to_arrow_table()
        if len(found) < len(places["file"]):
            raise RowsMoved.of(self.folder)
        return found.drop_columns(["file", "file_row"])

    def spent(self) -> tuple[int, float]:
        paid = " UNION ALL BY NAME ".join(
            f"SELECT DISTINCT {', '.join(IDENTITY[table])}, {', '.join(SPENDING)} FROM {table} "
            "WHERE input_tokens > 0 OR output_tokens > 0 OR cost > 0"
            for table in ("outcomes", "scores")
        )
        totals = self.db.execute(f"SELECT sum(input_tokens), sum(output_tokens), sum(cost) FROM ({paid})")
        inputs, outputs, cost = (total or 0 for total in totals.fetchall()[0])
        return inputs + outputs, float(cost)

    def grouped(self, query: str, keys: int) -> Iterator[tuple[tuple[int, ...], list[Any]]]:
        """The integer columns of `query`, sorted, and cut wherever one of the first `keys` changes."""
        columns = [
            np.asarray(each) for each in self.db.execute(f"{query} ORDER BY ALL").fetchnumpy().values()
        ]
        if not len(columns[0]):
            return
        cuts = np.flatnonzero(np.any([column[1:] != column[:-1] for column in columns[:keys]], axis=0)) + 1
        for start, end in zip([0, *cuts], [*cuts, len(columns[0])], strict=True):
            key = tuple(int(column[start]) for column in columns[:keys])
            yield key, [column[start:end] for column in columns[keys:]]

    def selections(self, query: str) -> list[Selection]:
        groups = self.grouped(query, keys=1)
        return [Selection(self.files[file], rows, data=self._kept.get(file)) for (file,), (rows,) in groups]

    def _catch_up(self, damaged: dict[str, str]) -> bool:
        """False if a listed file went away before it was read: its rows are in one not yet seen."""
        listed = table_files(self.folder)
        self._forget(self.row_counts.keys() - set(listed))
        fresh = [file for file in listed if file not in self.row_counts and file.path not in damaged]
        vanished: list[TableFile] = []
        for table in SCHEMAS:
            self._insert(table, self._load([f for f in fresh if f.table == table], damaged, vanished))
        return not vanished

    def _load(
        self, files: list[TableFile], damaged: dict[str, str], vanished: list[TableFile]
    ) -> Iterator[pa.Table]:
        for file, read in ahead(self._keys_of, files, self.folder.scanners):
            try:
                keys, data = read.result()
            except FileGone:
                vanished.append(file)
            except DamagedFile as error:
                damaged[file.path] = str(error)
            else:
                self._next_file += 1
                self.files[self._next_file] = file
                self.row_counts[file] = len(keys)
                if data is not None and len(data) <= self._room:
                    self._kept[self._next_file] = data
                    self._room -= len(data)
                yield _located(keys, self._next_file, file.place)

    def _keys_of(self, file: TableFile) -> tuple[pa.Table, bytes | None]:
        data = read_if_small(self.folder, file)
        # Every column is read, because a page is checked against its checksum only then.
        groups = self.folder.scan(file.path, data=data)
        return pa.concat_tables(group.select(_COLUMNS[file.table]) for group in groups), data

    def _case_keys(self, dataset: str) -> Iterator[pa.Table]:
        read = partial(self.folder.read_table, columns=["case_id", "case_fingerprint", "position"])
        reads = ahead(read, cases.chunks(self.folder, dataset), self.folder.scanners)
        for chunk, (_, done) in enumerate(reads):
            try:
                keys = done.result()
            except (DamagedFile, FileGone) as error:
                raise StoreError(f"{error} {cases.RESTORE}") from None
            count = len(keys)
            place = {"dataset": pa.repeat(dataset, count), "chunk": np.full(count, chunk)}
            yield pa.table(
                {**place, "chunk_row": np.arange(count), **{n: keys[n] for n in keys.column_names}}
            )

    def _forget(self, gone: set[TableFile]) -> None:
        numbers = [number for number, file in self.files.items() if file in gone]
        for table in {file.table for file in gone}:
            self.db.execute(f"DELETE FROM {table} WHERE file IN (SELECT unnest(?))", [numbers])
        for number in numbers:
            del self.row_counts[self.files.pop(number)]
            self._room += len(self._kept.pop(number, b""))

    def _insert(self, table: str, pieces: Iterable[pa.Table]) -> None:
        held: list[pa.Table] = []
        rows = 0
        for piece in pieces:
            held.append(piece)
            rows += len(piece)
            if rows >= _INSERT_ROWS:
                self.db.from_arrow(pa.concat_tables(held)).insert_into(table)
                held, rows = [], 0
        if rows:
            self.db.from_arrow(pa.concat_tables(held)).insert_into(table)


def _located(keys: pa.Table, file: int, place: FileKind) -> pa.Table:
    count = len(keys)
    keys = keys.append_column("file", pa.array(np.full(count, file, np.int32)))
    keys = keys.append_column("place", pa.array(np.full(count, place, np.int8)))
    return keys.append_column("file_row", pa.array(np.arange(count, dtype=np.int32)))

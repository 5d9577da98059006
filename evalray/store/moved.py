"""Finds rows that a live writer has merged into other files since a reader chose them."""

from collections.abc import Container, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from evalray.store import database
from evalray.store.folder import DamagedFile, FileGone, Folder
from evalray.store.index import RowsMoved
from evalray.store.layout import IDENTITY, TableFile, table_files
from evalray.store.selection import Selection

_MOST_SEARCHES = 5


def scan_moved(
    folder: Folder, table: str, columns: list[str], lost: pa.Table, known: Container[TableFile]
) -> Iterator[pa.Table]:
    """`lost` has the rows' identities, and outcomes' `position`. Files not yet `known` are tried first."""
    is_lost = np.ones(len(lost), bool)
    positions = lost["position"].to_numpy() if table == "outcomes" else None
    lost = lost.append_column("wanted", pa.array(np.arange(len(lost))))
    for search in range(_MOST_SEARCHES):
        files = [f for f in table_files(folder) if f.table == table and (search or f not in known)]
        for file, rows, wanted in _places(folder, table, files, lost.filter(is_lost)):
            selection = Selection(file, rows, None if positions is None else positions[wanted])
            with suppress(FileGone, DamagedFile):
                for found in selection.scan(folder, columns):
                    yield found
                    is_lost[wanted[: len(found)]], wanted = False, wanted[len(found) :]
        if not is_lost.any():
            return
    raise RowsMoved.of(folder)


def _places(
    folder: Folder, table: str, files: list[TableFile], lost: pa.Table
) -> Iterator[tuple[TableFile, np.ndarray, np.ndarray]]:
    """For each file, the offsets of the lost rows that it holds, and which they are. Each is given once."""
    stored = []
    for number, file in enumerate(files):
        with suppress(FileGone, DamagedFile):
            keys = folder.read_table(file.path, IDENTITY[table])
            keys = keys.append_column("file", pa.array(np.full(len(keys), number)))
            stored.append(keys.append_column("file_row", pa.array(np.arange(len(keys)))))
    if not stored:
        return
    alike = " AND ".join(f"stored.{name} IS NOT DISTINCT FROM lost.{name}" for name in IDENTITY[table])
    with database.spill_early(database.connect()) as db:
        db.register("stored", pa.concat_tables(stored))
        db.register("lost", lost)
        query = f"SELECT file, file_row, wanted FROM stored JOIN lost ON {alike} ORDER BY ALL"
        numbers, rows, wanted = db.execute(query).fetchnumpy().values()
    is_first = np.zeros(len(wanted), bool)
    is_first[np.unique(wanted, return_index=True)[1]] = True
    for number in np.unique(numbers[is_first]):
        own = is_first & (numbers == number)
        yield files[number], np.asarray(rows[own]), np.asarray(wanted[own])

"""Rows that have been chosen from a file, and how they are read."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pyarrow as pa

from evalray.store.folder import SMALL_FILE, FileGone, Folder
from evalray.store.layout import TableFile
from evalray.store.parallel import overlapped
from evalray.store.parquet import Offsets


@dataclass(frozen=True)
class Selection:
    """Some rows of one file, in ascending order."""

    file: TableFile
    rows: Offsets
    positions: Offsets | None = None
    """Of outcomes: where their cases stand in the dataset now."""
    moved: bool = False
    """Whether the file gives other positions."""
    data: bytes | None = field(default=None, repr=False)
    """The file's content, if it has been fetched."""

    def part(self, places: Offsets) -> "Selection":
        positions = None if self.positions is None else self.positions[places]
        return replace(self, rows=self.rows[places], positions=positions)

    def scan(self, folder: Folder, columns: list[str] | None = None) -> Iterator[pa.Table]:
        done = 0
        for table in folder.scan(self.file.path, self.rows, columns, data=self.data):
            if self.positions is not None and "position" in table.column_names:
                positions = pa.array(self.positions[done : done + len(table)], pa.int64())
                table = table.set_column(table.column_names.index("position"), "position", positions)
            yield table
            done += len(table)


def fetched(folder: Folder, selections: Iterable[Selection]) -> Iterator[Selection]:
    """The same selections, with the small files of an object store fetched ahead."""

    def fetch(selection: Selection) -> Selection:
        with suppress(FileGone):  # Its scan will say so.
            if selection.data is None:
                return replace(selection, data=read_if_small(folder, selection.file))
        return selection

    return overlapped(fetch, selections, folder.threads)


def read_if_small(folder: Folder, file: TableFile) -> bytes | None:
    return folder.read_bytes(file.path) if folder.is_object_store and file.size <= SMALL_FILE else None

"""Publishes a table: its current rows, once each, in few files, and the others in superseded/.

Large parts are copied as they are, and other files rewritten a group at a time. A file is deleted only when
its rows stand elsewhere, so an interruption leaves at worst two copies of a row, which the next compaction
makes one.
"""

import uuid
from collections.abc import Collection, Iterable, Mapping
from itertools import groupby

from evalray.store.layout import SUPERSEDED, FileKind, TableFile, files_in
from evalray.store.lease import Lease
from evalray.store.parallel import for_each
from evalray.store.parquet import gathered
from evalray.store.schema import SCHEMAS
from evalray.store.selection import Selection, fetched

FILE_BYTES = 64 << 20
FILE_ROWS = 500_000
MOST_SMALL_FILES = 8
_ADOPTING_THREADS = 4

RowCounts = Mapping[TableFile, int]


def compact(
    lease: Lease,
    table: str,
    launch: int,
    counts: RowCounts,
    to_publish: Iterable[Selection],
    to_supersede: Iterable[Selection] = (),
    *,
    checked: Collection[TableFile] = (),
) -> None:
    """Of the files in `counts`, rows that neither selection holds are deleted.

    The `checked` files have been read to the end already, and found undamaged.
    """
    current = {selection.file: selection for selection in to_publish}
    replaced = {selection.file: selection for selection in to_supersede}
    files = [file for file in counts if file.table == table]
    settled = _settled(counts, current, FileKind.PUBLISHED) | _settled(counts, replaced, FileKind.SUPERSEDED)
    if not current:
        empty = [file for file in files if file.place == FileKind.PUBLISHED and not counts[file]]
        settled |= set(empty[:1])
    adopted = []
    for file, selection in current.items():
        is_large = file.size >= FILE_BYTES / 4 or counts[file] >= FILE_ROWS / 16
        if file.place == FileKind.PART and is_large and _is_whole(selection, counts):
            adopted.append(file)
    # Each thread holds a row group, which is worth it only where they wait for a store.
    threads = min(_ADOPTING_THREADS, lease.folder.threads)
    for_each(lambda file: _adopt(lease, file, launch, file in checked), adopted, threads)
    settled.update(adopted)
    unsettled = [(file, file.size, counts[file]) for file in files if file not in settled]
    for group in gathered(unsettled, FILE_BYTES, FILE_ROWS):
        for directory, selections in ((table, current), (f"{SUPERSEDED}/{table}", replaced)):
            _write(lease, directory, launch, [selections[file] for file in group if file in selections])
        for_each(lease.remove, [file.path for file in group], lease.folder.threads)
    # A glob that matches no file is an error in DuckDB and pandas.
    if table != "spans" and not files_in(lease.folder, table):
        lease.write_table(_new_path(table, launch), SCHEMAS[table], [])


def _settled(counts: RowCounts, selections: dict[TableFile, Selection], place: FileKind) -> set[TableFile]:
    """The files that can stay as they are."""
    whole = [file for file, each in selections.items() if file.place == place and _is_whole(each, counts)]
    small = [f for f in whole if f.size < FILE_BYTES / 4 and counts[f] < FILE_ROWS / 4]
    if len(whole) < len(selections) and len(small) >= MOST_SMALL_FILES:
        # Many small additions are merged with each other. The largest file may be most of the run.
        return set(whole) - set(sorted(small, key=counts.__getitem__)[:-1])
    return set(whole)


def _is_whole(selection: Selection, counts: RowCounts) -> bool:
    return len(selection.rows) == counts[selection.file] and not selection.moved


def _new_path(directory: str, launch: int) -> str:
    return f"{directory}/{launch:05d}-{uuid.uuid4().hex[:12]}.parquet"


def _adopt(lease: Lease, part: TableFile, launch: int, checked: bool) -> None:
    if not checked:
        # A page is checked against its checksum only when it is read.
        for _ in lease.folder.scan(part.path):
            pass
    with lease.publishing(_new_path(part.table, launch)) as staged:
        lease.folder.copy(part.path, staged)
    lease.remove(part.path)


def _write(lease: Lease, directory: str, launch: int, selections: list[Selection]) -> None:
    pieces = (rows for each in fetched(lease.folder, selections) for rows in each.scan(lease.folder))
    # Rows that a later release wrote keep its columns, in files of their own.
    for schema, alike in groupby(pieces, lambda rows: rows.schema):
        lease.write_table(_new_path(directory, launch), schema, alike)

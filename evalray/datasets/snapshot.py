"""The one pass over a dataset that validates, counts and fingerprints it, and stores what a run reads."""

import hashlib
import json
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evalray.core.errors import DatasetError, StoreError
from evalray.core.source import Source
from evalray.datasets.blocks import chunked
from evalray.datasets.ids import Ids
from evalray.datasets.normalise import Normaliser
from evalray.datasets.parts import ReadTasks, checked_rows
from evalray.datasets.readers import describe
from evalray.datasets.schema import CASES

# A unit reads the whole of each row group that it has a case of.
ROW_GROUP_ROWS = 512
ROW_GROUP_BYTES = 2 << 20


@dataclass(frozen=True)
class Chunk:
    name: str
    """Of its Parquet file in the snapshot's folder."""
    rows: int


@dataclass(frozen=True)
class DatasetSnapshot:
    id: str
    """A hash of the cases' ids and content, in their order."""
    rows: int
    chunks: tuple[Chunk, ...]
    folder: Path
    workspaces: dict[str, str] = field(default_factory=dict)
    """The folders that cases start from, each with its digest."""
    names_files: bool = False
    """Some input names a media file, which can change while the dataset does not."""


def take_snapshot(source: Source, folder: Path, readers: ReadTasks | None = None) -> DatasetSnapshot:
    """Writes the cases into `folder`, which holds no other snapshot. Raises DatasetError.

    `readers` are used only for large files, and change nothing in the result.
    """
    content = hashlib.blake2b(digest_size=16)
    chunks: list[Chunk] = []
    rows = 0
    normaliser = Normaliser(source)
    with tempfile.TemporaryFile() as ledger, closing(checked_rows(source, normaliser, readers)) as blocks:
        ids = Ids(ledger)
        for block in chunked(blocks):
            case_ids = ids.assign(block)
            fingerprints = block.table["case_fingerprint"].to_pylist()
            content.update("".join(fingerprints).encode() + json.dumps(case_ids).encode())
            columns = dict(zip(block.table.column_names, block.table.columns, strict=True))
            columns |= {"case_id": case_ids, "position": np.arange(rows, rows + len(block))}
            table = pa.table(columns, schema=CASES)
            chunks.append(write_chunk(table, folder / f"{len(chunks):06}.parquet"))
            rows += len(block)
    if not rows:
        raise DatasetError(f"{describe(source)}: there are no rows. A dataset needs at least one case.")
    if normaliser.workspaces:
        # Fingerprints leave their paths out, but the stored rows hold them.
        content.update(json.dumps(normaliser.workspaces).encode())
    content.update((places_hash := normaliser.media.places).encode())
    return DatasetSnapshot(
        content.hexdigest(), rows, tuple(chunks), folder, normaliser.workspaces, bool(places_hash)
    )


def write_chunk(table: pa.Table, path: Path) -> Chunk:
    rows = max(1, min(ROW_GROUP_ROWS, len(table) * ROW_GROUP_BYTES // table.nbytes))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, path, row_group_size=rows, use_dictionary=False, write_statistics=False)
    except OSError as error:
        raise StoreError(f"{path.parent}: the dataset's snapshot cannot be written: {error}") from error
    return Chunk(path.name, table.num_rows)

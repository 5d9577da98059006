"""The one pass over a dataset that validates, counts and fingerprints it, and stores what a run reads."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evalray.core.errors import DatasetError, StoreError
from evalray.core.source import Source
from evalray.datasets.hints import with_shape_hint
from evalray.datasets.ids import Ids, Place
from evalray.datasets.normalise import VALUE_COLUMNS, Normalised, Normaliser
from evalray.datasets.readers import describe, read_records
from evalray.datasets.records import RowError
from evalray.datasets.schema import CASES

CHUNK_ROWS = 4096
CHUNK_CHARACTERS = 16_000_000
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


def take_snapshot(source: Source, folder: Path) -> DatasetSnapshot:
    """Writes the cases into `folder`, which holds no other snapshot. Raises DatasetError."""
    content = hashlib.blake2b(digest_size=16)
    chunks: list[Chunk] = []
    rows = 0
    normaliser = Normaliser(source)
    with tempfile.TemporaryFile() as ledger:
        ids = Ids(ledger)
        for cases, places in _batches(source, normaliser):
            _, given_ids, identities, fingerprints, values = zip(*cases, strict=True)
            case_ids = ids.assign(given_ids, identities, places)
            content.update("".join(fingerprints).encode() + json.dumps(case_ids).encode())
            columns = {
                "case_id": case_ids,
                "case_fingerprint": fingerprints,
                "position": np.arange(rows, rows + len(cases)),
                **dict(zip(VALUE_COLUMNS, zip(*values, strict=True), strict=True)),
            }
            table = pa.table(columns, schema=CASES)
            chunks.append(write_chunk(table, folder / f"{len(chunks):06}.parquet"))
            rows += len(cases)
    if not rows:
        raise DatasetError(f"{describe(source)}: there are no rows. A dataset needs at least one case.")
    if normaliser.workspaces:
        # Fingerprints leave their paths out, but the stored rows hold them.
        content.update(json.dumps(normaliser.workspaces).encode())
    content.update((places_hash := normaliser.media.places).encode())
    return DatasetSnapshot(
        content.hexdigest(), rows, tuple(chunks), folder, normaliser.workspaces, bool(places_hash)
    )


def _batches(source: Source, normaliser: Normaliser) -> Iterator[tuple[list[Normalised], list[Place]]]:
    normalise = normaliser.normalise
    cases: list[Normalised] = []
    places: list[Place] = []
    characters = 0
    for origin, number, row in islice(read_records(source), source.limit):
        try:
            case = normalise(row, origin, number)
        except RowError as error:
            raise origin.error(number, with_shape_hint(str(error), row)) from None
        cases.append(case)
        places.append((origin, number))
        characters += case[0]
        if len(cases) == CHUNK_ROWS or characters >= CHUNK_CHARACTERS:
            yield cases, places
            cases, places, characters = [], [], 0
    if cases:
        yield cases, places


def write_chunk(table: pa.Table, path: Path) -> Chunk:
    rows = max(1, min(ROW_GROUP_ROWS, len(table) * ROW_GROUP_BYTES // table.nbytes))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, path, row_group_size=rows, use_dictionary=False, write_statistics=False)
    except OSError as error:
        raise StoreError(f"{path.parent}: the dataset's snapshot cannot be written: {error}") from error
    return Chunk(path.name, table.num_rows)

"""Rows that have been checked, as Arrow tables. The driver and Ray's read tasks make them the same way."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from evalray.datasets.hints import with_shape_hint
from evalray.datasets.normalise import CHECKED, Normalised, Normaliser
from evalray.datasets.records import Origin, Record, RowError

# A snapshot's id depends on where its chunks end.
CHUNK_ROWS = 4096
CHUNK_CHARACTERS = 16_000_000


@dataclass(frozen=True)
class Block:
    table: pa.Table
    """With the columns of `CHECKED`."""
    origins: list[Origin]
    """One for each row."""

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, rows: slice) -> "Block":
        return Block(self.table[rows], self.origins[rows])

    def __add__(self, later: "Block") -> "Block":
        return Block(pa.concat_tables([self.table, later.table]), self.origins + later.origins)

    def chunk_end(self) -> int:
        """How many of its rows fill a chunk, or 0 if they are too few."""
        sizes = np.cumsum(self.table["characters"][:CHUNK_ROWS].to_numpy())
        end = min(int(np.searchsorted(sizes, CHUNK_CHARACTERS)) + 1, CHUNK_ROWS)
        return end if end <= len(self) else 0


def checked(records: Iterable[Record], normaliser: Normaliser) -> Generator[Block, None, None]:
    """Blocks of a chunk's size. Raises DatasetError for a bad row, after giving the rows before it."""
    normalise = normaliser.normalise
    cases: list[Normalised] = []
    origins: list[Origin] = []
    characters = 0
    try:
        for origin, number, row in records:
            try:
                case = normalise(row, origin, number)
            except RowError as error:
                raise origin.error(number, with_shape_hint(str(error), row)) from None
            cases.append(case)
            origins.append(origin)
            characters += case[0]
            if len(cases) == CHUNK_ROWS or characters >= CHUNK_CHARACTERS:
                block, cases, origins, characters = _block(cases, origins), [], [], 0
                yield block
    except Exception:
        if cases:
            yield _block(cases, origins)
        raise
    if cases:
        yield _block(cases, origins)


def _block(cases: list[Normalised], origins: list[Origin]) -> Block:
    return Block(pa.table(list(zip(*cases, strict=True)), schema=CHECKED), origins)


def chunked(blocks: Iterable[Block]) -> Iterator[Block]:
    """The same rows, cut as `checked` cuts them when it reads the whole dataset."""
    held: Block | None = None
    for block in blocks:
        held = held + block if held else block
        while end := held.chunk_end():
            yield held[:end]
            held = held[end:]
    if held:
        yield held

"""A copy of a snapshot in another order. Read in place, each case would cost a whole row group."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalray.core.errors import StoreError
from evalray.datasets.snapshot import Chunk, write_chunk

# A pile is sorted in memory. It has as many cases as this many of the snapshot's files have on average.
_CHUNKS_PER_PILE = 8


def reordered(
    chunks: Iterable[pa.Table], count: int, places: NDArray[np.int64], folder: Path
) -> tuple[Chunk, ...]:
    """Writes `count` chunks' cases into `folder`. `places` has each one's new place, by its position."""
    size = -(-len(places) // count)
    per_pile = size * _CHUNKS_PER_PILE
    piles = [folder / f"{number}.pile" for number in range(-(-len(places) // per_pile))]

    def in_order(cases: pa.Table) -> pa.Table:
        return cases.take(np.argsort(places[cases["position"].to_numpy()]))

    written: list[Chunk] = []
    try:
        for chunk in map(in_order, chunks):
            edges = np.searchsorted(places[chunk["position"].to_numpy()] // per_pile, range(len(piles) + 1))
            for pile, start, end in zip(piles, edges[:-1], edges[1:], strict=True):
                with pile.open("ab") as file:
                    for batch in chunk.slice(start, end - start).to_batches():
                        file.write(batch.serialize())
        for pile in piles:
            messages = pa.ipc.MessageReader.open_stream(pile.read_bytes())
            batches = [pa.ipc.read_record_batch(each, chunk.schema) for each in messages]
            cases = in_order(pa.Table.from_batches(batches))
            pile.unlink()
            for start in range(0, len(cases), size):
                written.append(write_chunk(cases.slice(start, size), folder / f"{len(written):06}.parquet"))
    except OSError as error:
        raise StoreError(f"{folder}: the cases cannot be put in order: {error}") from error
    return tuple(written)

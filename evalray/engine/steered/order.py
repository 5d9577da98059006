"""A cell's cases in the order of their draws, and units that follow it."""

import itertools
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from evalray.core.values import digest
from evalray.datasets.reorder import reordered
from evalray.datasets.snapshot import DatasetSnapshot
from evalray.engine.coordinator.protocol import BLOCK_BYTES, Unit
from evalray.engine.spec import WorkerSpec
from evalray.engine.units import LARGEST_UNIT, Piece, fewest_rows, lane_of
from evalray.store.cases import chunks, is_whole
from evalray.store.parallel import overlapped
from evalray.store.pending import PendingCases
from evalray.store.writer import RunWriter

Numbers = NDArray[np.int64]

_SMALLEST_UNIT = 4
# A unit is scored when its last row ends, so its size is also how late a decision may come.
_UNITS_PER_PREFIX = 12


class Order:
    """A case's place is its number in this order. Cells with the same cases and ranks share one."""

    def __init__(self, writer: RunWriter, dataset: str, ranks: Numbers) -> None:
        self._writer = writer
        self._dataset = dataset
        self._sizes = chunks(writer.folder, dataset)
        self._starts = dict(zip(self._sizes, np.cumsum([0, *self._sizes.values()]), strict=False))
        self._ranks_by_position = ranks
        positions = np.argsort(ranks, kind="stable")
        self._places = np.argsort(positions)
        self.ranks = ranks[positions]
        """By place."""
        self._files: list[str] = []
        self._edges: Numbers = np.zeros(1, np.int64)

    def cases_in(self, prefix: int) -> int:
        return int(np.searchsorted(self.ranks, prefix))

    def ranks_of(self, work: PendingCases) -> Numbers:
        return self._ranks_by_position[self._positions(work)]

    def before(self, work: PendingCases, prefix: float) -> PendingCases:
        """The part of the work that lies in a prefix."""
        rows = self._positions(work)[self.ranks_of(work) < prefix] - self._starts[work.path]
        return replace(work, rows=cast(Sequence[int], rows))

    def places_of(self, work: PendingCases) -> Numbers:
        return self._places[self._positions(work)]

    def pieces(self, places: Numbers) -> Iterator[Piece]:
        """Where these places, which ascend, lie in the ordered copy."""
        self._copy()
        first, last = np.searchsorted(self._edges, places[[0, -1]], side="right") - 1
        for file in range(first, last + 1):
            start, end = np.searchsorted(places, self._edges[file : file + 2])
            if len(rows := places[start:end] - self._edges[file]):
                is_run = bool((np.diff(rows) == 1).all())
                yield self._files[file], range(rows[0], rows[-1] + 1) if is_run else cast(Sequence[int], rows)

    def row_bytes(self) -> float:
        self._copy()
        return self._writer.folder.row_bytes(self._files[0])

    def _positions(self, work: PendingCases) -> Numbers:
        rows = work.rows
        offsets = np.arange(rows.start, rows.stop) if isinstance(rows, range) else np.asarray(rows)
        return cast(Numbers, self._starts[work.path] + offsets)

    def _copy(self) -> None:
        """It lies among the snapshots, where a resume finds it, until the run finishes."""
        if self._files:
            return
        folder, name = self._writer.folder, digest(self._dataset, self._places.tobytes().hex())
        if not is_whole(folder, name):
            with tempfile.TemporaryDirectory(prefix="evalray-") as scratch:
                tables = overlapped(folder.read_table, self._sizes, folder.scanners)
                written = reordered(tables, len(self._sizes), self._places, Path(scratch))
                self._writer.add_cases(DatasetSnapshot(name, len(self._places), written, Path(scratch)))
        sizes = chunks(folder, name)
        self._files, self._edges = list(sizes), np.cumsum([0, *sizes.values()])


def ordered_units(
    tasks: Sequence[PendingCases], orders: Sequence[Order], spec: WorkerSpec, cap: int, name: str
) -> list[Unit]:
    """By rank, with a case's epochs together. They begin small and grow with the prefix."""
    by_cell: dict[int, list[PendingCases]] = defaultdict(list)
    for work in tasks:
        by_cell[work.cell].append(work)
    row_bytes = {order: order.row_bytes() for order in {orders[cell] for cell in by_cell}}
    units, numbers = [], itertools.count()
    for cell, works in by_cell.items():
        order, lane = orders[cell], lane_of(spec, cell, None)
        places = np.concatenate([order.places_of(work) for work in works])
        epochs = np.concatenate([np.full(len(work.rows), work.epoch, np.int32) for work in works])
        ascending = np.argsort(places, kind="stable")
        places, epochs = places[ascending], epochs[ascending]
        ranks, fewest = order.ranks[places], fewest_rows(cap)
        most = min(LARGEST_UNIT, max(fewest, math.floor(BLOCK_BYTES / row_bytes[order])))
        for part in _parts(ranks, max(_SMALLEST_UNIT, fewest), most):
            pieces, own = tuple(order.pieces(places[part])), epochs[part]
            each = cast(Sequence[int], own) if own.any() else None
            # Ray Data starts a scorer on only a few blocks a second, so small units share theirs.
            rank, share = int(ranks[part.start]), min(1.0, len(own) / min(most, cap))
            unit = Unit(f"{name}-{next(numbers)}", cell, lane, pieces, epochs=each, rank=rank, share=share)
            units.append(unit)
    return sorted(units, key=lambda unit: unit.rank)


def within(tasks: Sequence[PendingCases], orders: Sequence[Order], prefix: float) -> list[PendingCases]:
    """The work of a prefix, as rows of the ordered copies."""
    found: dict[tuple[int, int], list[Numbers]] = defaultdict(list)
    for work in tasks:
        order = orders[work.cell]
        if len(places := order.places_of(order.before(work, prefix))):
            found[work.cell, work.epoch].append(places)
    return [
        PendingCases(cell, epoch, path, rows)
        for (cell, epoch), places in found.items()
        for path, rows in orders[cell].pieces(np.sort(np.concatenate(places)))
    ]


def _parts(ranks: Numbers, fewest: int, most: int) -> Iterator[slice]:
    start = 0
    while start < len(ranks):
        grown = int(np.searchsorted(ranks, ranks[start] + 1 + ranks[start] // _UNITS_PER_PREFIX)) - start
        end = start + min(max(grown, fewest), most)
        yield slice(start, end)
        start = end

"""Cuts pending work into units, and sizes the pools that run them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from evalray.engine.coordinator.protocol import BLOCK_BYTES, Unit
from evalray.engine.spec import Resources, WorkerSpec
from evalray.store.parallel import overlapped
from evalray.store.pending import Pending

LARGEST_UNIT = 4096
_UNITS_PER_ACTOR = 16
_UNITS_PER_RUN = 64
# An actor has only so many units open, and they must hold enough rows to use every permit.
_UNITS_TO_FILL_CAP = 32
_CASES_PER_ACTOR = 100
_CALLS_PER_ACTOR = 250
_USUAL_MOST_ACTORS = 8

Piece = tuple[str, Sequence[int]]


@dataclass(frozen=True)
class PipelineSpec:
    """The work of one pipeline: all of it asks the same of an actor."""

    resources: Resources
    judge_resources: Resources
    """At most one of the two asks for anything."""
    units: list[Unit]
    actors: int
    judges: int
    scorers: int
    """These three are the most that are of use. A cluster may have room for fewer."""
    exact: bool
    """The user chose the number, so it may exceed the number of CPUs."""

    @property
    def tickets(self) -> int:
        return math.ceil(sum(unit.share for unit in self.units))


def default_actors(rows: int, cap: int, room: int) -> int:
    """Each actor costs seconds of start-up, so there are only as many as the work and the cluster can use."""
    useful = max(_USUAL_MOST_ACTORS, math.ceil(cap / _CALLS_PER_ACTOR))
    return max(1, min(room, cap, useful, math.ceil(rows / _CASES_PER_ACTOR)))


def judge_actors(spec: WorkerSpec, cap: int, at_most: int) -> int:
    caps = {scorer.name: scorer.concurrency or cap for scorer in spec.scorers() if scorer.waits}
    return max(1, min(at_most, math.ceil(sum(caps.values()) / _CALLS_PER_ACTOR)))


def unit_size(rows: int, cap: int, actors: int) -> int:
    """Small enough to spread over the actors, large enough that Ray's cost for each unit is lost in it."""
    spread = min(cap // 4, rows // (4 * actors))
    units = min(_UNITS_PER_ACTOR * max(actors, 2), _UNITS_PER_RUN)
    return max(1, min(max(spread, math.ceil(rows / units)), LARGEST_UNIT))


def fewest_rows(cap: int) -> int:
    return math.ceil(cap / _UNITS_TO_FILL_CAP)


def cut_units(pending: Pending, spec: WorkerSpec, size: int, cap: int, name: str) -> list[Unit]:
    groups: dict[tuple[int, int, tuple[str, ...] | None], list[Piece]] = defaultdict(list)
    for scores in pending.scores:
        groups[scores.cell, 0, scores.needs].append((scores.path, scores.rows))
    turns = {weights: turn for turn, weights in enumerate(dict.fromkeys(cell.weights for cell in spec.cells))}
    for tasks in sorted(pending.tasks, key=lambda tasks: turns[spec.cells[tasks.cell].weights]):
        groups[tasks.cell, tasks.epoch, None].append((tasks.path, tasks.rows))
    paths = list({path for group in groups.values() for path, _ in group})
    row_bytes = dict(zip(paths, overlapped(spec.folder.row_bytes, paths, spec.folder.threads), strict=True))
    numbers, fewest = itertools.count(), fewest_rows(cap)
    return [
        Unit(f"{name}-{next(numbers)}", cell, lane_of(spec, cell, needs), pieces, epoch, needs, share=share)
        for (cell, epoch, needs), group in groups.items()
        for pieces, share in cut(group, size, fewest, row_bytes)
    ]


def lane_of(spec: WorkerSpec, cell: int, needs: tuple[str, ...] | None) -> str:
    """Cells of one model share a lane. What a cell without one calls is unknown, so it has its own."""
    if needs is not None:
        return "stored"
    if spec.cells[cell].weights:
        return "local weights"  # They take turns, since each needs the memory and the device to itself.
    return f"model {spec.cells[cell].model}" if spec.cells[cell].model else f"cell {cell}"


def cut(
    pieces: list[Piece], size: int, fewest: int, row_bytes: Mapping[str, float]
) -> Iterator[tuple[tuple[Piece, ...], float]]:
    """Units of `size` rows. One that would pass a block's bytes has fewer, down to `fewest`.

    Each comes with how full it is, which is 1 for all but the last.
    """
    unit: list[Piece] = []
    # A row takes its share of the rows or of the bytes, whichever is larger.
    whole = room = size * BLOCK_BYTES
    for path, rows in pieces:
        share = max(BLOCK_BYTES, min(int(row_bytes[path] * size), whole // fewest))
        while len(rows):
            count = math.ceil(room / share)
            taken, rows = rows[:count], rows[count:]
            unit.append((path, taken))
            room -= len(taken) * share
            if room <= 0:
                yield tuple(unit), 1.0
                unit, room = [], whole
    if unit:
        yield tuple(unit), 1 - room / whole

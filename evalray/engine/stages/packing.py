"""A block as it passes between stages: outcomes, marked with their cells and the scores that they lack."""

import io
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from evalray.engine.coordinator.protocol import BLOCK_BYTES
from evalray.engine.spec import Scorer, WorkerSpec
from evalray.engine.stages.scoring import EVIDENCE

# Ray's work on a table grows with its columns, so one row holds all the outcomes, as an Arrow stream.
_SCHEMA = pa.schema([("route", pa.string()), ("outcomes", pa.large_binary())])

NO_ROWS = _SCHEMA.empty_table()


@dataclass(frozen=True)
class Outcomes:
    """Of one cell."""

    cell: int
    needs: tuple[str, ...] | None
    """It names evaluators; None means all of the cell's that ask for no resources."""
    tables: list[pa.Table]


def pack_blocks(outcomes: Iterable[Outcomes], spec: WorkerSpec) -> Iterator[pa.Table]:
    """Small parts share a block, except those for judges: the slowest cell would hold up the others."""
    shared: list[tuple[Outcomes, pa.Table]] = []
    for part in outcomes:
        if not (spec.cells[part.cell].scorers and any(part.tables)):
            continue
        table = pa.concat_tables(each.select(EVIDENCE) for each in part.tables)
        size = table.nbytes
        if size < BLOCK_BYTES // 2 and not _scorers(spec, part.cell, part.needs, waiting=True):
            if _scorers(spec, part.cell, part.needs, waiting=False):
                shared.append((part, table))
            continue
        rows = math.ceil(len(table) / max(1, size // BLOCK_BYTES))
        for start in range(0, len(table), rows):
            yield _block([(part, table.slice(start, rows))])
    if shared:
        yield _block(shared)


def _block(parts: list[tuple[Outcomes, pa.Table]]) -> pa.Table:
    table = pa.concat_tables(rows for _, rows in parts)
    route = [table["outcome_id"][0].as_py(), [(part.cell, part.needs, len(rows)) for part, rows in parts]]
    stream = _as_stream(table.combine_chunks() if len(parts) > 1 else table)
    return pa.table([[json.dumps(route)], [stream]], schema=_SCHEMA)


def _as_stream(table: pa.Table) -> bytes:
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return sink.getvalue()


def outcomes_of(unit: pa.Table) -> pa.Table:
    return pa.concat_tables(pa.ipc.open_stream(each.as_buffer()).read_all() for each in unit["outcomes"])


@dataclass(frozen=True)
class Route:
    id: str
    """The block's, in this stage."""
    cell: int
    scorers: list[Scorer]
    rows: slice


def routes_of(unit: pa.Table, spec: WorkerSpec, *, waiting: bool) -> Iterator[Route]:
    """What one scoring stage has to do with each part of a block."""
    if not len(unit):
        return
    first, parts = json.loads(unit["route"][0].as_py())
    end = 0
    for cell, needs, rows in parts:
        start, end = end, end + rows
        if scorers := _scorers(spec, cell, needs, waiting=waiting):
            stage = f"judge {scorers[0].name}" if waiting else "score"
            yield Route(f"{stage}-{first}", cell, scorers, slice(start, end))


def route_of(unit: pa.Table, spec: WorkerSpec, *, waiting: bool) -> Route | None:
    """The first, which for judges is the only one."""
    return next(routes_of(unit, spec, waiting=waiting), None)


def _scorers(spec: WorkerSpec, cell: int, needs: Sequence[str] | None, *, waiting: bool) -> list[Scorer]:
    return [
        scorer
        for scorer in spec.cells[cell].scorers
        if scorer.waits == waiting and (not scorer.resources if needs is None else scorer.name in needs)
    ]

"""The blocks that pass between stages: outcomes of one cell, marked with the scores that they lack."""

import json
from dataclasses import dataclass

import pyarrow as pa

from evalray.engine.job import Job, Scorer
from evalray.store.schema import OUTCOMES

_SCHEMA = OUTCOMES.append(pa.field("route", pa.string()))

NO_ROWS = _SCHEMA.empty_table()


def make_block(outcomes: list[pa.Table], cell: int, needs: tuple[str, ...] | None) -> pa.Table:
    """`needs` names evaluators; None means all of the cell's."""
    if not sum(map(len, outcomes)):
        return NO_ROWS
    table = pa.concat_tables(outcomes).combine_chunks()
    return table.append_column("route", pa.repeat(json.dumps([cell, needs]), len(table)))


@dataclass(frozen=True)
class Route:
    id: str
    cell: int
    scorers: list[Scorer]


def route_of(block: pa.Table, job: Job, *, waiting: bool) -> Route | None:
    """What one scoring stage has to do with a block, if anything."""
    if not len(block):
        return None
    cell, needs = json.loads(block["route"][0].as_py())
    scorers = [
        scorer
        for scorer in job.cells[cell].scorers
        if scorer.waits == waiting and (needs is None or scorer.name in needs)
    ]
    name = f"{'judge' if waiting else 'score'}-{block['outcome_id'][0]}"
    return Route(name, cell, scorers) if scorers else None

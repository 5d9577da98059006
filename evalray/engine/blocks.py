"""The blocks that pass between stages: outcomes of one cell, marked with the scores that they lack."""

import json
from dataclasses import dataclass

import pyarrow as pa

from evalray.engine.job import Job, Scorer
from evalray.engine.scoring import EVIDENCE
from evalray.store.schema import OUTCOMES

_SCHEMA = pa.schema([*map(OUTCOMES.field, EVIDENCE), ("route", pa.string())])

NO_ROWS = _SCHEMA.empty_table()


def make_block(outcomes: list[pa.Table], cell: int, needs: tuple[str, ...] | None) -> pa.Table:
    """`needs` names evaluators; None means all of the cell's that ask for no resources."""
    if not sum(map(len, outcomes)):
        return NO_ROWS
    table = pa.concat_tables(each.select(EVIDENCE) for each in outcomes).combine_chunks()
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
        if scorer.waits == waiting and (not scorer.resources if needs is None else scorer.name in needs)
    ]
    if not scorers:
        return None
    stage = f"judge {scorers[0].name}" if waiting else "score"
    return Route(f"{stage}-{block['outcome_id'][0]}", cell, scorers)

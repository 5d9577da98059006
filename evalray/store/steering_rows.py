"""Score rows as a steering is told them: a few columns, with a row for each figure."""

from contextlib import closing

import pyarrow as pa

from evalray.core.steering import TOLD
from evalray.store.database import connect_working
from evalray.store.named import any_named, spread
from evalray.store.record import RunRecord
from evalray.store.schema import SCORES, conform

SOURCES = [*TOLD, "details"]
"""The stored columns that they are made from."""

_MEMORY_LIMIT = "1GB"


def steering_rows(scores: pa.Table, record: RunRecord) -> pa.Table:
    """The figures are those that `record` knows of, so what a row gives depends on no other row."""
    if any_named([scores]) or any(each.figures for cell in record.cells for each in cell.evaluators):
        with closing(connect_working(_MEMORY_LIMIT)) as db:
            db.register("scores", conform(scores, SCORES))
            scores = spread(db, record).select(*TOLD).to_arrow_table()
    return scores.select(TOLD)

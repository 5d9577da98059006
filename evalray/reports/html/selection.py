"""Which cases the page holds. They are ranked in DuckDB, so that a run of any size fits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from evalray.reports.html.case_query import KINDS, Kind
from evalray.results.comparison import CellKey
from evalray.store.database import Connection
from evalray.store.record import CellRecord

MOST_CASES = 20_000

CaseKey = tuple[int, str]
"""A dataset's number and a case's id. Cells that share a dataset are shown side by side."""

_CELLS = pa.schema(
    [
        *((name, pa.string()) for name in ("task", "model", "variant")),
        ("cell", pa.int32()),
        ("dataset", pa.int32()),
    ]
)
_CASES = pa.schema([("dataset", pa.int32()), ("case_id", pa.string())])

_CLASSIFIED = """
CREATE TEMP TABLE classified AS
WITH rates AS (
    SELECT dataset, case_id, evaluator, cell, bool_or(status = 'error') AS erred,
        bool_or(NOT passed) AS failed, bool_or(passed) AS passed,
        avg(if(status = 'task_failed', 0, passed::INTEGER)) AS rate
    FROM scores JOIN cells USING (task, model, variant)
    WHERE passed IS NOT NULL OR status IN ('error', 'task_failed') GROUP BY ALL
), signs AS (
    SELECT dataset, case_id, bool_or(erred) AS erred, bool_or(failed) AS failed, bool_or(passed) AS passed,
        min(rate) < max(rate) AS flipped, NULL::BIGINT AS position, false AS linked
    FROM rates GROUP BY dataset, case_id, evaluator
    UNION ALL
    SELECT dataset, case_id, status <> 'ok', false, false, false, position, false
    FROM outcomes JOIN cells USING (task, model, variant)
    UNION ALL
    SELECT dataset, case_id, false, false, false, false, NULL, true FROM linked
)
SELECT dataset, case_id, min(position) AS position,
    coalesce(bool_or(COLUMNS(['erred', 'failed', 'passed', 'flipped', 'linked'])), false)
FROM signs GROUP BY dataset, case_id HAVING min(position) IS NOT NULL
"""

_TOTALS = """
SELECT count(*), count(*) FILTER (failed), count(*) FILTER (flipped), count(*) FILTER (erred),
    count(*) FILTER (passed AND NOT failed AND NOT erred)
FROM classified
"""

# Kinds and datasets take turns, so that a flood of one leaves room for the rest.
_RANKED = """
SELECT dataset, case_id FROM (
    SELECT *, CASE WHEN erred THEN 0 WHEN flipped OR linked THEN 1 WHEN failed THEN 2 ELSE 3 END AS kind
    FROM classified
) ORDER BY kind = 3, row_number() OVER (PARTITION BY dataset, kind ORDER BY linked DESC, position, case_id),
    dataset, kind
LIMIT ?
"""


@dataclass(frozen=True)
class ShownCases:
    totals: dict[Kind, int]
    """How many cases of each kind the whole run has."""
    cases: list[CaseKey]
    """Those with an error, a flip or a failure come first."""

    @property
    def total(self) -> int:
        return self.totals["all"]


def dataset_numbers(cells: Sequence[CellRecord]) -> dict[CellKey, int]:
    names = list(dict.fromkeys(cell.dataset for cell in cells))
    return {cell.key: names.index(cell.dataset) for cell in cells}


def register_cells(db: Connection, cells: Sequence[CellRecord]) -> None:
    """The view `cells`, which numbers each cell and its dataset."""
    rows = [
        dict(zip(_CELLS.names, (*key, number, dataset), strict=True))
        for number, (key, dataset) in enumerate(dataset_numbers(cells).items())
    ]
    db.register("cells", pa.Table.from_pylist(rows, _CELLS))


def case_table(cases: Iterable[CaseKey]) -> pa.Table:
    return pa.Table.from_pylist([{"dataset": number, "case_id": name} for number, name in cases], _CASES)


def select(db: Connection, linked: Iterable[CaseKey]) -> ShownCases:
    """`linked` are the cases that the page names. They come first of their kind."""
    db.register("linked", case_table(linked))
    db.execute(_CLASSIFIED)
    (totals,) = db.execute(_TOTALS).fetchall()
    ranked = db.execute(_RANKED, [MOST_CASES]).fetchall()
    db.execute("DROP TABLE classified")
    return ShownCases(dict(zip(KINDS, totals, strict=True)), ranked)

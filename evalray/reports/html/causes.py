"""A run's errors, grouped by cause across its cells."""

from dataclasses import dataclass

from evalray.reports.report import FAILURES
from evalray.store.database import Connection

MOST_CAUSES = 20

CAUSE_ID = r"""left(md5(concat_ws(chr(10), evaluator, kind,
    regexp_extract(coalesce(error, ''), '(?i)(?:HTTP|status|code)\W*(\d\d\d)\b', 1),
    regexp_replace(coalesce(error, ''), '[\w-]*\d[\w.-]*', '#', 'g'))), 12)"""
"""SQL over a row of `FAILURES`. Messages that differ only in numbers and ids have one cause, and an HTTP
status is neither."""

_CAUSES = f"""
WITH failures AS ({FAILURES}), messages AS (
    SELECT cell, dataset, evaluator, kind, case_id, epoch, {CAUSE_ID} AS id,
        if(length(error) > 1000, left(error, 500) || ' … ' || right(error, 500), coalesce(error, ''))
            AS message
    FROM failures JOIN cells USING (task, model, variant)
), causes AS (
    SELECT id, evaluator, kind, count(*) AS n, list_sort(list(DISTINCT cell)) AS cells,
        min((dataset, case_id, cell, epoch, message)) AS example
    FROM messages GROUP BY id, evaluator, kind
)
SELECT id, evaluator, kind, n, cells, example[1], example[2], example[3], example[4], example[5],
    sum(n) OVER ()
FROM causes ORDER BY n DESC, evaluator, kind, example LIMIT {MOST_CAUSES}
"""


@dataclass(frozen=True)
class Cause:
    id: str
    evaluator: str
    """Empty for the task's own errors."""
    error_type: str
    count: int
    cells: list[int]
    dataset: int
    """With the next four, an example."""
    case_id: str
    cell: int
    epoch: int
    message: str
    total: int
    """The run's errors of every cause."""


def read_causes(db: Connection) -> list[Cause]:
    return [Cause(*row) for row in db.execute(_CAUSES).fetchall()]

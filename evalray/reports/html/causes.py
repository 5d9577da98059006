"""A run's errors, grouped by cause across its cells."""

from dataclasses import dataclass

from evalray.reports.report import FAILURES
from evalray.store.database import Connection

MOST_CAUSES = 20

CAUSE_ID = r"""left(md5(concat_ws(chr(10), evaluator, kind,
    regexp_extract(error, '(?i)(?:HTTP|status|code)\W*(\d\d\d)\b', 1),
    regexp_replace(left(error, 500), '[\w-]*\d[\w.-]*', '#', 'g'))), 12)"""
"""SQL that names an error's cause, from the columns `evaluator`, `kind` and `error` of `FAILURES`."""

# Messages that differ only in numbers and ids have one cause. An HTTP status is neither.
_CAUSES = rf"""
WITH failures AS ({FAILURES}), messages AS (
    SELECT cell, dataset, evaluator, kind, case_id, left(coalesce(error, ''), 500) AS message
    FROM failures JOIN cells USING (task, model, variant)
), causes AS (
    SELECT evaluator, kind, count(*) AS n, list_sort(list(DISTINCT cell)) AS cells,
        min((dataset, case_id, message)) AS example
    FROM messages
    GROUP BY evaluator, kind, regexp_extract(message, '(?i)(?:HTTP|status|code)\W*(\d\d\d)\b', 1),
        regexp_replace(left(message, 120), '[\w-]*\d[\w.-]*', '#', 'g')[:80]
)
SELECT evaluator, kind, n, cells, example[1], example[2], example[3], sum(n) OVER ()
FROM causes ORDER BY n DESC, evaluator, kind, example LIMIT {MOST_CAUSES}
"""


@dataclass(frozen=True)
class Cause:
    evaluator: str
    """Empty for the task's own errors."""
    error_type: str
    count: int
    cells: list[int]
    dataset: int
    """With the next two, an example."""
    case_id: str
    message: str
    total: int
    """The run's errors of every cause."""


def read_causes(db: Connection) -> list[Cause]:
    return [Cause(*row) for row in db.execute(_CAUSES).fetchall()]

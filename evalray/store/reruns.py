"""reruns/: the keys that `--case` and `--failed` chose, each launch's in a file that never changes."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from evalray.core.errors import StoreError
from evalray.store.folder import DamagedFile, FileGone, Folder
from evalray.store.record import CellRecord, RunRecord

if TYPE_CHECKING:
    from evalray.store.index import Index

FAILED_OUTCOME = "(status <> 'ok' OR error_type IS NOT NULL)"
FAILED_SCORE = "(status = 'error' OR passed IS false)"
"""An outcome has failed if the first holds of it, or the second of any of its scores."""

RERUNS = pa.schema(
    [
        *((name, pa.string()) for name in ("task", "model", "variant", "case_id")),
        ("epoch", pa.int32()),
        ("cell_fingerprint", pa.string()),
        ("case_fingerprint", pa.string()),
        ("launch", pa.int32()),
        ("second_try", pa.bool_()),  # The same code had already given this case an answer that did not pass.
    ]
)

_FAILURES = f"""
CREATE OR REPLACE TABLE failures AS
    SELECT task, model, variant, case_id, epoch FROM current_outcomes JOIN cells USING (cell)
    WHERE {FAILED_OUTCOME} OR outcome_id IN (SELECT outcome_id FROM current_scores WHERE {FAILED_SCORE})
    UNION -- Those that were chosen in a launch which stopped before they ran.
    SELECT task, model, variant, case_id, epoch FROM reruns JOIN cells USING (task, model, variant)
    ANTI JOIN current_outcomes USING (cell, case_id, epoch)
"""
_CHOSEN = """
WITH keys AS (
    SELECT cell, task, model, variant, case_id, unnest(range(epochs))::INT AS epoch, fingerprint,
           case_fingerprint
    FROM cells JOIN cases USING (dataset)
), chosen AS (
    SELECT * FROM keys WHERE case_id IN (SELECT unnest($ids::TEXT[]))
    UNION SELECT * FROM keys SEMI JOIN failures USING (task, model, variant, case_id, epoch) WHERE $failed
), answered_wrongly AS (
    SELECT cell, case_id, epoch, true AS missed FROM current_outcomes
    WHERE NOT is_earlier AND outcome_id IN (SELECT outcome_id FROM current_scores WHERE passed IS false)
)
SELECT task, model, variant, case_id, epoch, fingerprint AS cell_fingerprint, case_fingerprint,
       $launch::INT AS launch, missed IS NOT NULL AS second_try
FROM chosen LEFT JOIN answered_wrongly USING (cell, case_id, epoch)
"""


def reruns_file(launch: int) -> str:
    return f"reruns/{launch}.parquet"


def read_reruns(folder: Folder, launches: Sequence[int]) -> pa.Table:
    try:
        return pa.concat_tables([RERUNS.empty_table(), *map(folder.read_table, map(reruns_file, launches))])
    except (DamagedFile, FileGone) as error:
        raise StoreError(
            f"{error} It says which rows were replaced. Restore it, or use another folder."
        ) from None


def choose(
    index: "Index", before: RunRecord, after: RunRecord, case_ids: Collection[str], failed: bool
) -> pa.Table:
    """The keys of `after` to run again. What has `failed` is told by `before`, which the user has seen."""
    index.resolve(before)
    index.db.execute(_FAILURES)
    index.resolve(after)
    asked = {"ids": list(case_ids), "failed": failed, "launch": after.launch}
    index.db.execute(f"CREATE OR REPLACE TABLE chosen_keys AS {_CHOSEN}", asked)
    return pa.table(index.db.table("chosen_keys")).cast(RERUNS)


def with_earlier(cells: Sequence[CellRecord], previous: RunRecord) -> list[CellRecord]:
    """Lets the outcomes that are current go on counting, though their cell has changed."""
    stored = {cell.key: [*cell.earlier, cell.fingerprint] for cell in previous.known_cells}
    return [
        cell.model_copy(update={"earlier": [f for f in stored.get(cell.key, ()) if f != cell.fingerprint]})
        for cell in cells
    ]

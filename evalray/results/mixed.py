"""Outcomes that make a run something other than one try of one version, after `--case` or `--failed`."""

from collections.abc import Iterator

import pyarrow as pa

from evalray.core.warning import RunWarning
from evalray.store.reruns import FAILED_SCORE, read_reruns
from evalray.store.tables import Tables

_BY_CELL = "GROUP BY task, model, variant ORDER BY task, model, variant"
_EARLIER = f"""
SELECT task, model, variant, count(*), arg_min(case_id, position)
FROM outcomes SEMI JOIN present USING (task, model, variant)
ANTI JOIN present p USING (task, model, variant, cell_fingerprint) {_BY_CELL}
"""
_SECOND_TRIES = f"""
SELECT task, model, variant, count(*), arg_min(case_id, position) FROM outcomes
SEMI JOIN (
    SELECT r.* FROM reruns r JOIN present p USING (task, model, variant) WHERE second_try AND launch >= floor
) USING (task, model, variant, case_id, epoch, cell_fingerprint, case_fingerprint)
ANTI JOIN (SELECT outcome_id FROM scores WHERE {FAILED_SCORE}) USING (outcome_id)
WHERE status = 'ok' {_BY_CELL}
"""


def mixed_warnings(tables: Tables) -> Iterator[RunWarning]:
    record = tables.record
    if not record.reruns or not record.cells:
        return
    floors = {floor.key: floor.launch for floor in record.floors}
    present = [
        {
            **dict(zip(("task", "model", "variant"), cell.key, strict=True)),
            "cell_fingerprint": cell.fingerprint,
            "floor": floors.get((*cell.key, None), 0),
        }
        for cell in record.cells
    ]
    with tables.connect() as db:
        db.register("present", pa.Table.from_pylist(present))
        db.register("reruns", read_reruns(tables.folder, record.reruns))
        earlier, second_tries = (db.execute(query).fetchall() for query in (_EARLIER, _SECOND_TRIES))
    totals = {cell.key: cell.cases * cell.epochs for cell in record.cells}
    for task, model, variant, count, case_id in earlier:
        yield RunWarning(
            kind="earlier_version",
            task=task,
            model=model,
            variant=variant,
            message=f"{count:,} of {totals[task, model, variant]:,} outcomes are from before the task, its "
            "model or its settings changed, so the figures are not those of the present version.",
            case_id=case_id,
            example="It has not run since the change.",
            cure="Run the same command without --case and --failed. That runs only those cases.",
        )
    for task, model, variant, count, case_id in second_tries:
        yield RunWarning(
            kind="second_try",
            task=task,
            model=model,
            variant=variant,
            message=f"{count:,} of {totals[task, model, variant]:,} outcomes passed only when they were run "
            "again with no change to the task, so the figures are better than those of one try.",
            case_id=case_id,
            example="It failed, was chosen to run again, and passed.",
            cure="Run every case once more with --rerun. --epochs measures cases that pass only at times.",
        )

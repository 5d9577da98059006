"""The work that a plan still needs, given what the folder holds."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from evalray.store.cases import chunks
from evalray.store.folder import Folder
from evalray.store.index import Index
from evalray.store.parquet import Offsets
from evalray.store.record import RunRecord
from evalray.store.schema import KILLED
from evalray.store.selection import Selection


@dataclass(frozen=True, eq=False)
class PendingCases:
    """Cases to run: these rows of one snapshot file."""

    cell: int
    epoch: int
    path: str
    rows: Sequence[int]


@dataclass(frozen=True, eq=False)
class ScoreWork:
    """Outcomes to score: these rows of one file each lack a score from every evaluator in `needs`."""

    cell: int
    path: str
    rows: Sequence[int]
    needs: tuple[str, ...]


@dataclass(frozen=True)
class CellStanding:
    """The first four add up to the cell's cases times its epochs. Scores are those of reused outcomes."""

    reused: int = 0
    new: int = 0
    changed: int = 0
    retried: int = 0
    scores_reused: int = 0
    scores_missing: int = 0
    earlier: int = 0
    """Those of the reused outcomes that a former version of the cell made."""


@dataclass(frozen=True)
class Pending:
    tasks: list[PendingCases]
    scores: list[ScoreWork]
    cells: list[CellStanding]
    scored: list[Selection] = field(default_factory=list)
    """If asked for: the stored scores that none of this work will replace."""


@dataclass(frozen=True)
class PendingQuery:
    """The arguments of `RunWriter.pending`."""

    tasks: bool
    retry_errors: bool
    sample: int | None
    seed: int
    scored: bool = False


# While a choice of cases stands, no other case runs and no other error is tried again.
_CHOSEN = """
CREATE OR REPLACE TABLE chosen AS
    SELECT cell, epoch, case_id, chunk, chunk_row FROM reruns
    JOIN cells USING (task, model, variant) JOIN cases USING (dataset, case_id)
    WHERE launch = $chosen_in
"""
_SPARED = """
CREATE OR REPLACE TABLE spared AS
    SELECT outcome_id FROM current_outcomes ANTI JOIN chosen USING (cell, epoch, case_id)
    WHERE $chosen_in IS NOT NULL
"""
_RETRY = "$retry AND o.outcome_id NOT IN (FROM spared)"
# What a failed case left to score is replaced only once every evaluator has found no fault in it.
_CLEARED = f"""
    SELECT outcome_id FROM current_outcomes o JOIN current_scores s USING (outcome_id)
    WHERE {_RETRY} AND o.status = 'ok' AND o.error_type IS NOT NULL AND o.launch < $launch
        AND s.status <> 'error' AND s.passed IS NOT false
    GROUP BY outcome_id, cell HAVING count(*) = (SELECT count(*) FROM evaluators e WHERE e.cell = o.cell)
"""
_KEPT = f"""
CREATE OR REPLACE TABLE kept AS
    SELECT * FROM current_outcomes o ANTI JOIN ({_CLEARED}) USING (outcome_id)
    WHERE NOT ({_RETRY} AND status <> 'ok' AND launch < $launch AND error_type IS DISTINCT FROM '{KILLED}')
"""
_WANTED = f"""
CREATE OR REPLACE TABLE wanted AS
    SELECT o.cell, o.file, e.slot, o.file_row, s.file AS score_file, s.file_row AS score_row,
           s.status IS NULL OR ({_RETRY} AND s.status = 'error' AND s.launch < $launch
                                AND s.error_type IS DISTINCT FROM '{KILLED}') AS missing
    FROM kept o
    JOIN evaluators e USING (cell)
    LEFT JOIN current_scores s ON s.outcome_id = o.outcome_id AND s.slot = e.slot
    WHERE list_contains(($names::TEXT[][])[o.cell + 1], e.name)
"""
# The cell is no part of the draw, so that cells are sampled on the same cases and can be compared.
_SAMPLE = """
CREATE OR REPLACE TABLE wanted AS
    SELECT * FROM wanted SEMI JOIN (
        SELECT file, file_row FROM kept WHERE cell IN (SELECT cell FROM wanted)
        ORDER BY md5(concat_ws(':', $seed, epoch, case_id)), cell LIMIT $sample
    ) USING (file, file_row)
"""
_SCORED = "SELECT score_file, score_row FROM wanted WHERE NOT missing"
_SEEN = "(SELECT DISTINCT cell, planned_position, epoch FROM planned_outcomes)"


def all_pending(folder: Folder, record: RunRecord, request: PendingQuery) -> Pending:
    """For a folder that holds no rows."""
    standings = [CellStanding(new=cell.cases * cell.epochs) for cell in record.cells]
    return Pending(_task_work(folder, record, {}) if request.tasks else [], [], standings)


def find_pending(
    index: Index, record: RunRecord, request: PendingQuery, evaluators: Sequence[Collection[str]]
) -> Pending:
    """`index` has been resolved for `record`. Only each cell's `evaluators` are given work."""
    names = list(map(list, evaluators))
    chosen_in = record.reruns[-1] if record.choice and request.tasks else None
    for statement in (_CHOSEN, _SPARED):
        index.db.execute(statement, {"chosen_in": chosen_in})
    index.db.execute(_KEPT, {"retry": request.tasks and request.retry_errors, "launch": record.launch})
    index.db.execute(_WANTED, {"retry": request.retry_errors, "launch": record.launch, "names": names})
    standings = _standings(index, record)
    if request.sample is not None:
        index.db.execute(_SAMPLE, {"seed": str(request.seed), "sample": request.sample})
    tasks = []
    if chosen_in is not None:
        tasks = _chosen_work(index, record)
    elif request.tasks:
        groups = index.grouped("SELECT cell, epoch, chunk, chunk_row FROM kept", keys=3)
        tasks = _task_work(index.folder, record, {key: rows for key, (rows,) in groups})
    scored = index.selections(_SCORED) if request.scored else []
    pending = Pending(tasks, _score_work(index, record), standings, scored)
    index.db.execute("DROP TABLE kept; DROP TABLE wanted")
    return pending


def _standings(index: Index, record: RunRecord) -> list[CellStanding]:
    def count(rows: str) -> Counter[int]:
        return Counter(dict(index.db.execute(f"SELECT cell, count(*) FROM {rows} GROUP BY cell").fetchall()))

    current, kept = count("current_outcomes"), count("kept")
    stored = sum(rows for file, rows in index.row_counts.items() if file.table == "outcomes")
    seen = current if current.total() == stored else count(_SEEN)
    earlier = count("kept WHERE is_earlier")
    scored, unscored = count("wanted WHERE NOT missing"), count("wanted WHERE missing")
    return [
        CellStanding(
            reused=kept[number],
            new=cell.cases * cell.epochs - seen[number],
            changed=seen[number] - current[number],
            retried=current[number] - kept[number],
            scores_reused=scored[number],
            scores_missing=unscored[number],
            earlier=earlier[number],
        )
        for number, cell in enumerate(record.cells)
    ]


def _task_work(
    folder: Folder, record: RunRecord, done: Mapping[tuple[int, ...], Offsets]
) -> list[PendingCases]:
    snapshots = {dataset: chunks(folder, dataset) for dataset in {cell.dataset for cell in record.cells}}
    work = []
    for number, cell in enumerate(record.cells):
        for epoch in range(cell.epochs):
            for chunk, (path, size) in enumerate(snapshots[cell.dataset].items()):
                finished = done.get((number, epoch, chunk))
                rows = range(size) if finished is None else np.delete(np.arange(size), finished)
                if len(rows):
                    work.append(PendingCases(number, epoch, path, cast(Sequence[int], rows)))
    return work


def _chosen_work(index: Index, record: RunRecord) -> list[PendingCases]:
    paths = {dataset: list(chunks(index.folder, dataset)) for dataset in {c.dataset for c in record.cells}}
    left = "SELECT cell, epoch, chunk, chunk_row FROM chosen ANTI JOIN kept USING (cell, epoch, case_id)"
    return [
        PendingCases(cell, epoch, paths[record.cells[cell].dataset][chunk], rows)
        for (cell, epoch, chunk), (rows,) in index.grouped(left, keys=3)
    ]


def _score_work(index: Index, record: RunRecord) -> list[ScoreWork]:
    work = []
    query = "SELECT cell, file, slot, file_row FROM wanted WHERE missing"
    for (cell, file), (slots, rows) in index.grouped(query, keys=2):
        by_needs: dict[tuple[str, ...], Offsets] = {(): np.unique(rows)}
        for slot in np.unique(slots):
            by_needs = _split(by_needs, record.cells[cell].evaluators[slot].name, rows[slots == slot])
        path = index.files[file].path
        work += [ScoreWork(cell, path, cast(Sequence[int], rows), needs) for needs, rows in by_needs.items()]
    return work


def _split(
    by_needs: dict[tuple[str, ...], Offsets], evaluator: str, lacking: Offsets
) -> dict[tuple[str, ...], Offsets]:
    halves = {}
    for needs, rows in by_needs.items():
        lacks = np.isin(rows, lacking)
        halves[(*needs, evaluator)], halves[needs] = rows[lacks], rows[~lacks]
    return {needs: rows for needs, rows in halves.items() if len(rows)}

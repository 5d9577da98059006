"""Which cells a pairwise judge compares, and which of their outcomes make a pair."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from evalray.core.errors import UsageError
from evalray.core.names import nearest
from evalray.core.plan import cell_label
from evalray.results.view import field_sql
from evalray.store.database import Connection, spill_early
from evalray.store.preferences import judge_folders
from evalray.store.record import CellKey, CellRecord
from evalray.store.schema import SCHEMAS
from evalray.store.tables import Tables

_SEEN = "input, expected, output, case_fields, output_metadata, trajectory, finish_reason"
_ENTRIES = f"""
CREATE TABLE entries AS SELECT task, model, variant, case_id, epoch, position, status, case_fingerprint,
    md5(coalesce(input, '')) AS asked, md5(coalesce(expected, '')) AS wanted,
    md5(to_json([{_SEEN}])) AS mark, {{cluster}} AS cluster, {{more}}
FROM outcomes
"""
# A variant may reword the question, so there the id and the target have to do.
PAIRED = """
FROM (FROM entries WHERE task = $1 AND model = $2 AND variant = $3) AS a
JOIN (FROM entries WHERE task = $4 AND model = $5 AND variant = $6) AS b
    ON a.case_id = b.case_id AND a.epoch = b.epoch AND (
        a.case_fingerprint = b.case_fingerprint OR a.asked = b.asked
        OR (a.task = b.task AND a.variant <> b.variant AND a.wanted = b.wanted)
    )
"""
"""Its parameters are the keys of the two cells."""

Pair = tuple[CellKey, CellKey]


@dataclass(frozen=True)
class Contest:
    """Cells that answer the same cases."""

    cells: tuple[CellKey, ...]

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(task for task, _, _ in self.cells))

    def name_of(self, cell: CellKey) -> str:
        """By the parts in which the cells differ."""
        differ = [len(set(parts)) > 1 for parts in zip(*self.cells, strict=True)]
        own = (part if differs else "" for part, differs in zip(cell, differ, strict=True))
        return cell_label(*own) or cell_label(*cell)

    def named(self, baseline: str | None) -> list[CellKey]:
        whole = [cell for cell in self.cells if baseline in (self.name_of(cell), cell_label(*cell))]
        return whole or [cell for cell in self.cells if baseline in cell]

    def check(self, baseline: str | None) -> None:
        if baseline is not None and len(found := self.named(baseline)) != 1:
            names = [self.name_of(cell) for cell in self.cells]
            raise UsageError(
                f'The baseline "{baseline}" names {len(found) or "none"} of the cells of {self.tasks[0]}.'
                f"{nearest(baseline, names)} Give one of: {', '.join(names)}."
            )

    def pairs(self, baseline: str | None) -> list[Pair]:
        """Each is sorted, so that the order in which models are named never has one judged again."""
        chosen = set(self.cells if baseline is None else self.named(baseline))
        return [(min(pair), max(pair)) for pair in combinations(self.cells, 2) if chosen & set(pair)]


def pair_name(pair: Pair) -> str:
    """The task under which the judge's own run keeps the pair."""
    return " vs ".join(cell_label(*cell) for cell in pair)


def contests(cells: Sequence[CellRecord]) -> list[Contest]:
    """The cells of a task, with those of other tasks on its dataset."""
    groups: list[tuple[set[tuple[str, str]], set[CellKey]]] = []
    for cell in cells:
        # Ready answers are part of their dataset, so two columns of one file have two.
        ties, keys = {("task", cell.task), ("dataset", "" if cell.recorded else cell.dataset)}, {cell.key}
        for group in [group for group in groups if group[0] & ties]:
            groups.remove(group)
            ties, keys = ties | group[0], keys | group[1]
        groups.append((ties, keys))
    return [Contest(tuple(c.key for c in cells if c.key in keys)) for _, keys in groups if len(keys) > 1]


def verdict_spending(tables: Tables) -> pa.Table:
    """What each verdict used, of the pairs that have one of the record's models."""
    columns = ["task", "cost", "input_tokens", "output_tokens", "cost_incomplete"]
    models, found = (
        {cell.model for cell in tables.stored.cells},
        [SCHEMAS["scores"].empty_table().select(columns)],
    )
    for judged in map(Tables, judge_folders(tables.folder).values()):
        pairs = [cell.task for cell in judged.stored.cells if models & set(cell.settings["models"])]
        scores = judged.read("scores", columns)
        found.append(scores.filter(pc.is_in(scores["task"], pa.array(pairs, pa.string()))))
    return pa.concat_tables(found)


@contextmanager
def entries(
    tables: Tables, columns: Sequence[str] = ("outcome_id",), cluster_by: str | None = None
) -> Iterator[Connection]:
    """A database for `PAIRED`, which spills to disk. An entry's `mark` changes with what a judge sees of it.

    Its `outcome` holds the `columns`, and its `cluster` is text that dependent cases share.
    """
    cluster = f"coalesce('=' || {field_sql(cluster_by)}, '#' || case_id)"
    with spill_early(tables.connect()) as db:
        db.execute(_ENTRIES.format(cluster=cluster, more=f"struct_pack({', '.join(columns)}) AS outcome"))
        yield db

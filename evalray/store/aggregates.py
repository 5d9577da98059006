"""figures.parquet: what evaluators' own aggregations gave, so that no reader needs their code."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from evalray.core.errors import NotComputed, StoreError
from evalray.core.secrets import redact
from evalray.core.values import digest, storable
from evalray.stats.corpus import CUSTOM, Aggregate, Unresampled, from_resamples, resampled
from evalray.stats.intervals import Estimate
from evalray.store.corpus import BLOCK
from evalray.store.database import Connection, spill_early
from evalray.store.layout import FIGURES

if TYPE_CHECKING:
    from evalray.store.tables import Tables

Key = tuple[str, str, str, str]

SECONDS_EACH = 10.0
SECONDS_IN_ALL = 60.0

_PLACE = ("task", "model", "variant", "evaluator")
_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in (*_PLACE, "basis")),
        ("cases", pa.int64()),
        ("blocks", pa.int64()),
        ("figures", pa.list_(pa.float64())),
        ("problem", pa.string()),
    ]
)

_SCORED = "scores SEMI JOIN wanted USING (task, model, variant, evaluator)"
_BASES = f"""
SELECT task, model, variant, evaluator, bit_xor(md5_number(outcome_id || ':' || launch))::TEXT
FROM {_SCORED} WHERE status = 'scored' GROUP BY ALL
"""
_ITEMS = f"""
CREATE TEMP TABLE items AS
SELECT task, model, variant, evaluator, position, epoch, '#' || case_id AS cluster,
    coalesce(item, to_json(value)::TEXT, to_json(label)::TEXT) AS item
FROM {_SCORED} JOIN (SELECT outcome_id, position FROM outcomes) USING (outcome_id)
WHERE status = 'scored' ORDER BY task, model, variant, evaluator
"""
_ITEMS_OF_ONE = f"""
SELECT item, {BLOCK}, position FROM items WHERE task = ? AND model = ? AND variant = ? AND evaluator = ?
ORDER BY position, epoch
"""
_NOT_STORED = "its evaluator computes the figure when the run ends"
_OUTDATED = "the figure has not been computed for these scores: run evalray score with its evaluator"


@dataclass(frozen=True)
class Aggregated:
    basis: str = ""
    """A hash of the evaluator and of the very rows that it was given."""
    cases: int = 0
    blocks: int = 0
    figures: list[float] = field(default_factory=list)
    """The figure, and then that of each resample that there was time for."""
    problem: str | None = None
    """Why there is no figure."""

    def estimate(self) -> Estimate:
        return from_resamples(np.array(self.figures), self.blocks) if self.figures else Estimate()


def read_aggregated(tables: "Tables") -> dict[Key, Aggregated]:
    """For each custom figure that has scored rows. One that was stored for other rows is never given."""
    bases = _bases(tables)
    stored = _stored(tables) if bases else {}
    absent = Aggregated(problem=_OUTDATED if tables.record.status == "finished" else _NOT_STORED)
    return {
        key: stored[key] if key in stored and stored[key].basis == basis else absent
        for key, basis in bases.items()
    }


def aggregated_table(
    tables: "Tables", aggregates: Mapping[Key, Aggregate], note: Callable[[str], None]
) -> pa.Table | None:
    """Keeps what still holds, and computes the rest where `aggregates` has the code."""
    bases = _bases(tables)
    if not bases:
        return None
    aside = {cell.key for cell in tables.stored.set_aside}  # They may come back without their code.
    found = {k: each for k, each in _stored(tables).items() if bases.get(k) == each.basis or k[:3] in aside}
    due = [key for key in bases if key in aggregates and (key not in found or found[key].problem)]
    if due:
        note(f"Computing figures that are not plain means, and their intervals: {len(due):,} to do.")
        with spill_early(tables.connect()) as db:
            _register(db, due)
            db.execute(_ITEMS)
            end = time.monotonic() + SECONDS_IN_ALL
            for done, key in enumerate(due):
                seconds = min(SECONDS_EACH, (end - time.monotonic()) / (len(due) - done))
                found[key] = replace(_computed(db, key, aggregates[key], seconds), basis=bases[key])
                if found[key].problem:
                    note(f'Warning: "{key[3]}" has no figure on {key[0]}: {found[key].problem}')
    rows = [dict(zip(_PLACE, key, strict=True)) | asdict(each) for key, each in found.items()]
    return pa.Table.from_pylist(rows, _SCHEMA)


def items_of(tables: "Tables", keys: list[Key]) -> Iterator[tuple[Key, list[Any]]]:
    """What each figure's aggregation would be given."""
    with spill_early(tables.connect()) as db:
        _register(db, keys)
        db.execute(_ITEMS)
        for key in keys:
            yield key, [json.loads(row[0]) for row in db.execute(_ITEMS_OF_ONE, key).fetchall()]


def _computed(db: Connection, key: Key, aggregate: Aggregate, seconds: float) -> Aggregated:
    texts, blocks, positions = zip(*db.execute(_ITEMS_OF_ONE, key).fetchall(), strict=True)
    if is_bare := isinstance(aggregate, Unresampled):
        blocks = (0,) * len(blocks)
    try:
        figures = resampled(aggregate, list(map(json.loads, texts)), np.array(blocks), seconds)
    except NotComputed as error:
        return Aggregated(problem=storable(redact(str(error)))[:500])
    except Exception as error:  # The scores are paid for, so the run still finishes.
        return Aggregated(problem=storable(redact(f"its aggregation failed with {error!r}"))[:500])
    return Aggregated(cases=len(set(positions)), blocks=0 if is_bare else max(blocks) + 1, figures=figures)


def _bases(tables: "Tables") -> dict[Key, str]:
    # The dataset gives the order of the items.
    makers = {
        (*cell.key, each.name): (each.fingerprint, cell.dataset)
        for cell in tables.record.cells
        for each in cell.evaluators
        if each.corpus == CUSTOM
    }
    if not makers:
        return {}
    with tables.connect() as db:
        _register(db, list(makers))
        rows: dict[Any, str] = {row[:4]: row[4] for row in db.execute(_BASES).fetchall()}
    return {key: digest(*maker, rows[key]) for key, maker in makers.items() if key in rows}


def _register(db: Connection, keys: list[Key]) -> None:
    db.register("wanted", pa.Table.from_pylist([dict(zip(_PLACE, key, strict=True)) for key in keys]))


def _stored(tables: "Tables") -> dict[Key, Aggregated]:
    with suppress(StoreError):  # An absent or damaged file is computed again.
        rows = tables.folder.read_table(FIGURES, _SCHEMA.names).to_pylist()
        return {tuple(map(row.pop, _PLACE)): Aggregated(**row) for row in rows}
    return {}

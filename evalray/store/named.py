"""An evaluator's several figures, read as if each were an evaluator of its own.

One evaluation is one stored row, so that it is committed, counted and resumed whole. The row of an
evaluator that returned a dict has the status `named`, and holds its scores in `details`.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from evalray.store.database import Connection
from evalray.store.record import RunRecord
from evalray.store.schema import NAMED, SCORES, SERVED_FIELDS, SPENDING_FIELDS

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

_PLACE = ("task", "model", "variant", "evaluator")

KEY_COLUMNS = (*_PLACE, "status", "details")
_KEYS = f"""
SELECT task, model, variant, evaluator, key FROM (
    SELECT *, unnest(keys) AS key, generate_subscripts(keys, 1) AS place FROM (
        SELECT DISTINCT task, model, variant, evaluator, json_keys(details) AS keys
        FROM scores WHERE status = '{NAMED}'
    )
) GROUP BY ALL ORDER BY max(place), key
"""

_OWN = {
    "value": "(own->>'value')::DOUBLE",
    "passed": "(own->>'passed')::BOOLEAN",
    "status": "coalesce(own->>'status', 'not_applicable')",
    "reason": "if(own IS NULL, 'The evaluator gave no score of this name.', own->>'reason')",
    **{name: f"own->>'{name}'" for name in ("label", "metadata", "details", "item", "answer")},
}
_COLUMNS = {
    **{name: name for name in SCORES.names},
    **{name: f"if(status = '{NAMED}', {own}, {name})" for name, own in _OWN.items()},
    # What an evaluation spent counts once.
    **{name: f"if(is_first IS false, NULL, {name})" for name, _ in (*SPENDING_FIELDS, *SERVED_FIELDS)},
    "evaluator": "coalesce(figure, evaluator)",
    "direction": "coalesce(figure_direction, direction)",
}
_SPREAD = f"""
SELECT {", ".join(f'{value} AS "{name}"' for name, value in _COLUMNS.items())} FROM (
    SELECT *, CASE WHEN status = '{NAMED}' THEN json_extract(details, pointer) END AS own
    FROM scores LEFT JOIN figures USING ({", ".join(_PLACE)})
)
"""


def any_named(statuses: Iterable[pa.Table]) -> bool:
    return any(pc.any(pc.equal(each["status"], NAMED)).as_py() for each in statuses)


def with_keys(record: RunRecord, db: "Connection | None") -> RunRecord:
    """`record` with the keys that its evaluators returned. `db` has the stored `scores`, if any is named."""
    found: dict[tuple[str, ...], list[str]] = {}
    for *place, key in db.execute(_KEYS).fetchall() if db else ():
        found.setdefault(tuple(place), []).append(key)
    cells = []
    for cell in record.cells:
        evaluators = [
            e.model_copy(update={"keys": found.get((*cell.key, e.name), [])}) for e in cell.evaluators
        ]
        cells.append(cell.model_copy(update={"evaluators": evaluators}))
    return record.model_copy(update={"cells": cells})


def write_spread(db: Connection, record: RunRecord, file: str) -> None:
    spread(db, record).write_parquet(file)


def spread(db: Connection, record: RunRecord) -> "DuckDBPyRelation":
    """The stored `scores` of `db`, with a row for each figure."""
    rows = [
        {
            **dict(zip(_PLACE, (*cell.key, evaluator.name), strict=True)),
            "figure": each.name,
            "figure_direction": each.direction,
            "pointer": "/" + key.replace("~", "~0").replace("/", "~1"),
            "is_first": not place,
        }
        for cell in record.cells
        for evaluator in cell.evaluators
        for place, (key, each) in enumerate(evaluator.reported().items())
    ]
    db.register("figures", pa.Table.from_pylist(rows))
    return db.sql(_SPREAD)

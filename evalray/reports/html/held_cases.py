"""Reads whole cases: one for the viewer, or as many of a one-file report's selection as fit."""

from collections.abc import Iterator
from operator import itemgetter

import pyarrow as pa

from evalray.core.values import grouped, to_json
from evalray.reports.html.cases import COLUMNS, Json, shown_case
from evalray.reports.html.causes import CAUSE_ID
from evalray.reports.html.selection import CaseKey, ShownCases, case_table, register_cells
from evalray.store.database import Connection, connect
from evalray.store.streams import registered
from evalray.store.tables import Tables

MOST_CHARACTERS = 8_000_000
_FIRST_READING = 1000
_CASES_AT_ONCE = 50

_KIND = "coalesce(error_type, status) AS kind"
_SOME = "WHERE place >= $1 AND place < $2"
_ROWS = (
    f"""SELECT *, if(status <> 'ok', {CAUSE_ID}, NULL) AS cause
    FROM (SELECT *, '' AS evaluator, {_KIND} FROM kept_outcomes {_SOME})""",
    f"""SELECT *, if(status = 'error', {CAUSE_ID}, NULL) AS cause
    FROM (SELECT *, {_KIND} FROM kept_scores {_SOME})""",
    f"SELECT * FROM kept_spans {_SOME}",
)


def read_cases(db: Connection, tables: Tables, selection: ShownCases) -> list[Json]:
    """In the selection's order."""
    cases: list[Json] = []
    size, count = 0, _FIRST_READING
    while keys := selection.cases[len(cases) : len(cases) + count]:
        for case in _cases(db, tables, keys):
            size += len(to_json(case))
            if size > MOST_CHARACTERS and cases:
                return cases
            cases.append(case)
        # Each reading scans the run and copies rows whole, so the next takes twice what should fit.
        count = 2 * len(cases) * max(MOST_CHARACTERS - size, 0) // size + 1
    return cases


def read_case(tables: Tables, key: CaseKey) -> Json | None:
    with connect() as db:
        register_cells(db, tables.record.cells)
        return next(_cases(db, tables, [key]), None)


def _cases(db: Connection, tables: Tables, keys: list[CaseKey]) -> Iterator[Json]:
    _keep(db, tables, case_table(keys))
    for start in range(0, len(keys), _CASES_AT_ONCE):
        found = (db.sql(query, params=[start, start + _CASES_AT_ONCE]).to_arrow_table() for query in _ROWS)
        outcomes, scores, spans = (grouped(rows.to_pylist(), itemgetter("place")) for rows in found)
        for place in sorted(outcomes):
            yield shown_case(keys[place][0], outcomes[place], scores.get(place, ()), spans.get(place, ()))


def _keep(db: Connection, tables: Tables, chosen: pa.Table) -> None:
    """Copies the chosen cases' rows. Arrow sifts them, since DuckDB's scan would read far ahead."""
    db.register("chosen", chosen.append_column("place", pa.array(range(len(chosen)), pa.int32())))
    for name, columns in COLUMNS.items():
        sifted = tables.stream_matching(name, "case_id", chosen["case_id"].to_pylist(), columns)
        with registered(db, {"sifted": sifted}):
            db.execute(f"""CREATE OR REPLACE TEMP TABLE kept_{name} AS SELECT * FROM sifted
                JOIN cells USING (task, model, variant) JOIN chosen USING (dataset, case_id)""")

"""Answers the case browser for a run of any size. Verdicts are kept in DuckDB, and texts stay in the run."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, cast

import pyarrow as pa

from evalray.core.errors import UsageError
from evalray.core.values import grouped
from evalray.reports.html.case_query import KINDS, PAGE_SIZE, CasePage, CaseQuery, CaseRow, Tally
from evalray.reports.html.selection import register_cells
from evalray.reports.viewer import case_sql as sql
from evalray.reports.viewer.recent import Recent
from evalray.reports.viewer.verdicts import verdicts
from evalray.store import database
from evalray.store.streams import STREAMS_ARE_LARGE, streaming
from evalray.store.tables import Tables

_MEMORY_LIMIT = "400MB"
_KEPT_BYTES = 100 << 20
_LEAST_BYTES = 64 << 10
_BATCH_ROWS = 122_880
_NO_CASES = pa.table({"n": pa.array([], pa.int32())})


class CaseIndex:
    """Any thread may ask. What a filter found is kept, so that its other pages and kinds come at once."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._cells = cells = tables.record.cells
        self._evaluators = list(dict.fromkeys(each.name for cell in cells for each in cell.evaluators))
        self._datasets = len({cell.dataset for cell in cells})
        self._has_rivals = self._datasets < len(cells)
        self._found: Recent[pa.Table] = Recent(_KEPT_BYTES, lambda table: max(table.nbytes, _LEAST_BYTES))
        self._db = database.connect_working(_MEMORY_LIMIT)
        self._db.execute(STREAMS_ARE_LARGE)
        *firsts, self._size = accumulate({cell.dataset: cell.cases for cell in cells}.values(), initial=0)
        self._db.execute(sql.KEEP_DATASETS, [firsts])
        with tables.stream(sql.VERDICT_COLUMNS, self._db) as db:
            register_cells(db, cells)
            db.execute(sql.KEEP_OUTCOMES)
            db.execute(sql.KEEP_SCORES, {"evaluators": self._evaluators})

    def page(self, query: CaseQuery) -> CasePage:
        for cell in (query.cell, query.fails, query.passes):
            if cell is not None and cell >= len(self._cells):
                raise UsageError(f"This run has no cell {cell}. Choose another model or task.")
        slots = {name: slot for slot, name in enumerate(self._evaluators, 1)}
        slot = slots.get(query.evaluator, 0) if query.evaluator else None
        scope = {"cells": query.cells, "slot": slot}
        filters = self._filters(query, scope)
        judged = self._found.get(tuple(scope.items()), lambda: self._verdicts(scope))
        flips = self._find(sql.FLIPS, {"slot": slot}) if self._has_rivals else _NO_CASES
        with self._db.cursor() as db:
            for name, table in {"verdicts": judged, "flips": flips, **filters}.items():
                db.register(name, table)
            counts = dict(zip(KINDS, db.execute(sql.counts(list(filters))).fetchall()[0], strict=True))
            page = min(query.page, max(counts[query.kind] - 1, 0) // PAGE_SIZE)
            bounds = {"size": PAGE_SIZE, "skipped": page * PAGE_SIZE}
            shown = [n for (n,) in db.execute(sql.page(query, list(filters)), bounds).fetchall()]
        return {"counts": counts, "page": page, "rows": self._rows(shown, scope)}

    def _verdicts(self, scope: dict[str, Any]) -> pa.Table:
        with self._db.cursor() as db:
            return verdicts(self._size, db.sql(sql.RESULTS, params=scope).to_arrow_reader(_BATCH_ROWS))

    def _filters(self, query: CaseQuery, scope: dict[str, Any]) -> dict[str, pa.Table]:
        """For each filter that is set, the cases that meet it."""
        found, streamed = {}, {**scope, "evaluators": tuple(self._evaluators)}
        if query.pair:
            pair = {"fails": query.fails, "passes": query.passes, "slot": scope["slot"]}
            found["losses"] = self._find(sql.LOSSES, pair)
        if query.key is not None:
            with_field, columns = sql.with_field(query.key, self._datasets)
            found["with_field"] = self._find(with_field, {"value": query.value}, columns)
        if query.cause:
            found["with_cause"] = self._find(
                sql.WITH_CAUSE, {**streamed, "cause": query.cause}, sql.CAUSE_COLUMNS
            )
        if words := {f"word{number}": pattern for number, pattern in enumerate(query.patterns)}:
            found["with_words"] = self._find(sql.with_words(len(words)), streamed | words, sql.SEARCH_COLUMNS)
        return found

    def _find(
        self, query: str, parameters: dict[str, Any], columns: Mapping[str, Sequence[str]] | None = None
    ) -> pa.Table:
        def run() -> pa.Table:
            with self._tables.stream(columns, self._db) if columns else self._db.cursor() as db:
                register_cells(db, self._cells)
                return db.sql(query, params=parameters).to_arrow_table()

        return self._found.get((query, *parameters.items()), run)

    def _rows(self, shown: list[int], scope: dict[str, Any]) -> list[CaseRow]:
        with self._db.cursor() as db:
            register_cells(db, self._cells)
            names = {n: key for n, *key in db.execute(sql.NAMES, {"shown": shown}).fetchall()}
            counted = db.sql(sql.TALLIES, params={**scope, "shown": shown}).to_arrow_table().to_pylist()
        tallies = grouped(counted, lambda row: row.pop("n"))
        previews = self._previews([case_id for _, case_id in names.values()])
        return [
            CaseRow(
                dataset=names[n][0],
                id=names[n][1],
                preview=previews[n] or "",
                tallies=cast(list[Tally], tallies[n]),
            )
            for n in shown
        ]

    def _previews(self, ids: list[str]) -> dict[int, str | None]:
        rows = self._tables.stream_matching("outcomes", "case_id", ids, sql.PREVIEW_COLUMNS)
        with streaming({"outcomes": rows}, self._db) as db:
            register_cells(db, self._cells)
            return dict(db.execute(sql.PREVIEWS).fetchall())

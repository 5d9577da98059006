"""A run that the viewer has open: its rows at one moment, and what has been worked out from them."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import duckdb

from evalray.core.values import digest
from evalray.reports.html import served
from evalray.reports.html.case_query import CasePage, CaseQuery
from evalray.reports.html.cases import Json
from evalray.reports.html.held_cases import read_case
from evalray.reports.report import Report, build_report
from evalray.reports.viewer.case_index import CaseIndex
from evalray.reports.viewer.recent import Recent
from evalray.results.last_check import CHECK_FILE
from evalray.results.statistics import current_summary
from evalray.store.folder import FileGone, Folder
from evalray.store.index import RowsMoved
from evalray.store.layout import table_files
from evalray.store.preferences import judge_folders
from evalray.store.record import RunRecord, read_record
from evalray.store.tables import Tables

T = TypeVar("T")

_KEPT_CHARACTERS = 4_000_000
_MOST_READINGS = 3


def version_of(folder: Folder, record: RunRecord) -> str:
    """Changes whenever a page of the run may. It reads no rows."""
    files = [] if record.status == "finished" else [file.path for file in table_files(folder)]
    check = b""
    with suppress(FileGone):
        check = folder.read_bytes(CHECK_FILE)
    judges = [version_of(each, read_record(each)) for each in judge_folders(folder).values()]
    return digest(record.model_dump_json(), check.hex(), *files, *judges)


class Snapshot:
    """Each thing is made when it is first asked for, so none waits for another that it does not need."""

    def __init__(self, tables: Tables, version: str) -> None:
        self.tables = tables
        self.version = version
        self._made: Recent[Any] = Recent(most=2)
        self._parts: Recent[str] = Recent(_KEPT_CHARACTERS, len)

    def report(self) -> Report:
        tables = self.tables
        report: Report = self._made.get(
            "report", lambda: build_report(tables, summary=current_summary(tables))
        )
        return report

    def part(self, query: Mapping[str, str]) -> str:
        key = frozenset(query.items())
        return self._parts.get(key, lambda: served.render_part(self.tables, self.report(), query))

    def cases(self, query: CaseQuery) -> CasePage:
        index: CaseIndex = self._made.get("cases", lambda: CaseIndex(self.tables))
        return index.page(query)

    def case(self, dataset: int, case_id: str) -> Json | None:
        return read_case(self.tables, (dataset, case_id)) if dataset < len(self.tables.stored.cells) else None


class OpenRun:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._record = read_record(folder)
        self._snapshot: Snapshot | None = None
        self._refreshing = threading.Lock()

    @property
    def rows(self) -> int:
        """How many it will have, which is what its memory grows with."""
        return sum(c.cases * c.epochs * (1 + len(c.evaluators)) for c in self._record.cells)

    def refresh(self) -> Snapshot:
        """Catches up with the folder. Meanwhile `read` answers from the snapshot before."""
        with self._refreshing:
            # The version is taken first, so rows that arrive during the refresh lead to another.
            self._record = read_record(self._folder)
            version, earlier = version_of(self._folder, self._record), self._snapshot
            if earlier is not None and earlier.version == version:
                return earlier
            tables = earlier.tables if earlier else Tables(self._folder, self._record)
            self._snapshot = Snapshot(tables.refreshed(), version)
            return self._snapshot

    def read(self, answer: Callable[[Snapshot], T]) -> T:
        """From the rows that the run's page was last drawn from, unless a writer has moved them since."""
        snapshot = self._snapshot or self.refresh()
        for _ in range(_MOST_READINGS - 1):
            # DuckDB raises its own error when a file that it scans has gone.
            with suppress(RowsMoved, FileGone, duckdb.Error):
                return answer(snapshot)
            snapshot = self.refresh()
        return answer(snapshot)

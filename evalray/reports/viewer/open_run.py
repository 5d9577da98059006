"""A run that the viewer has open: its rows at one moment, and what has been worked out from them."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

import duckdb

from evalray.core.errors import EvalrayError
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
PATIENCE_SECONDS = 1.0
# A large run takes a while to read, and its writer may need the same processors.
_RESTS_PER_REFRESH = 3
_LONGEST_REST_SECONDS = 60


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

    def take_over(self, earlier: "Snapshot") -> None:
        """Makes what readers have asked of `earlier`, so that they need not wait for it again."""
        if "report" in earlier._made:
            self.report()
        if "cases" in earlier._made:
            self.cases(CaseQuery())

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
        self._background = ThreadPoolExecutor(1, "evalray-view-refresh")
        self._starting = threading.Lock()
        self._started: Future[None] | None = None
        self._rests_until = 0.0

    @property
    def rows(self) -> int:
        """How many it will have, which is what its memory grows with."""
        return sum(c.cases * c.epochs * (1 + len(c.evaluators)) for c in self._record.cells)

    def latest(self) -> Snapshot:
        """As `refresh`, if that is quick. A slow one goes on behind, and this gives the snapshot before."""
        if self._snapshot is None or self._has_finished_since(self._snapshot):
            return self.refresh()
        with self._starting:
            earlier = self._started
            is_due = earlier is None or (earlier.done() and time.monotonic() >= self._rests_until)
            if is_due:
                self._started = self._background.submit(self._refresh_and_rest)
            started = self._started
        assert started is not None
        wait([started], PATIENCE_SECONDS if is_due else 0)
        if started.done():
            started.result()
        return self._snapshot

    def _has_finished_since(self, snapshot: Snapshot) -> bool:
        """Then all of its rows have moved, and following them costs more than reading the run anew."""
        was_finished = snapshot.tables.stored.status == "finished"
        return not was_finished and read_record(self._folder).status == "finished"

    def _refresh_and_rest(self) -> None:
        began = time.monotonic()
        try:
            self.refresh()
        finally:
            if (took := time.monotonic() - began) > PATIENCE_SECONDS:
                self._rests_until = time.monotonic() + min(_RESTS_PER_REFRESH * took, _LONGEST_REST_SECONDS)

    def refresh(self) -> Snapshot:
        """Catches up with the folder. Meanwhile `read` answers from the snapshot before."""
        with self._refreshing:
            # The version is taken first, so rows that arrive during the refresh lead to another.
            self._record = read_record(self._folder)
            version, earlier = version_of(self._folder, self._record), self._snapshot
            if earlier is not None and earlier.version == version:
                return earlier
            tables = earlier.tables if earlier else Tables(self._folder, self._record)
            later = Snapshot(tables.refreshed(), version)
            if earlier is not None:
                with suppress(EvalrayError, duckdb.Error):  # The reader who asks for it is told.
                    later.take_over(earlier)
            self._snapshot = later
            return later

    def read(self, answer: Callable[[Snapshot], T]) -> T:
        """From the rows of the last refresh, unless a writer has moved them since."""
        snapshot = self._snapshot
        if snapshot is None or self._has_finished_since(snapshot):
            snapshot = self.refresh()
        for _ in range(_MOST_READINGS - 1):
            # DuckDB raises its own error when a file that it scans has gone.
            with suppress(RowsMoved, FileGone, duckdb.Error):
                return answer(snapshot)
            snapshot = self.refresh()
        return answer(snapshot)

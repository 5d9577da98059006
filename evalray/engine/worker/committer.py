"""Commits finished rows about once a second, on a thread that users' code cannot hold up."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable

import pyarrow as pa

from evalray.engine.worker.access import StoreAccess
from evalray.engine.worker.encoding import encoded, take_spans
from evalray.engine.worker.work import OpenUnit, Row
from evalray.store.journal import Journal
from evalray.store.reads import ReadLogs

INTERVAL = 1.0
# A unit that ends may ask for a commit at once, and quick units would make a great many files.
_SHORTEST_INTERVAL = 0.1


class Committer:
    def __init__(
        self,
        journal: Journal,
        reads: ReadLogs,
        access: StoreAccess,
        table: str,
        done: Callable[[int, int, BaseException | None], None],
        note: Callable[[str], None],
        awaited: Callable[[pa.Table], None] | None = None,
    ) -> None:
        """`done` is told of each commit: its rows, how many of them are errors, and any failure.

        `awaited` is given the rows themselves, and makes every flush a hurried one.
        """
        self._awaited = awaited
        self._journal = journal
        self._reads = reads
        self._table = table
        self._access = access
        self._done = done
        self._note = note
        self._rows: deque[tuple[OpenUnit, Row]] = deque()
        self._after: deque[Callable[[], object]] = deque()
        self._due = threading.Event()
        self._closed = False
        threading.Thread(target=self._serve, name="evalray-commit", daemon=True).start()

    def add(self, unit: OpenUnit, row: Row) -> None:
        self._rows.append((unit, row))

    def flush(self, then: Callable[[], object], *, hurry: bool = True) -> None:
        """Calls `then`, on the commit thread, once every row added so far is committed or lost."""
        self._after.append(then)
        if hurry or self._awaited:
            self._due.set()

    def close(self) -> None:
        self._closed = True
        self._due.set()

    def _serve(self) -> None:
        while not self._closed:
            self._due.wait(INTERVAL - _SHORTEST_INTERVAL)
            self._due.clear()
            waiting = [self._after.popleft() for _ in range(len(self._after))]
            wrote = self._commit()
            for then in waiting:
                then()
            if wrote:
                time.sleep(_SHORTEST_INTERVAL)

    def _commit(self) -> bool:
        units: dict[OpenUnit, list[Row]] = defaultdict(list)
        for _ in range(len(self._rows)):
            unit, row = self._rows.popleft()
            units[unit].append(row)
        try:
            if self._reads.has_unsaved:  # Even with no row, since a durable step may depend on them.
                self._access.write(self._reads.save)
            if not units:
                return False
            finished = [row for rows in units.values() for row in rows]
            table, spans = encoded(self._table, finished, self._note), take_spans(finished, self._note)
            # Evaluators get the rows as stored, so that they see now what `evalray score` would see later.
            table = self._journal.commit(**{self._table: table}, spans=spans, access=self._access)[
                self._table
            ]
        except Exception as error:  # This thread has no caller to raise to.
            self._done(0, 0, error)
            return True
        if self._awaited:
            self._awaited(table)
        start = 0
        for unit, rows in units.items():
            unit.tables.append(table.slice(start, len(rows)))
            start += len(rows)
        self._done(len(table), len(table) - table["error_type"].null_count, None)
        return True

"""The one writer of a run folder, from its lease to its last run.json."""

import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from evalray.core.errors import StoreError, UsageError
from evalray.core.warning import RunWarning
from evalray.stats.corpus import Aggregate
from evalray.store.aggregates import Key, aggregated_table
from evalray.store.batches import drop_batches
from evalray.store.cases import add_snapshot, drop_snapshots
from evalray.store.census import take_census
from evalray.store.compaction import compact
from evalray.store.folder import DamagedFile, FileGone, Folder
from evalray.store.index import Index
from evalray.store.layout import DAMAGED, FIGURES, PARTS, SUMMARY, SUPERSEDED, table_files
from evalray.store.lease import LEASES, Lease, holds_only_leases, taken_over
from evalray.store.pending import CellStanding, Pending, PendingQuery, all_pending, find_pending
from evalray.store.record import (
    RECORD_FILE,
    CellKey,
    CellRecord,
    Choice,
    Floor,
    GroupRecord,
    RunRecord,
    Stopping,
    now,
    package_versions,
    read_record,
)
from evalray.store.reruns import choose, reruns_file, with_earlier
from evalray.store.schema import FORMAT_VERSION, SCHEMAS
from evalray.store.steps import STEPS, drop_steps
from evalray.store.summary import summary_table
from evalray.store.tables import Tables
from evalray.store.workspaces import WORKSPACES, send_workspace

if TYPE_CHECKING:
    from evalray.datasets.snapshot import DatasetSnapshot

Wanted = Mapping[CellKey, Collection[str]]
"""Some cells, each with the names of some of its evaluators."""


class RunWriter:
    """A context manager. Leaving it between `begin` and `finish` marks the run unfinished."""

    def __init__(self, folder: Folder, note: Callable[[str], None]) -> None:
        self.folder = folder
        self.previous: RunRecord | None = None
        self.launch = 1
        self.trials: dict[str, list[RunWarning]] = {}
        """Those of the record. A new dict given here is kept by the next save."""
        self._note = note
        self._lease = Lease(folder, note)
        self._record = RunRecord(status="unfinished")
        self._saving = threading.RLock()
        self._tokens = 0
        self._cost = 0.0
        self._index: Index | None = None
        self._moved = False

    def __enter__(self) -> Self:
        self.folder.check_access()
        # Before the lease, so that a folder which is refused is left as it was.
        self._find_previous()
        self._lease.acquire(self._save_spending)
        try:
            self.previous = self._find_previous()
        except BaseException:
            self._lease.release()
            raise
        self._record = self.previous or self._record
        self.launch, self.trials = self._record.launch + 1, self._record.trials
        self.record_spending(self._record.spent_tokens, self._record.spent_cost)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if self._record.status == "running":
                self.abandon(str(error or "") or "The run was interrupted.")
            with suppress(StoreError):
                self._save_spending()
        finally:
            self._lease.release()
            self._close_index()

    @property
    def lost(self) -> bool:
        """Whether another writer has taken the folder over. From then on this one can change nothing."""
        return self._lease.lost

    @property
    def held_for(self) -> float:
        """The seconds for which the folder is surely this writer's."""
        return self._lease.held_for

    @property
    def renewal_failure(self) -> str | None:
        return self._lease.failure

    @property
    def must_stop(self) -> str | None:
        """Why this writer will not hold the folder again, once that is so."""
        if self.lost:
            return taken_over(self.folder)
        return self._lease.failure if self._lease.is_hopeless and not self.held_for else None

    @property
    def floors(self) -> dict[tuple[str, str, str], int]:
        """The launch from which a cell's outcomes count, for each that was ever forced to rerun."""
        return {each.key[:3]: each.launch for each in self._record.floors if each.evaluator is None}

    def add_cases(self, snapshot: "DatasetSnapshot", *, other_machines: bool = False) -> None:
        """Copies a snapshot into the run, unless a whole copy is there.

        Its workspaces are copied too if the workers may be on `other_machines`, as with any remote folder.
        """
        if not self.folder.is_file(RECORD_FILE):
            # Marks the folder as a run, so that the next launch accepts it if this one dies here.
            self._save()
        add_snapshot(self._lease, snapshot)
        if other_machines or not self.folder.is_local:
            for source, content in snapshot.workspaces.items():
                send_workspace(self._lease, source, content, self._note)

    def begin(
        self,
        cells: list[CellRecord],
        *,
        rerun_tasks: bool = False,
        rerun_evaluators: Wanted | None = None,
        groups: list[GroupRecord] | None = None,
        choice: Choice | None = None,
        tags: Mapping[str, str] | None = None,
        **changes: Any,
    ) -> None:
        """Makes `cells` the plan, and sets any others aside. `changes` are other fields of the record.

        A rerun holds until it is done, across any interruptions. No task of a `kept` cell runs again.
        """
        stored = self._record
        floors = {floor.key: floor for floor in stored.floors}
        for cell in cells:
            again = [*(rerun_evaluators or {}).get(cell.key, ())]
            for name in [*again, None] if rerun_tasks and not cell.kept else again:
                floor = Floor(
                    task=cell.task, model=cell.model, variant=cell.variant, evaluator=name, launch=self.launch
                )
                floors[floor.key] = floor
        reruns = stored.reruns
        if choice:
            cells = with_earlier(cells, stored)
            if not self._goes_on(choice, cells):
                self._choose(choice, [cell for cell in cells if not cell.kept])
                reruns = [*reruns, self.launch]
        groups = stored.groups if groups is None else groups
        keys, names = {cell.key for cell in cells}, {group.name for group in groups}
        changes.setdefault("set_aside", [cell for cell in stored.known_cells if cell.key not in keys])
        self._save(
            format_version=FORMAT_VERSION,
            status="running",
            stop_reason=None,
            launch=self.launch,
            cells=list(cells),
            groups=groups,
            groups_set_aside=[g for g in (*stored.groups_set_aside, *stored.groups) if g.name not in names],
            tags={**stored.tags, **(tags or {})},
            floors=list(floors.values()),
            reruns=reruns,
            choice=choice,
            versions=package_versions(),
            started_at=now(),
            ended_at=None,
            **changes,
        )

    def pending(
        self,
        *,
        tasks: bool = True,
        retry_errors: bool = True,
        wanted: Wanted | None = None,
        sample: int | None = None,
        seed: int = 0,
        scored: bool = False,
    ) -> Pending:
        """What the plan still needs. Its paths hold until `finish`, or until a journal merges them.

        `wanted` limits the work to its cells, which are then numbered in its order, and to the evaluators
        that it has for each. `sample` limits score work to that many outcomes.
        """
        cells = {cell.key: cell for cell in self._record.cells}
        if wanted is None:
            wanted = {key: [each.name for each in cell.evaluators] for key, cell in cells.items()}
        record = self._record.model_copy(update={"cells": [cells[key] for key in wanted]})
        request = PendingQuery(tasks, retry_errors, sample, seed, scored)
        return self._pending(record, request, [*wanted.values()])

    def standings(self, cells: list[CellRecord]) -> list[CellStanding]:
        """What is stored of cells that need not be in the plan, errors included and added scores apart."""
        record, request = (
            self._record.model_copy(update={"cells": cells}),
            PendingQuery(False, False, None, 0),
        )
        planned: list[Collection[str]] = [
            [each.name for each in cell.evaluators if not each.added] for cell in cells
        ]
        return self._pending(record, request, planned).cells if cells else []

    def _pending(
        self, record: RunRecord, request: PendingQuery, evaluators: list[Collection[str]]
    ) -> Pending:
        if not table_files(self.folder) and not record.choice:
            return all_pending(self.folder, record, request)
        index, _ = self._refresh()
        index.resolve(record)
        self._moved = index.has_moved()
        return find_pending(index, record, request, evaluators)

    @property
    def redone_in(self) -> int:
        rescored = (floor.launch for floor in self._record.floors if floor.evaluator)
        return max((*self._record.reruns, *rescored), default=0)

    def spent(self) -> tuple[int, float]:
        """The tokens and the cost of every launch so far, superseded work included."""
        if table_files(self.folder):
            self.record_spending(*self._refresh()[0].spent())
        return self._tokens, self._cost

    def record_spending(self, tokens: int, cost: float) -> None:
        """Takes totals over all launches. It does no I/O: the next heartbeat saves them."""
        self._tokens = max(self._tokens, tokens)
        self._cost = max(self._cost, cost)

    def finish(
        self,
        *,
        prune: bool = False,
        complete: bool = False,
        aggregates: Mapping[Key, Aggregate] | None = None,
        settle: Callable[[Tables], tuple[Tables, Mapping[Key, Aggregate]]] | None = None,
    ) -> None:
        """Publishes the tables and the summary. `prune` deletes superseded rows for good.

        `complete` vouches that all the work `pending` gave is stored, added evaluators apart.
        `aggregates` has the code of custom figures. `settle` may name other figures, and gives theirs.
        """
        if prune:
            self._save(set_aside=[], groups_set_aside=[])
        if not (complete and self._compact_clean()):
            while not self._compact(prune):
                pass
            assert self._index is not None
            drop_steps(self._lease, self._index, prune)
        self._close_index()
        self._sweep()
        tables = Tables(self.folder, self._record.model_copy(update={"status": "finished"}))
        tables.find_keys()
        tables, settled = settle(tables) if settle else (tables, {})
        if (figures := aggregated_table(tables, {**(aggregates or {}), **settled}, self._note)) is not None:
            self._lease.write_table(FIGURES, figures.schema, [figures])
        summary = summary_table(tables)
        self._lease.write_table(SUMMARY, summary.schema, [summary])
        self._save(
            status="finished", cells=tables.stored.cells, stop_reason=None, choice=None, ended_at=now()
        )

    def record_stopping(self, stopping: Stopping) -> None:
        self._save(stopping=stopping)

    def abandon(self, reason: str) -> None:
        """Marks the run unfinished, if it can. A run.json left as `running` resumes just as well."""
        if self._record.launch == self.launch:
            with suppress(StoreError):
                self._save(status="unfinished", stop_reason=reason, ended_at=now())

    def end_choice(self, reason: str) -> None:
        """The chosen cases have run, and others have no outcome."""
        self._save(status="unfinished", stop_reason=reason, choice=None, ended_at=now())

    def _goes_on(self, choice: Choice, cells: list[CellRecord]) -> bool:
        """Whether the same command was stopped before its chosen cases had run."""
        plans = [
            [(c.key, c.fingerprint, c.dataset, c.epochs) for c in each if not c.kept]
            for each in (cells, self._record.cells)
        ]
        return choice == self._record.choice and plans[0] == plans[1]

    def _choose(self, choice: Choice, cells: list[CellRecord]) -> None:
        after = self._record.model_copy(update={"cells": cells, "launch": self.launch})
        keys = choose(self._refresh()[0], self._record, after, choice.case_ids, choice.failed)
        self._lease.write_table(reruns_file(self.launch), keys.schema, [keys])

    def _find_previous(self) -> RunRecord | None:
        if self.folder.is_file(""):
            raise UsageError(f"{self.folder.uri} is a file, and a run needs a folder. Choose another.")
        names = [name for name in self.folder.names() if not name.startswith(".") and name != "lost+found"]
        if RECORD_FILE in names:
            found = read_record(self.folder)
            return found if found.launch else None
        if foreign := [name for name in names if name != LEASES or not holds_only_leases(self.folder)]:
            raise UsageError(
                f"{self.folder.uri} is not empty and is not a run: it holds {foreign[0]} and no "
                f"{RECORD_FILE}. Choose a new or empty folder."
            )
        return None

    def _save(self, **changes: Any) -> None:
        with self._saving:
            spending = {"spent_tokens": self._tokens, "spent_cost": self._cost}
            record = self._record.model_copy(update={**changes, **spending, "trials": self.trials})
            self._lease.write(RECORD_FILE, record.to_bytes())
            self._record = record

    def _save_spending(self) -> None:
        saved = self._record
        changed = (self._tokens, self._cost) != (saved.spent_tokens, saved.spent_cost)
        if changed and saved.launch == self.launch:
            self._save()

    def _refresh(self) -> tuple[Index, list[str]]:
        """The index of the folder as it is now, and the damaged files that were set aside."""
        self._index = self._index or Index(self.folder)
        damaged = self._index.refresh()
        if damaged and self._record.status == "finished":
            self._save(status="unfinished", stop_reason="A file was damaged.")
        for path, message in damaged.items():
            self._lease.check()
            self.folder.move(path, f"{DAMAGED}/{path}")
            self._note(f"{message} It was moved to {DAMAGED}/, and its work is due again.")
        return self._index, list(damaged)

    def _compact_clean(self) -> bool:
        """False if it takes the index to tell which rows to publish, or what became of a file."""
        if self._moved or self.folder.names(STEPS):
            return False
        with suppress(DamagedFile, FileGone):
            if census := take_census(self.folder, self._record.cells):
                counts, checked = census.row_counts, self._index.row_counts if self._index else ()
                self._close_index()
                self.record_spending(census.tokens, census.cost)
                for table in SCHEMAS:
                    compact(self._lease, table, self.launch, counts, census.current(table), checked=checked)
                return True
        return False

    def _compact(self, prune: bool) -> bool:
        """False if a file went away meanwhile, as when an actor of a lost launch is still merging."""
        index, damaged = self._refresh()
        if damaged:
            place = self.folder.describe(damaged[0])
            raise StoreError(f"{place} was damaged. Run the same command again to redo its work.")
        index.resolve(self._record)
        # Before any row is pruned, since its price could not be added up afterwards.
        self.record_spending(*index.spent())
        self._save_spending()
        counts = index.row_counts
        try:
            for table in SCHEMAS:
                current, replaced = index.current(table), [] if prune else index.replaced(table)
                compact(self._lease, table, self.launch, counts, current, replaced, checked=counts)
        except FileGone:
            if counts.keys() <= set(table_files(self.folder)):
                raise
            return False
        return True

    def _sweep(self) -> None:
        for launch in self.folder.names(PARTS):
            if launch.isdecimal() and int(launch) <= self.launch:
                self._lease.remove(f"{PARTS}/{launch}")
        self._lease.remove(WORKSPACES)
        drop_batches(self._lease, self._note)
        drop_snapshots(self._lease, keep={cell.dataset for cell in self._record.known_cells})
        for directory in (PARTS, "spans", *(f"{SUPERSEDED}/{table}" for table in SCHEMAS), SUPERSEDED):
            self.folder.delete_if_empty(directory)

    def _close_index(self) -> None:
        if self._index is not None:
            self._index.close()
            self._index = None

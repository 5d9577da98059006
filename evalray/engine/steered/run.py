"""The driver's side of a steering: it passes scores on, and turns the answers into limits on the work.

Where all cells can run at once, one pipeline runs, and a horizon moves ahead of the complete prefix.
Where they cannot, the run goes in turns, each a round of pipelines over a longer prefix.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from evalray.core.plan import cell_label
from evalray.core.steering import Steering
from evalray.engine.coordinator.coordinator import Coordinator
from evalray.engine.coordinator.protocol import UNLIMITED, Bounds, Unit
from evalray.engine.spec import WorkerSpec, as_resources
from evalray.engine.steered.order import Order, ordered_units, within
from evalray.engine.worker.score_rows import unpacked_scores
from evalray.store.folder import Folder
from evalray.store.pending import Pending, PendingCases
from evalray.store.record import CellRecord, RunRecord, Stopping
from evalray.store.selection import fetched
from evalray.store.steering_rows import SOURCES, steering_rows
from evalray.store.writer import RunWriter

_INTERVAL = 0.04
# Rows beyond the complete prefix are queued, in flight or being scored. With fewer, permits would idle.
_LEAD_IN_CAPS = 6
_LEAD_SHARE = 1 / 6
_FIRST_TURN = 128
_TURN_GROWTH = 3

RunSteering = Steering[Folder, RunRecord, Stopping]


class SteeredRun:
    """Cells are numbered as in the plan."""

    def __init__(
        self,
        steering: RunSteering,
        writer: RunWriter,
        record: RunRecord,
        cells: Sequence[CellRecord],
        note: Callable[[str], None],
    ) -> None:
        """`record` is what the run will be, with any kept cells. The steering may refuse it."""
        courses = steering.begin(writer.folder, record)
        self._steering, self._writer, self._record, self._cells = steering, writer, record, cells
        self._note = note
        self._needs = [set(courses[cell.key].needs) for cell in cells]
        shared: dict[tuple[str, bytes], Order] = {}
        self._orders: list[Order] = []
        for cell in cells:
            ranks = np.asarray(courses[cell.key].ranks, np.int64)
            if (key := (cell.dataset, ranks.tobytes())) not in shared:
                shared[key] = Order(writer, cell.dataset, ranks)
            self._orders.append(shared[key])
        self._draws = max(int(order.ranks[-1]) for order in self._orders) + 1
        before = record.stopping.cells if record.stopping and record.stopping.decision is not None else []
        self._earlier_stops = {each.key: each.draws for each in before}
        self._standing = steering.standing()
        self._stopped: frozenset[int] = frozenset()
        self._takes_turns = self._has_horizon = False
        self._cap = 1
        self._lock = threading.Lock()
        self.failure: Exception | None = None

    def stopping(self) -> Stopping:
        needed = sorted(set[str]().union(*self._needs))
        with self._lock:
            return self._steering.stopping().model_copy(update={"evaluators": needed})

    def finder(self, find: Callable[[], Pending]) -> Callable[[], Pending]:
        """As `find`, but it tells the stored scores, and leaves out the cases of cells that have stopped."""
        if kept := {c.key: [e.name for e in c.evaluators] for c in self._record.cells if c.kept}:
            self._tell_stored(self._writer.pending(tasks=False, retry_errors=False, wanted=kept, scored=True))

        def look() -> Pending:
            self._tell_stored(pending := find())
            with self._lock:
                self._look()
            cells = [
                replace(each, new=0, changed=0, retried=0) if number in self._stopped else each
                for number, each in enumerate(pending.cells)
            ]
            tasks = [each for each in pending.tasks if each.cell not in self._stopped]
            return replace(pending, tasks=tasks, cells=cells)

        return look

    def next_round(
        self, pending: Pending, spec: WorkerSpec, resources: Sequence[Mapping[str, float]], cap: int
    ) -> Pending:
        """What to run of the work that is left."""
        pending = self._retries_first(pending)
        running = {work.cell for work in pending.tasks}
        scored_later = any(
            scorer.resources and scorer.name in self._needs[cell]
            for cell in running
            for scorer in spec.cells[cell].scorers
        )
        weights = {spec.cells[cell].weights for cell in running}
        shapes = {as_resources(resources[cell]) for cell in running}
        # Local weights and a service get a pipeline each where there is a GPU.
        self._takes_turns = scored_later or len(weights) > 1 or len(shapes) > 1
        self._cap, self._has_horizon = cap, False
        if not running:
            return pending
        awaited = [work for work in pending.scores if self._needs[work.cell].intersection(work.needs)]
        asking = {scorer.name for scorer in spec.scorers() if scorer.resources}
        if awaited and (self._takes_turns or any(asking.intersection(work.needs) for work in awaited)):
            return replace(pending, tasks=[], scores=awaited)
        first = min(int(self._orders[work.cell].ranks_of(work).min()) for work in pending.tasks)
        # The steering then waits for rows that no work will bring, such as a kept cell's.
        is_blind = not awaited and first >= max(self._standing.next_look, self._standing.reached + 1)
        if not self._takes_turns:
            self._has_horizon = not is_blind
            return pending
        end = max(_FIRST_TURN, self._standing.next_look, first * _TURN_GROWTH)
        is_last = is_blind or end * 2 > self._draws
        return replace(
            pending, tasks=within(pending.tasks, self._orders, math.inf if is_last else end), scores=[]
        )

    def units(self, tasks: Sequence[PendingCases], spec: WorkerSpec, name: str) -> list[Unit]:
        """None where the round is a turn, whose work is cut as that of any run."""
        return [] if self._takes_turns else ordered_units(tasks, self._orders, spec, self._cap, name)

    @contextmanager
    def following(self, coordinator: Coordinator, batched: Callable[[], bool]) -> Iterator[None]:
        """For the length of a round. A thread does it, since a call to a dead cluster may never return."""
        ended, begun = threading.Event(), threading.Event()

        def follow() -> None:
            pause = 0.0
            while not ended.wait(pause):
                try:
                    scores = coordinator.steer(self._bounds(batched()))
                except Exception:  # The monitor reports a cluster that has gone.
                    return
                finally:
                    begun.set()
                pause = 0.0 if scores else _INTERVAL
                try:
                    if scores:
                        with self._lock:
                            if not ended.is_set():  # The store has the last word on a round.
                                self._steering.tell(steering_rows(unpacked_scores(scores), self._record))
                                self._look()
                except Exception as error:  # This thread has no caller to raise to.
                    self.failure = error
                    return

        threading.Thread(target=follow, name="evalray-steering", daemon=True).start()
        try:
            begun.wait()
            yield
        finally:
            ended.set()
        if self.failure:
            raise self.failure

    def _retries_first(self, pending: Pending) -> Pending:
        """A settled run that tries its errors again will most likely stop where it did."""
        stops, self._earlier_stops = self._earlier_stops, {}
        if not stops:
            return pending
        needed = (
            self._orders[work.cell].before(work, stops.get(self._cells[work.cell].key, 0))
            for work in pending.tasks
        )
        tasks = [work for work in needed if len(work.rows)]
        is_only_errors = sum(len(work.rows) for work in tasks) <= sum(each.retried for each in pending.cells)
        return replace(pending, tasks=tasks) if is_only_errors and (tasks or pending.scores) else pending

    def _bounds(self, batched: bool) -> Bounds:
        standing = self._standing
        if not self._has_horizon:
            return Bounds(UNLIMITED, self._stopped)
        rows = sum(c.cases * c.epochs for n, c in enumerate(self._cells) if n not in self._stopped)
        # A provider's batch may take hours, so there are few of them, as there are few turns.
        share, least = (_TURN_GROWTH - 1, _FIRST_TURN) if batched else (_LEAD_SHARE, 1)
        lead = max(_LEAD_IN_CAPS * self._cap * self._draws / max(rows, 1), standing.reached * share, least)
        return Bounds(max(standing.next_look, standing.reached + math.ceil(lead)), self._stopped)

    def _tell_stored(self, pending: Pending) -> None:
        folder = self._writer.folder
        with self._lock:
            for selection in fetched(folder, pending.scored):
                for table in selection.scan(folder, SOURCES):
                    self._steering.tell(steering_rows(table, self._record))

    def _look(self) -> None:
        self._standing = standing = self._steering.standing()
        stopped = {
            n for n, cell in enumerate(self._cells) if standing.settled or cell.key in standing.stopped
        }
        fresh, self._stopped = sorted(stopped - self._stopped), frozenset(stopped)
        prefixes = [standing.stopped.get(self._cells[number].key, standing.reached) for number in fresh]
        drawn = [
            self._orders[number].cases_in(prefix) for number, prefix in zip(fresh, prefixes, strict=True)
        ]
        for note in _stop_notes([self._cells[number] for number in fresh], drawn):
            self._note(note)


def _stop_notes(cells: Sequence[CellRecord], drawn: Sequence[int]) -> Iterator[str]:
    """A suite's cells stop together, and are named by their model."""
    together: dict[tuple[str, str, str], list[tuple[CellRecord, int]]] = defaultdict(list)
    for cell, cases in zip(cells, drawn, strict=True):
        together[cell.model, cell.variant, "" if cell.model or cell.variant else cell.task].append(
            (cell, cases)
        )
    for (*who, _), stopped in together.items():
        used, whole = sum(cases for _, cases in stopped), sum(cell.cases for cell, _ in stopped)
        task = "" if len(stopped) > 1 else stopped[0][0].task
        if used < whole:
            yield f"{cell_label(task, *who)} stops after {used:,} of {whole:,} cases."

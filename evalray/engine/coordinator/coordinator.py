"""The one place that knows the whole run: it deals out work, leases permits and keeps count.

It reads no row and does no I/O. Calls to it are serialised: by Ray as an actor, or by a lock inline.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from evalray.core.messages import Usage
from evalray.core.progress import LaunchProgress
from evalray.core.scope import Endpoint
from evalray.engine.coordinator.backlog import Backlog
from evalray.engine.coordinator.budget import Budget
from evalray.engine.coordinator.crashes import Crashes
from evalray.engine.coordinator.endpoints import EndpointState
from evalray.engine.coordinator.lookahead import Lookahead
from evalray.engine.coordinator.permits import Limit
from evalray.engine.coordinator.protocol import (
    OPEN_TICKETS,
    RUN_LIMIT,
    Bounds,
    Claim,
    Demand,
    Grant,
    Rerun,
    Reservation,
    Status,
    Stop,
    Unit,
    WorkerReport,
    endpoint_key,
    task_group,
)
from evalray.engine.coordinator.tenure import Tenure
from evalray.engine.coordinator.waits import Waits

_SILENCE = 30.0
# The first actor to start would otherwise take the whole cap, and with it all of a small run.
_HEAD_START = 2.0
_LONGEST_RETRY = 0.2
# Of more lanes than this, workers cannot have a unit open for each, and a share kept for it would idle.
_MOST_LANES_KEPT = 32


@dataclass
class _Worker:
    last_report: float
    node: str
    units: dict[str, Unit] = field(default_factory=dict)
    arriving: dict[str, Unit] = field(default_factory=dict)
    """Claimed, and not yet part of the worker's demands."""
    in_flight: int = 0
    batched: int = 0
    idle: bool = True
    has_work: bool = False
    """As it last said. A silent worker is taken for idle, and this stays."""


class Coordinator:
    def __init__(
        self,
        limits: dict[str, int],
        budget: Budget,
        wait_for_model: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock = clock
        self._limits = {name: Limit(size) for name, size in limits.items()}
        self._budget = budget
        self._wait_for_model = wait_for_model
        self._endpoints: dict[tuple[str, str], EndpointState] = {}
        self._lanes: dict[str, deque[Unit]] = {}
        self._workers: dict[str, _Worker] = {}
        self._by_actor: dict[str, str] = {}
        self._crashes = Crashes()
        self._backlog = Backlog(1)
        self._waits = Waits()
        self._lookahead = Lookahead()
        self._dropped: dict[str, str] = {}
        self._stop: Stop | None = None
        self._notes: list[str] = []
        self._said: set[str] = set()
        self._tenure = Tenure(self._notes.append)
        self._counts: Counter[str] = Counter()
        self._cost = self._replayable_cost = 0.0
        self._actors = 1
        self._claimants: set[str] = set()
        self._first_claim = 0.0

    def load(self, units: list[Unit], actors: int) -> None:
        """Starts a pipeline. The workers of the one before are gone."""
        for worker in self._workers:
            self._reclaim(worker)
        self._workers, self._by_actor, self._lanes = {}, {}, {}
        self._actors, self._claimants, self._backlog = actors, set(), Backlog(actors)
        for unit in units:
            self._lanes.setdefault(unit.lane, deque()).append(unit)

    def join(self, worker: str, actor_id: str, node: str = "") -> None:
        """Ray keeps the id when it restarts an actor, so a second worker with one id means a death."""
        if (dead := self._by_actor.get(actor_id)) in self._workers:
            self._remove_dead(str(dead))
            self._suspect(str(dead))
        self._by_actor[actor_id] = worker
        self._workers[worker] = _Worker(self._clock(), node)

    def join_for(self, worker: str, unit_id: str, node: str = "") -> Claim:
        """Joins for one unit. Ray retries a unit whose process died, so the unit stands for the actor."""
        if self.is_halted():
            return Claim(exhausted=True)
        self.join(worker, unit_id, node)
        return Claim(rerun=self.open(worker, unit_id))

    def lose(self, nodes: set[str]) -> None:
        """The workers of these nodes are dead, and none of their rows is to blame."""
        for worker in [name for name, state in self._workers.items() if state.node in nodes]:
            self._remove_dead(worker)
            self._crashes.lost(worker)

    def has_work_out(self) -> bool:
        """Some live worker holds a unit, if only to load a model for it."""
        return any(state.units or not state.idle for state in self._workers.values())

    def leave(self, worker: str, report: WorkerReport) -> None:
        self.sync(worker, report)
        self._workers.pop(worker, None)
        self._tenure.forget(worker)

    def claim(self, worker: str, sated: frozenset[str], room: float = 1.0) -> Claim:
        """The next units of lanes other than the `sated`, until their shares fill the `room` of a ticket.

        Lanes come by rank, then by how few units the worker has open.
        """
        self._drop_unwanted()
        state = self._workers.get(worker)
        if self._stop or not self._lanes or state is None:
            return Claim(exhausted=True)
        if not self._claimants:
            self._first_claim = self._clock()
        self._claimants.add(worker)
        wanted = [lane for lane in self._lanes if lane not in sated]
        if not wanted or len(sated) >= OPEN_TICKETS or self._tenure.is_paused(self._clock()):
            return Claim()
        if not (wanted := [lane for lane in wanted if self._lookahead.admits(self._lanes[lane][0])]):
            return Claim(held_back=True)
        open_units = Counter(unit.lane for unit in state.units.values())
        wanted.sort(key=lambda lane: (self._lanes[lane][0].rank, open_units[lane]))
        claims = []
        for unit in self._deal(wanted):
            state.units[unit.id] = state.arriving[unit.id] = unit
            claims.append(Claim(unit, self.open(worker, unit.id)))
            if (room := room - unit.share) <= 0:
                break
        return replace(claims[0], more=tuple(claims[1:]))

    def steer(self, bounds: Bounds) -> list[bytes]:
        """Gives the scores committed since the last call. A pipeline that can no longer move is ended."""
        now, scores = self._clock(), self._lookahead.follow(bounds)
        self._drop_unwanted()
        may_deal = not self._lanes or any(self._lookahead.admits(units[0]) for units in self._lanes.values())
        can_move = bool(scores) or may_deal or self.has_work_out() or self._backlog.awaits_scoring(now)
        if self._lookahead.is_stuck(can_move, now):
            self._lanes = {}
        return scores

    def open(self, worker: str, unit_id: str) -> Rerun | None:
        if worker in self._workers:
            self._workers[worker].idle, self._workers[worker].has_work = False, True
        self._backlog.opened(unit_id)
        return self._crashes.opened(worker, unit_id)

    def pass_on(self, block: str, size: int, may_wait: bool) -> bool:
        """Whether a block may go to the scoring stage that will `open` it. If not, ask again later."""
        now = self._clock()
        scoring = any(
            not state.idle or now - state.last_report > _SILENCE  # An evaluator may be holding its process.
            for name, state in self._workers.items()
            if name not in self._claimants
        )
        if may_wait and not self._stop and not self._backlog.has_room(scoring, now):
            return False
        self._backlog.add(block, size, now)
        return True

    def watch(
        self, worker: str, row: str | None, alone: bool, cleared: list[str], ran_for: float = 0
    ) -> None:
        self._crashes.clear(worker, cleared)
        if row is not None:
            self._crashes.watch(worker, row, alone, self._clock() - ran_for)

    def waiting(self, worker: str, description: str, seconds: float) -> None:
        """Names the work that a worker has been at for longest."""
        if worker in self._workers:
            self._waits.tell(worker, description, seconds, self._clock())

    def sync(self, worker: str, report: WorkerReport) -> Grant:
        now = self._clock()
        self._count(report)
        state = self._workers.get(worker)
        if state is None:
            return Grant({}, {}, {}, frozenset(), Stop("Another worker has taken this one's place."))
        state.last_report, state.in_flight, state.idle = now, report.in_flight, report.idle
        state.has_work, state.batched = not report.idle, report.batched
        for unit_id in report.queued:
            state.arriving.pop(unit_id, None)
        for unit_id in report.closed:
            state.units.pop(unit_id, None)
        self._crashes.clear(worker, report.cleared)
        self._budget.restate(worker, report.reserved_tokens, report.reserved_cost)
        lanes: dict[str, int] = {}
        for name, demands in report.limits.items():
            lanes |= self._lease(name, worker, demands, now)
        models = {
            endpoint_key(model.endpoint): self._endpoint(model.endpoint).sync(worker, model, now)
            for model in report.models
        }
        given_up = {key: each.given_up for key, each in self._endpoints.items() if each.given_up}
        paused, held_for = self._tenure.is_paused(now), self._tenure.left(now)
        dropped = self._lookahead.stopped.union(self._dropped)
        return Grant(lanes, models, given_up, dropped, self._stop, paused, held_for)

    def reserve(self, worker: str, endpoint: Endpoint, estimate: Usage) -> Reservation:
        """Books one request against the endpoint's rate limits and the run's budget."""
        now, state, budget = self._clock(), self._endpoint(endpoint), self._budget
        usage = state.expected(estimate)
        cost = endpoint.cost(usage)
        if cost is None and budget.max_cost is not None:
            reason = f"A cost budget needs prices. Give {endpoint.name} an input_price and an output_price."
            self.stop(Stop(reason, "usage"))
        if self._stop or (budget.has_reservations and budget.exceeded_by(usage.total_tokens, cost or 0)):
            return Reservation(retry_in=0.05)
        # With nothing else in flight, a guess at the reply's length must not strand what is left.
        if spent := budget.exceeded_by(estimate.total_tokens, endpoint.cost(estimate) or 0):
            self.stop(Stop(spent, at_once=False))
            return Reservation(retry_in=0.05)
        if self._tenure.is_paused(now):
            return Reservation(retry_in=_LONGEST_RETRY)
        if (wait := state.wait(now)) > 0:
            return Reservation(retry_in=min(wait, _LONGEST_RETRY))
        state.book(endpoint, usage.total_tokens, now)
        budget.reserve(worker, usage.total_tokens, cost or 0)
        return Reservation(usage.total_tokens, cost or 0)

    def stop(self, stop: Stop) -> None:
        if self._stop is None or (stop.at_once and not self._stop.at_once):
            self._stop = stop

    def is_halted(self) -> bool:
        return bool(self._stop and self._stop.at_once)

    def vouch(self, until: float, failure: str | None = None) -> None:
        """The driver's lease holds `until` then, on this clock. `failure` says why it is not renewed."""
        self._tenure.vouch(until, failure, self._clock())

    def held_for(self) -> float:
        return self._tenure.left(self._clock())

    def store_tried(self, worker: str, thread: int, failure: str | None) -> None:
        """The run pauses while any thread's latest try has failed."""
        if state := self._workers.get(worker):
            state.last_report = self._clock()
        self._tenure.store_tried(worker, thread, failure)

    def status(self) -> Status:
        now, counts = self._clock(), self._counts
        for worker, state in self._workers.items():
            # Its units stay with it: a worker that is only slow would make them be paid for twice.
            if now - state.last_report > _SILENCE:
                self._reclaim(worker)
                state.in_flight, state.idle, state.arriving = 0, True, {}
        notes = self._notes.copy()
        self._notes.clear()
        reports = {worker: state.last_report for worker, state in self._workers.items() if state.has_work}
        progress = LaunchProgress(
            done=counts["done"],
            errors=counts["errors"],
            in_flight=sum(state.in_flight for state in self._workers.values()),
            batched=sum(state.batched for state in self._workers.values()),
            scores_done=counts["scores"],
            tokens=counts["tokens"],
            cost=self._cost,
            waiting_for=self._waits.longest(reports, now),
        )
        return Status(
            progress,
            notes,
            self._stop,
            dropped=list(dict.fromkeys(self._dropped.values())),
            busy=not all(state.idle for state in self._workers.values()),
            workers=len(self._claimants),
            deaths=self._crashes.deaths,
            abandoned_threads=counts["threads"],
            at=now,
            replayable=(counts["replayable"], self._replayable_cost),
        )

    def _deal(self, lanes: list[str]) -> Iterator[Unit]:
        """One claim takes only a part of each lane, so that the other actors get some of it too.

        It takes only one rank, so that the lanes advance together.
        """
        for lane in lanes:
            units = self._lanes[lane]
            rank = units[0].rank
            for _ in range(max(1, len(units) // (2 * self._actors))):
                if units[0].rank != rank:
                    break
                yield units.popleft()

    def _drop_unwanted(self) -> None:
        dropped = self._lookahead.stopped.union(self._dropped)
        for lane, units in list(self._lanes.items()):
            while units and units[0].needs is None and task_group(units[0].cell) in dropped:
                units.popleft()
            if not units:
                del self._lanes[lane]

    def _count(self, report: WorkerReport) -> None:
        self._lookahead.score_rows += report.score_rows
        self._counts.update(
            done=report.done,
            errors=report.errors,
            scores=report.scores,
            tokens=report.tokens,
            threads=report.abandoned_threads,
            replayable=report.replayable_tokens,
        )
        self._replayable_cost += report.replayable_cost
        self._cost += report.cost
        self._budget.tokens += report.tokens
        self._budget.cost += report.cost
        if report.done or report.scores:
            self._crashes.progressed(report.done - report.errors)
        for group, reason in report.dropped.items():
            if group not in self._dropped:
                if reason not in self._dropped.values():
                    self._notes.append(reason)
                self._dropped[group] = reason
        if report.printed:
            self._notes.append(report.printed)
        for note in report.notes:
            if note not in self._said:
                self._said.add(note)
                self._notes.append(note)
        if report.stop:
            self.stop(report.stop)

    def _lease(self, limit: str, worker: str, demands: dict[str, Demand], now: float) -> dict[str, int]:
        if limit != RUN_LIMIT:
            return self._limits[limit].lease(worker, demands)
        next_units = [
            units[0] for units in self._lanes.values() if units and self._lookahead.admits(units[0])
        ]
        next_units += [unit for state in self._workers.values() for unit in state.arriving.values()]
        coming = {unit.lane for unit in next_units if unit.needs is None}
        starting = len(self._claimants) < self._actors and now - self._first_claim < _HEAD_START
        return self._limits[limit].lease(
            worker,
            demands,
            coming if len(coming) <= _MOST_LANES_KEPT else (),
            self._actors if starting else 1,
        )

    def _endpoint(self, endpoint: Endpoint) -> EndpointState:
        key = endpoint_key(endpoint)
        if key not in self._endpoints:
            self._endpoints[key] = EndpointState(endpoint, self._wait_for_model, self._notes.append)
        return self._endpoints[key]

    def _reclaim(self, worker: str) -> None:
        for limit in self._limits.values():
            limit.reclaim(worker)
        for endpoint in self._endpoints.values():
            endpoint.reclaim(worker)
        self._budget.restate(worker, 0, 0.0)
        self._tenure.forget(worker)

    def _remove_dead(self, worker: str) -> None:
        self._reclaim(worker)
        for unit in reversed(self._workers.pop(worker).units.values()):
            self._lanes.setdefault(unit.lane, deque()).appendleft(unit)

    def _suspect(self, worker: str) -> None:
        self._crashes.died(worker, self._clock())
        if self._crashes.deaths == 1:
            self._notes.append("A worker process died. What it had not committed runs again.")
        if self._crashes.hopeless:
            reason = (
                f"Worker processes have died {self._crashes.deaths} times and the run is not advancing. "
                "Run a few cases with --inline to see why, or check for a lack of memory."
            )
            self.stop(Stop(reason))

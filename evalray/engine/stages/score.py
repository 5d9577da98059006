"""The stage for evaluators that only compute. They run on the main thread, where signals work."""

import inspect
import time
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NoReturn

import pyarrow as pa

from evalray.core.errors import ModelError, StoreError
from evalray.core.loops import run_sync
from evalray.core.messages import Usage
from evalray.core.plan import PLAIN_EVALUATOR_TIMEOUT
from evalray.core.scope import Endpoint, current_scope
from evalray.engine.coordinator.coordinator import Coordinator
from evalray.engine.coordinator.protocol import Rerun, Stop, WorkerReport
from evalray.engine.failure import Failure
from evalray.engine.spec import Scorer, WorkerSpec
from evalray.engine.stages import scoring
from evalray.engine.stages.packing import Route, outcomes_of, routes_of
from evalray.engine.stalls.serial import SerialLimit
from evalray.engine.worker.access import StoreAccess
from evalray.engine.worker.client import new_worker_name
from evalray.engine.worker.committer import INTERVAL
from evalray.engine.worker.score_rows import packed_scores
from evalray.engine.worker.work import Row, to_rows, to_table
from evalray.engine.worker.worker import SetUpError, setting_up
from evalray.fingerprint.reads import Reader, current_log
from evalray.models.sdk.hooks import install
from evalray.models.sdk.owners import strays
from evalray.models.standalone import Standalone
from evalray.store.folder import Folder
from evalray.store.journal import commit_part
from evalray.store.reads import ReadLogs
from evalray.store.schema import SCORES


def score_unit(unit: pa.Table, spec: WorkerSpec, coordinator: Coordinator) -> None:
    routes = list(routes_of(unit, spec, waiting=False))
    if not routes:
        return
    name = new_worker_name()
    claim = coordinator.join_for(name, routes[0].id)
    if claim.exhausted:
        return
    if spec.endpoints is not None:
        install()
    report = WorkerReport(idle=True)
    scope, log = current_scope.set(_NoModels(spec.endpoints)), current_log.set(None)
    reads = _read_logs(spec.id, spec.folder, spec.readers(tasks=False))
    try:
        limit, access = SerialLimit(coordinator, name), StoreAccess(coordinator, name)
        outcomes, scored, since = outcomes_of(unit), [], time.monotonic()
        for route in routes:
            scored.append(_score(outcomes[route.rows], route, spec, claim.rerun, limit, reads))
            if route is routes[-1] or time.monotonic() - since > INTERVAL:
                rows, scored, since = pa.concat_tables(scored).combine_chunks(), [], time.monotonic()
                access.write(reads.save)
                commit_part(spec.folder, spec.launch, f"{route.id}-{route.rows.stop}", rows, access)
                report.scores += len(rows)
                if spec.steered:
                    report.score_rows.append(packed_scores(rows))
    except SetUpError as error:
        report.stop = Stop(str(error), error.kind)
    except StoreError as error:
        report.stop = Stop(str(error))
    finally:
        current_scope.reset(scope)
        current_log.reset(log)
        report.notes += strays.warnings()
        coordinator.leave(name, report)


@lru_cache(maxsize=1)
def _read_logs(launch_id: str, folder: Folder, readers: frozenset[Reader]) -> ReadLogs:
    """They outlast a unit, so that a file is hashed and saved once."""
    return ReadLogs(folder, readers)


class _NoModels(Standalone):
    """Calls from this stage would go one at a time, uncounted and outside every limit."""

    # To an SDK's request it is a case that is over: the request is sent, and counted among the strays.
    ended, cut_short = True, False

    def __init__(self, endpoints: tuple[Endpoint, ...] | None) -> None:
        super().__init__("")
        self.endpoints = endpoints

    async def admit(self, endpoint: Endpoint, estimate: Usage) -> NoReturn:
        raise ModelError("An evaluator that calls a model must be async, or have a `concurrency`.")


def _score(
    unit: pa.Table, route: Route, spec: WorkerSpec, rerun: Rerun | None, limit: SerialLimit, reads: ReadLogs
) -> pa.Table:
    """After a crash, each row is announced before it is scored, so that the next crash names its cause."""
    watch = partial(limit.coordinator.watch, limit.name)
    watched: list[str] = []
    every_outcome = cache(partial(to_rows, unit, {}))
    tables = []
    for scorer in route.scorers:
        with setting_up(f'The evaluator "{scorer.name}"'):
            evaluator = scorer.evaluator.open()
            evaluate = partial(_evaluate, scorer, evaluator.entry_point())
        verdicts = []
        current_log.set(reads.of(scorer.reader))
        scored, left = (None, unit) if rerun else scoring.column_scores(unit, scorer, spec.launch)
        if scored is not None:
            tables.append(scored)
        if not len(left):
            continue
        with limit.of(evaluator.timeout or PLAIN_EVALUATOR_TIMEOUT):
            for outcome in every_outcome() if left is unit else to_rows(left, {}):
                if outcome["status"] != "ok":
                    columns = scoring.TASK_FAILED
                elif rerun and (key := scoring.score_key(outcome, scorer)) in rerun.blamed:
                    columns = scoring.error_columns(Failure.killed(rerun.blamed[key], limit.limit))
                else:
                    if rerun:
                        cleared, watched = watched, [key]
                        watch(key, True, cleared)
                    before = strays.count
                    columns = _verdict(scorer, evaluate, outcome, evaluator.retries, limit)
                    if strays.count != before:
                        columns = columns | {"cost_incomplete": True}
                verdicts.append(columns)
        tables.append(scoring.score_table(left, scorer, spec.launch, to_table(verdicts, SCORES)))
    if rerun:
        watch(None, True, watched)
    return pa.concat_tables(tables)


def _evaluate(scorer: Scorer, evaluate: Callable[..., Any], outcome: Row) -> Row:
    verdict = evaluate(scoring.evaluation_data(outcome, scorer))
    return scoring.verdict_columns(run_sync(verdict) if inspect.iscoroutine(verdict) else verdict, scorer)


def _verdict(
    scorer: Scorer, evaluate: Callable[[Row], Row], outcome: Row, retries: int, limit: SerialLimit
) -> Row:
    while True:
        try:
            columns: Row = limit.call(evaluate, outcome, scorer)
            if not (failure := limit.failure):
                return columns
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Timeouts built on signals often derive from it.
            failure = limit.failure or Failure.of(error)
        if not retries:
            return scoring.error_columns(failure)
        retries -= 1

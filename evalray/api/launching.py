"""How a front door runs its plan: with progress on standard error, from sync or async code."""

import asyncio
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from evalray.api.run import Run
from evalray.core.errors import Interrupted
from evalray.core.loops import awaiting_loop
from evalray.core.plan import Plan
from evalray.core.progress import Observer
from evalray.reports.report import MOST_WARNINGS
from evalray.reports.terminal.progress import display
from evalray.reports.trackers.sending import checked_trackers, log_or_warn
from evalray.results.warnings import row_warnings
from evalray.store.folder import Folder
from evalray.store.layout import SUMMARY
from evalray.store.summary import summary_entries
from evalray.store.tables import Tables

if TYPE_CHECKING:
    from evalray.results.gates import Gates


def run_plan(plan: Plan) -> Run:
    """Does what the plan's folder lacks. Ctrl-C and SIGTERM commit what is done, and raise `Interrupted`."""
    return _run(plan, None)


async def run_plan_async(plan: Plan) -> Run:
    """As `run_plan`, while the caller's loop goes on. Cancelling it commits what is done, then ends it.

    The cancellation's `__cause__` is the `Interrupted` that holds the run's path.
    """
    interrupt = threading.Event()
    ended: Future[Run] = Future()
    loop = asyncio.get_running_loop()

    def work() -> None:
        awaiting_loop.set(loop)
        try:
            ended.set_result(_run(plan, interrupt))
        except BaseException as error:
            ended.set_exception(error)

    with _termination.setting(interrupt):
        # Not the loop's executor: a run would hold one of its few threads for hours, and the process at exit.
        threading.Thread(target=work, name="evalray-driver", daemon=True).start()
        waiting = asyncio.wrap_future(ended)
        try:
            await asyncio.wait([waiting])
        except asyncio.CancelledError as cancellation:
            interrupt.set()
            await asyncio.wait([waiting])
            raise cancellation from waiting.exception()
    return waiting.result()


def execute_plan(
    plan: Plan, observer: Observer, interrupt: threading.Event | None = None, gates: "Gates | None" = None
) -> str:
    """The way from every front door into the engine, and so the place to give a plan its steering."""
    from evalray.api.preferences import execute_with_judges

    return execute_with_judges(
        plan, observer, interrupt, lambda rest: _execute(rest, observer, interrupt, gates)
    )


def _execute(plan: Plan, observer: Observer, interrupt: threading.Event | None, gates: "Gates | None") -> str:
    from evalray.engine.driver import execute
    from evalray.results.stopping.steering import steering_of

    steering = steering_of(plan.policy, gates)
    if steering is None and plan.policy.seed:
        observer.note("--seed orders the cases for --until. It has no effect here, and seeds no model.")
    if steering and gates and steering.rule != "gates":
        observer.note(f"--until {steering.rule} does not wait for the gates, which may then be inconclusive.")
    return execute(plan, observer, interrupt, steering)


def _run(plan: Plan, interrupt: threading.Event | None) -> Run:
    trackers = checked_trackers(plan.policy.log_to)
    with display() as observer:
        try:
            path = execute_plan(plan, observer, interrupt)
        except Interrupted as stop:
            observer.note(f"Interrupted. To go on, make the same call with out={stop.path!r}.")
            raise
    # The engine's path leaves out any credentials.
    location = plan.policy.out if plan.policy.out and "://" in plan.policy.out else path
    log_or_warn(location, trackers, observer.note)
    # A script may never print a report. What the trial found has been said already.
    tables = Tables(Folder(location))
    if tables.stored.status != "finished":
        observer.note(f"The run is unfinished. {tables.stored.stop_reason or ''}")
        return Run.open(location)
    for warning in row_warnings(tables, summary_entries(tables.folder.read_table(SUMMARY)))[:MOST_WARNINGS]:
        observer.note(f"Warning: {warning}")
    return Run.open(location)


class _Termination:
    """Passes SIGTERM on to the runs that the main thread awaits. They may end in any order."""

    def __init__(self) -> None:
        self._interrupts: set[threading.Event] = set()
        self._before: Any = None

    @contextmanager
    def setting(self, interrupt: threading.Event) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        if not self._interrupts:
            self._before = signal.signal(signal.SIGTERM, self._pass_on)
        self._interrupts.add(interrupt)
        try:
            yield
        finally:
            self._interrupts.remove(interrupt)
            if not self._interrupts:
                signal.signal(signal.SIGTERM, self._before or signal.SIG_DFL)

    def _pass_on(self, *_: Any) -> None:
        for interrupt in self._interrupts:
            interrupt.set()


_termination = _Termination()

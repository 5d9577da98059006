"""One launch: runs what a folder still needs, until nothing is pending or something stops it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from threading import Event
from typing import TYPE_CHECKING

from evalray.core import heap
from evalray.core.errors import RunUnfinished, UsageError
from evalray.core.plan import Policy
from evalray.core.progress import LaunchProgress, Observer
from evalray.engine.backend import Backend
from evalray.engine.coordinator.budget import Budget
from evalray.engine.coordinator.coordinator import Coordinator
from evalray.engine.coordinator.protocol import RUN_LIMIT, Status
from evalray.engine.monitor import Monitor
from evalray.engine.ray.cluster import connect, is_dead, is_joined, watched
from evalray.engine.signals import termination_as_interrupt
from evalray.engine.spec import Resources, ValueNotSent, WorkerSpec, as_resources
from evalray.engine.steered.run import SteeredRun
from evalray.engine.units import PipelineSpec, cut_units, default_actors, judge_actors, unit_size
from evalray.store.pending import Pending
from evalray.store.writer import RunWriter

if TYPE_CHECKING:
    from evalray.engine.ray.shipping import Packed


def launch(
    spec: WorkerSpec,
    policy: Policy,
    writer: RunWriter,
    observer: Observer,
    pending: Pending,
    look_again: Callable[[], Pending],
    resources: Sequence[Mapping[str, float]] = (),
    interrupt: Event | None = None,
    steered: SteeredRun | None = None,
) -> LaunchProgress:
    """Returns what was done, or raises why it was not. `resources` has an entry for each cell with a task."""
    spec = replace(spec, steered=steered is not None)
    attempt = partial(_launch, spec, policy, writer, observer, look_again, resources, interrupt, steered)
    if policy.engine == "inline":
        return attempt(pending, on_ray=False)
    try:
        return attempt(pending, on_ray=True)
    except ValueNotSent as refusal:
        if not policy.may_go_inline or is_joined(policy.address):
            raise ValueNotSent(f"{refusal} Or run with --inline.") from refusal.__cause__
        observer.note(f"Running in this process. {refusal}")
    # A value that only a worker can tell from its own is found late, when other work may have been done.
    return attempt(look_again(), on_ray=False)


def _launch(
    spec: WorkerSpec,
    policy: Policy,
    writer: RunWriter,
    observer: Observer,
    look_again: Callable[[], Pending],
    resources: Sequence[Mapping[str, float]],
    interrupt: Event | None,
    steered: SteeredRun | None,
    pending: Pending,
    *,
    on_ray: bool,
) -> LaunchProgress:
    totals = _totals(pending, spec)
    if not totals.total and not totals.scores_total:
        return totals
    spent, packed = writer.spent(), None
    if on_ray:
        from evalray.engine.ray.shipping import pack_spec

        packed = pack_spec(spec, same_machine=not is_joined(policy.address))
    with (
        watched(policy.address, writer.folder.uri) if on_ray else nullcontext(),
        closing(backend := _backend(spec, packed, policy, spent, observer)),
        closing(Monitor(backend, writer, observer, totals, spent)) as monitor,
        termination_as_interrupt(),
    ):
        heap.settle()

        def halted() -> bool:
            raise_if_set(interrupt)
            if steered and steered.failure:
                monitor.halt("The rule for stopping has failed.")
                raise steered.failure
            if on_ray and is_dead():
                monitor.halt("Ray has died.")
                raise RunUnfinished("Ray has died.")
            return monitor.halted()

        def batched() -> bool:
            return monitor.status.progress.batched > 0

        try:
            for asked in {scorer.resources for scorer in spec.scorers() if scorer.resources}:
                backend.room(asked)  # What cannot be had is said before any task is paid for.
            left, rounds = totals, 0
            while True:
                rounds, lost_node = rounds + 1, False
                due = (
                    steered.next_round(pending, spec, resources, _case_cap(spec, policy))
                    if steered
                    else pending
                )
                pipelines = list(_pipelines(due, backend, policy, resources, f"round{rounds}", steered))
                with steered.following(backend.coordinator, batched) if steered else nullcontext():
                    for pipeline in pipelines:
                        if not monitor.status.stop:
                            lost_node |= backend.run(pipeline, halted)
                            monitor.poll()
                status = monitor.status
                if not steered and _is_complete(status, totals):
                    break
                _raise_if_halted(status)
                # What is left was lost with a node, or is for evaluators that ask for resources or a turn.
                pending, before = look_again(), left
                left = _totals(pending, spec)
                if not left.total and not left.scores_total:
                    break
                if status.stop or status.dropped or (left == before and not lost_node):
                    reasons = [status.stop.reason] if status.stop else status.dropped
                    raise RunUnfinished("\n".join(reasons) or "Some work was lost, and was lost again.")
        except KeyboardInterrupt:
            monitor.halt("The run was interrupted.")
            raise
    if status.abandoned_threads:
        observer.note(f"Threads left running after their timeout: {status.abandoned_threads:,}.")
    return status.progress


def raise_if_set(interrupt: Event | None) -> None:
    if interrupt and interrupt.is_set():
        raise KeyboardInterrupt


def _totals(pending: Pending, spec: WorkerSpec) -> LaunchProgress:
    scores = sum(len(work.rows) * len(work.needs) for work in pending.scores)
    scores += sum(len(work.rows) * len(spec.cells[work.cell].scorers) for work in pending.tasks)
    return LaunchProgress(total=sum(len(work.rows) for work in pending.tasks), scores_total=scores)


def _is_complete(status: Status, totals: LaunchProgress) -> bool:
    """Without a death or a stop, each row was counted exactly once."""
    counted = (status.progress.done, status.progress.scores_done)
    return counted == (totals.total, totals.scores_total) and not status.deaths and not status.stop


def _raise_if_halted(status: Status) -> None:
    if status.stop and status.stop.at_once:
        kind = {"usage": UsageError, "unsent": ValueNotSent}.get(status.stop.kind, RunUnfinished)
        raise kind(status.stop.reason)


def _case_cap(spec: WorkerSpec, policy: Policy) -> int:
    codes = [cell.code for cell in spec.cells if cell.code]
    if policy.local_concurrency and codes and all(code.weights and not code.sandboxed for code in codes):
        return policy.local_concurrency
    return policy.concurrency


def _backend(
    spec: WorkerSpec, packed: "Packed | None", policy: Policy, spent: tuple[int, float], observer: Observer
) -> Backend:
    limits = {RUN_LIMIT: _case_cap(spec, policy)}
    for scorer in spec.scorers():
        cap = scorer.concurrency or policy.concurrency
        limits[scorer.limit] = min(cap, limits.get(scorer.limit, cap))
    budget = Budget(policy.token_budget, policy.cost_budget, *spent)
    coordinator = Coordinator(limits, budget, policy.wait_for_model)
    if packed is None:
        from evalray.engine.inline import InlineBackend

        return InlineBackend(spec, coordinator, observer.note, is_fallback=policy.engine != "inline")
    cluster = connect(policy.address)
    from evalray.engine.ray.pipeline import RayBackend

    return RayBackend(packed, coordinator, cluster, observer.note)


def _pipelines(
    pending: Pending,
    backend: Backend,
    policy: Policy,
    resources: Sequence[Mapping[str, float]],
    name: str,
    steered: SteeredRun | None = None,
) -> Iterator[PipelineSpec]:
    spec = backend.spec
    if any(cell.weights for cell in spec.cells) and backend.has_gpus():
        cells = zip(spec.cells, resources, strict=True)
        resources = [{"GPU": 1, **asked} if cell.weights else asked for cell, asked in cells]
    for number, ((asked, judges_ask), share) in enumerate(_shares(pending, spec, resources).items()):
        cases, stored = (sum(len(each.rows) for each in part) for part in (share.tasks, share.scores))
        cap, room = _case_cap(spec, policy), backend.room(asked or judges_ask)
        # One copy of the weights can use all of a machine's cores.
        is_local = not asked and any(spec.cells[each.cell].weights for each in share.tasks)
        workers = policy.actors or default_actors(
            cases + stored, cap, backend.machines() if is_local else room
        )
        workers = min(workers, room) if asked or judges_ask else workers
        ordered = steered.units(share.tasks, spec, f"{name}-{number}-drawn") if steered else []
        rest = replace(share, tasks=[]) if ordered else share
        units = (
            cut_units(rest, spec, unit_size(cases + stored, cap, workers), cap, f"{name}-{number}") + ordered
        )
        judges = workers if judges_ask else policy.actors or judge_actors(spec, policy.concurrency, workers)
        yield PipelineSpec(
            asked, judges_ask, units, workers if cases else 1, judges, workers, bool(policy.actors)
        )


def _shares(
    pending: Pending, spec: WorkerSpec, resources: Sequence[Mapping[str, float]]
) -> dict[tuple[Resources, Resources], Pending]:
    """The work, by what it asks of a task actor and of a judge."""
    shares: dict[tuple[Resources, Resources], Pending] = defaultdict(lambda: Pending([], [], []))
    for tasks in pending.tasks:
        shares[as_resources(resources[tasks.cell]), ()].tasks.append(tasks)
    first = next(iter(shares), ((), ()))
    for work in pending.scores:
        asks = {scorer.name: scorer.resources for scorer in spec.cells[work.cell].scorers}
        for asked in dict.fromkeys(asks[name] for name in work.needs):
            needs = tuple(name for name in work.needs if asks[name] == asked)
            shares[((), asked) if asked else first].scores.append(replace(work, needs=needs))
    return shares

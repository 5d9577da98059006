"""The engine's entry points. Every front door ends in one of them."""

import asyncio
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from evalray.core.errors import Interrupted, RunUnfinished, StoreError, UsageError
from evalray.core.evaluator import Evaluator
from evalray.core.git import git_state
from evalray.core.options import new_out
from evalray.core.plan import Plan, Policy
from evalray.core.progress import Observer
from evalray.engine.chosen import choice_of, chosen_notes, left_out
from evalray.engine.estimates import Estimate, estimates
from evalray.engine.figures import settle_figures
from evalray.engine.gpus import with_placed_models
from evalray.engine.growth import grow
from evalray.engine.launch import launch, raise_if_set
from evalray.engine.packing import Packer
from evalray.engine.ray.cluster import is_joined
from evalray.engine.ray.reading import read_on_ray
from evalray.engine.records import Recorder, aggregates, group_records, reuse_notes, upgrade_notes
from evalray.engine.scoring import Revision, chosen_tasks, standing_decision
from evalray.engine.signals import termination_as_interrupt
from evalray.engine.steered.run import RunSteering, SteeredRun
from evalray.engine.trial.trial import trial
from evalray.store.batches import Ledger
from evalray.store.database import interrupts_restored
from evalray.store.folder import Folder
from evalray.store.pending import Pending
from evalray.store.record import CellRecord, RunRecord, read_record
from evalray.store.tables import Tables
from evalray.store.writer import RunWriter


@dataclass(frozen=True)
class Rescored:
    """Counts are of scores. The projections are for every outcome."""

    path: str
    scored: int
    remaining: int
    tokens: int
    cost: float | None
    projected_tokens: int
    projected_cost: float | None


def preview(plan: Plan) -> tuple[list[CellRecord], list[Estimate | None]]:
    """Checks the plan's models and datasets, and estimates each cell. It starts and leaves nothing."""
    with tempfile.TemporaryDirectory(prefix="evalray-") as scratch:
        recorder = Recorder()
        cells = recorder.cells(plan, Path(scratch))
        return cells, asyncio.run(estimates(plan, cells, recorder.snapshots))


def execute(
    plan: Plan,
    observer: Observer,
    interrupt: Event | None = None,
    steering: RunSteering | None = None,
) -> str:
    """Does what the plan's folder still lacks, and returns the folder's path.

    The run is then finished, unless only some cases were chosen and others have no outcome. With a
    `steering`, it is finished as soon as that is settled.

    Setting `interrupt` stands for Ctrl-C, which reaches no thread but the main one.
    """
    policy = plan.policy
    if steering and (policy.case_ids or policy.failed):
        raise UsageError("--until takes cases in a random order, so it cannot go with --case or --failed.")
    folder = Folder(policy.out or new_out())
    plan = with_placed_models(plan)
    recorder = Recorder(folder, partial(read_on_ray, policy.address) if policy.engine == "ray" else None)
    with termination_as_interrupt(), (scratch := tempfile.TemporaryDirectory(prefix="evalray-")):
        cells = recorder.cells(plan, Path(scratch.name))
        choice = choice_of(policy, folder, cells, recorder.snapshots)
        raise_if_set(interrupt)
        with _writing(folder, observer) as writer:
            if not policy.out:
                observer.note(f"Writing to {folder.uri}")
            other_machines = policy.engine == "ray" and is_joined(policy.address)
            for snapshot in recorder.snapshots:
                writer.add_cases(snapshot, other_machines=other_machines)
            scratch.cleanup()  # now, since a driver that is killed could not
            growth = grow(writer, cells, group_records(plan.groups), policy)
            steered = None
            if steering:
                planned = {"cells": growth.cells, "groups": growth.groups}
                record = (writer.previous or RunRecord()).model_copy(update=planned)
                steered = SteeredRun(steering, writer, record, cells, observer.note)
            commit, dirty = git_state()
            writer.begin(
                growth.cells,
                rerun_tasks=policy.rerun,
                groups=growth.groups,
                choice=choice,
                tags=policy.tags,
                git_commit=commit,
                git_dirty=dirty,
                stopping=steered and steered.stopping(),
            )
            recorder.readers.save(folder)
            wanted = {cell.key: [each.name for each in cell.evaluators] for cell in cells}
            look: Callable[[], Pending] = partial(writer.pending, wanted=wanted, scored=steered is not None)
            if steered:
                look = steered.finder(look)
            pending = look()
            if choice:
                for note in chosen_notes(cells, pending):
                    observer.note(note)
            elif writer.previous:
                for note in reuse_notes(cells, pending.cells, writer.previous, recorder.readers):
                    observer.note(note)
                for note in upgrade_notes(plan.cells, pending.cells, writer.previous):
                    observer.note(note)
            for note in growth.notes:
                observer.note(note)
            if writer.previous and (batches := Ledger(folder).unsettled()):
                observer.note(
                    f"Batches submitted earlier and not collected: {len(batches)}. The same calls collect "
                    "them if they have batch=true and no --rerun. Any other call is paid for anew."
                )
                if policy.token_budget is not None or policy.cost_budget is not None:
                    observer.note("The run may go over its budget by as much as those batches cost.")
            packer = Packer(recorder, policy)
            cell_specs = [
                packer.cell(record, cell.evaluators, packer.code(cell, standing))
                for cell, record, standing in zip(plan.cells, cells, pending.cells, strict=True)
            ]
            resources = [cell.resources for cell in plan.cells]
            spec = packer.worker_spec(writer, cell_specs, pending.cells)
            evaluators = {cell.key: cell.evaluators for cell in plan.cells}
            with trial(cells, [*evaluators.values()], policy, writer, observer.note):
                launch(spec, policy, writer, observer, pending, look, resources, interrupt, steered)
            if steered:
                writer.record_stopping(steered.stopping())
            if choice and (lacking := left_out(cells, pending)):
                writer.end_choice(
                    f"Only the chosen cases were run. Outcomes still missing: {lacking:,}. "
                    "Leave out --case and --failed to run those."
                )
                return folder.uri
            settle = partial(settle_figures, evaluators=evaluators)
            code, complete = aggregates(evaluators), not (choice or growth.keeps_any or steered)
            writer.finish(prune=policy.prune, complete=complete, aggregates=code, settle=settle)
    return folder.uri


def rescore(
    path: str,
    evaluators: Sequence[Evaluator[Any, Any]],
    policy: Policy,
    observer: Observer,
    *,
    sample: int | None = None,
    seed: int = 0,
    revision: Revision,
) -> Rescored:
    """Scores a stored run's outcomes. It needs none of the task's code."""
    folder = Folder(path)
    read_record(folder)
    recorder = Recorder(folder)
    with termination_as_interrupt(), _writing(folder, observer) as writer:
        if (previous := writer.previous) is None:
            raise RunUnfinished("The run was stopped before it began, so it has nothing to score.")
        records = [recorder.evaluator(evaluator) for evaluator in evaluators]
        chosen, (every, aside) = chosen_tasks(previous, revision.tasks), revision.applied(previous, records)
        cells = [cell for cell in every if cell.task in chosen]
        wanted = {cell.key: [record.name for record in records] for cell in cells}
        stopping = standing_decision(previous, cells, records, rerun=policy.rerun)
        again = wanted if policy.rerun else {}
        writer.begin(every, rerun_evaluators=again, tags=policy.tags, set_aside=aside, stopping=stopping)
        recorder.readers.save(folder)
        look = partial(writer.pending, tasks=False, wanted=wanted, sample=sample, seed=seed)
        pending, packer = look(), Packer(recorder, policy)
        spec = packer.worker_spec(writer, [packer.cell(cell, evaluators) for cell in cells], pending.cells)
        with trial(cells, [evaluators] * len(cells), policy, writer, observer.note):
            done = launch(spec, policy, writer, observer, pending, look)
        is_settled = stopping is not None and stopping.decision is not None
        was_whole = previous.status == "finished" and stopping == previous.stopping
        if not (is_settled or was_whole) and _plan_has_work(writer, every):
            reason = "The run's own command has work left."
            if stopping != previous.stopping:
                reason = f"The scores by which it stopped early have been replaced. {reason}"
            writer.abandon(previous.stop_reason or reason)
        else:
            of_cells = dict.fromkeys(wanted, evaluators)
            settle = partial(settle_figures, evaluators=of_cells)
            writer.finish(prune=policy.prune, aggregates=aggregates(of_cells), settle=settle)
    scored = sum(len(work.rows) * len(work.needs) for work in pending.scores)
    remaining = sum(each.scores_missing for each in pending.cells) - scored
    projected = _projection(folder, chosen, {record.name for record in records}, remaining)
    return Rescored(folder.uri, scored, remaining, done.tokens, done.cost or None, *projected)


def _plan_has_work(writer: RunWriter, cells: list[CellRecord]) -> bool:
    standings = writer.standings([cell for cell in cells if not cell.kept])
    return any(each.new or each.changed or each.scores_missing for each in standings)


def _projection(folder: Folder, tasks: set[str], names: set[str], remaining: int) -> tuple[int, float | None]:
    """The tokens and cost of these evaluators' scores, with the `remaining` at the mean of those stored."""
    count, tokens, cost = 0, 0, 0.0
    columns = ["task", "evaluator", "input_tokens", "output_tokens", "cost"]
    tables = Tables(folder)
    # An evaluation's spending is on the row of its first figure.
    leads = {(c.key, e.source or e.name): e.name for c in tables.record.cells for e in reversed(c.evaluators)}
    firsts = {lead for (_, name), lead in leads.items() if name in names}
    for batch in tables.batches("scores", columns):
        ours = batch.filter(pc.is_in(batch["evaluator"], pa.array(firsts, pa.string())))
        ours = ours.filter(pc.is_in(ours["task"], pa.array(tasks, pa.string())))
        used_in, used_out, paid = (pc.sum(ours[name], min_count=0).as_py() for name in columns[2:])
        count, tokens, cost = count + len(ours), tokens + used_in + used_out, cost + paid
    scale = (count + remaining) / count if count else 0
    return round(tokens * scale), cost * scale or None


@contextmanager
def _writing(folder: Folder, observer: Observer) -> Iterator[RunWriter]:
    """Whatever stops a run that has begun carries the path at which it can go on."""
    with RunWriter(folder, observer.note) as writer:
        try:
            with interrupts_restored():
                yield writer
        except KeyboardInterrupt:
            writer.abandon("The run was interrupted.")
            raise Interrupted(folder.uri) from None
        except (RunUnfinished, StoreError) as error:
            raise RunUnfinished(str(error), folder.uri) from None

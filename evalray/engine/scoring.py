"""What `evalray score` changes in a stored run's cells."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from evalray.core.errors import UsageError
from evalray.core.names import nearest, picked, unknown
from evalray.core.plan import cell_label
from evalray.engine.records import with_evaluators
from evalray.store.record import CellRecord, EvaluatorRecord, RunRecord, Stopping


@dataclass(frozen=True)
class Revision:
    """What is asked besides scoring. `tasks` limits both the scoring and the removals."""

    tasks: Sequence[str] = ()
    remove: Collection[str] = ()
    remove_models: Collection[str] = ()

    def applied(
        self, record: RunRecord, added: Sequence[EvaluatorRecord]
    ) -> tuple[list[CellRecord], list[CellRecord]]:
        """The run's cells and those set aside. A removed model is in neither, so `add` leaves it out."""
        tasks = chosen_tasks(record, self.tasks)
        reached = [cell for cell in record.known_cells if cell.task in tasks or not self.tasks]
        _check_evaluators(reached, self.remove)
        models = list(dict.fromkeys(cell.model for cell in reached if cell.model))
        for name in (name for name in self.remove_models if name not in models):
            raise unknown("model", name, models)
        changed = {cell.key: _without_added(cell, self.remove) for cell in reached}
        gone = {cell.key for cell in reached if cell.model in self.remove_models}
        cells, aside = (
            [changed.get(cell.key, cell) for cell in each if cell.key not in gone]
            for each in (record.cells, record.set_aside)
        )
        if not cells:
            raise UsageError("That would remove everything. To be rid of the run, delete its folder.")
        return [_with_added(cell, added) if cell.task in tasks else cell for cell in cells], aside


def standing_decision(
    record: RunRecord, cells: Sequence[CellRecord], added: Sequence[EvaluatorRecord], *, rerun: bool
) -> Stopping | None:
    """The run's `stopping`, unless `added` replaces scores of these cells by which it decides."""
    deciding = {
        each.name: each for each in added if record.stopping and each.name in record.stopping.evaluators
    }
    keys = {cell.key for cell in cells}
    stored = [e for cell in record.cells if cell.key in keys for e in cell.evaluators if e.name in deciding]
    if any(rerun or each.fingerprint != deciding[each.name].fingerprint for each in stored):
        return None
    return record.stopping


def chosen_tasks(record: RunRecord, patterns: Sequence[str]) -> set[str]:
    """All of the run's tasks, or those that the patterns name, directly or by a group."""
    tasks = {cell.task: [cell.task] for cell in record.cells}
    if not patterns:
        return set(tasks)
    known = tasks | {group.name: group.tasks for group in record.groups}
    return {task for name in picked(patterns, known, "This run") for task in known[name]}


def _check_evaluators(cells: Sequence[CellRecord], names: Collection[str]) -> None:
    """`cells` are those of the chosen tasks."""
    added = list(dict.fromkeys(each.name for cell in cells for each in cell.evaluators if each.added))
    for name in (name for name in names if name not in added):
        if own := next((cell for cell in cells if any(e.name == name for e in cell.evaluators)), None):
            raise UsageError(
                f'"{name}" was not added: it is in the plan of {cell_label(*own.key)}. '
                "Take it out of the job or the command, and run that again."
            )
        hint = nearest(name, added) or f" Added: {', '.join(added) or 'none'}."
        raise UsageError(f'There is no added evaluator "{name}" to remove.{hint}')


def _without_added(cell: CellRecord, names: Collection[str]) -> CellRecord:
    left = [each for each in cell.evaluators if not (each.added and each.name in names)]
    return cell.model_copy(update={"evaluators": left})


def _with_added(cell: CellRecord, evaluators: Sequence[EvaluatorRecord]) -> CellRecord:
    """An evaluator that the cell's plan has already stays the plan's, and so cannot be removed."""
    planned = {(each.name, each.fingerprint) for each in cell.evaluators if not each.added}
    marked = [e.model_copy(update={"added": (e.name, e.fingerprint) not in planned}) for e in evaluators]
    return with_evaluators(cell, marked)

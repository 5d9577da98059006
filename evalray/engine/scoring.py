"""What `evalray score` changes in a stored run's cells."""

from collections.abc import Collection, Sequence

from evalray.core.errors import UsageError
from evalray.core.names import nearest, picked
from evalray.core.plan import cell_label
from evalray.engine.records import with_evaluators
from evalray.store.record import CellRecord, EvaluatorRecord, RunRecord


def chosen_tasks(record: RunRecord, patterns: Sequence[str]) -> set[str]:
    """All of the run's tasks, or those that the patterns name, directly or by a group."""
    tasks = {cell.task: [cell.task] for cell in record.cells}
    if not patterns:
        return set(tasks)
    known = tasks | {group.name: group.tasks for group in record.groups}
    return {task for name in picked(patterns, known, "This run") for task in known[name]}


def check_removal(cells: Sequence[CellRecord], names: Collection[str]) -> None:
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


def without_added(cell: CellRecord, names: Collection[str]) -> CellRecord:
    left = [each for each in cell.evaluators if not (each.added and each.name in names)]
    return cell.model_copy(update={"evaluators": left})


def with_added(cell: CellRecord, evaluators: Sequence[EvaluatorRecord]) -> CellRecord:
    """An evaluator that the cell's plan has already stays the plan's, and so cannot be removed."""
    planned = {(each.name, each.fingerprint) for each in cell.evaluators if not each.added}
    marked = [e.model_copy(update={"added": (e.name, e.fingerprint) not in planned}) for e in evaluators]
    return with_evaluators(cell, marked)

"""Which one figure stands for each task, and which tasks a group stands for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from evalray.core.errors import UsageError
from evalray.core.names import nearest
from evalray.core.values import grouped
from evalray.store.record import CellRecord, GroupRecord, RunRecord
from evalray.store.summary import SummaryEntry


@dataclass(frozen=True)
class Headline:
    task: str
    """A task, or a group."""
    evaluator: str
    tasks: tuple[str, ...]


def headlines(
    record: RunRecord, entries: Sequence[SummaryEntry], chosen: Sequence[str] = ()
) -> list[Headline]:
    """In the order of the plan. The outermost group that has a figure takes the place of its tasks."""
    cells = grouped(record.cells, lambda cell: cell.task)
    own = grouped(entries, lambda entry: entry.task)
    asked = _asked(record, cells, chosen)
    of_task = {task: _of_task(some, own.get(task, []), asked.get(task)) for task, some in cells.items()}
    groups = list(_outermost(record.groups, None))
    found: dict[str, Headline] = {}
    for task, evaluator in of_task.items():
        holding = [group for group in groups if task in group.tasks]
        for group in holding:
            name = next((of_task[t] for t in group.tasks if of_task.get(t) in group.weights), None)
            tasks = tuple(each for each in group.tasks if each in cells)
            found.setdefault(group.name, Headline(group.name, name or next(iter(group.weights)), tasks))
        if not holding:
            found[task] = Headline(task, evaluator, (task,))
    return list(found.values())


def _outermost(groups: Sequence[GroupRecord], parent: str | None) -> Iterator[GroupRecord]:
    for group in groups:
        if group.parent == parent:
            yield from [group] if group.weights else _outermost(groups, group.name)


def _figures(cells: Sequence[CellRecord]) -> dict[str, str]:
    """The figure that each name means. An evaluator with several figures means its first."""
    evaluators = [each for cell in cells for each in cell.evaluators]
    return {each.source: each.name for each in reversed(evaluators) if each.source} | {
        each.name: each.name for each in evaluators
    }


def _of_task(cells: Sequence[CellRecord], entries: Sequence[SummaryEntry], asked: str | None) -> str:
    figures = _figures(cells)
    for name in (asked, *(cell.headline for cell in reversed(cells))):
        if name in figures:
            return figures[name]
    names = list(dict.fromkeys(each.name for cell in cells for each in cell.evaluators))
    valued = {each.evaluator for each in entries if each.mean is not None or each.corpus}
    labelling = {each.evaluator for each in entries if each.labels} - valued
    return next((name for name in names if name not in labelling), names[0] if names else "")


def _asked(record: RunRecord, cells: Mapping[str, list[CellRecord]], chosen: Sequence[str]) -> dict[str, str]:
    """Each of `chosen` is NAME, for every task that has it, or TASK=NAME, which wins. TASK may be a group."""
    scopes = {task: [task] for task in cells} | {group.name: group.tasks for group in record.groups}
    general: dict[str, str] = {}
    particular: dict[str, str] = {}
    for choice in chosen:
        scope = max((name for name in scopes if choice.startswith(f"{name}=")), key=len, default=None)
        name = choice if scope is None else choice[len(scope) + 1 :]
        offered = {t: _figures(cells[t]) for t in (cells if scope is None else scopes[scope]) if t in cells}
        having = [task for task, figures in offered.items() if name in figures]
        if not having:
            known = list(dict.fromkeys(each for figures in offered.values() for each in figures.values()))
            if scope is None and "=" in choice:
                task = choice.partition("=")[0]
                raise UsageError(f'--headline: this run has no task "{task}".{nearest(task, scopes)}')
            raise UsageError(
                f'--headline: {scope or "this run"} has no evaluator "{name}".{nearest(name, known)} '
                f"Choose from: {', '.join(known)}."
            )
        for task in having:
            (general if scope is None else particular).setdefault(task, name)
    return general | particular

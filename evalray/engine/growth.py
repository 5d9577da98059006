"""What becomes of the stored cells that a plan does not name: `add` keeps them, or they are set aside."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from evalray.core.errors import UsageError
from evalray.core.plan import Policy, cell_label
from evalray.core.values import grouped
from evalray.engine.records import keeping_added
from evalray.store.cases import is_whole
from evalray.store.pending import CellStanding
from evalray.store.record import CellKey, CellRecord, GroupRecord, RunRecord
from evalray.store.writer import RunWriter

_MOST_LISTED = 12


@dataclass(frozen=True)
class Growth:
    """What the run is to hold, and what to tell the user of it."""

    cells: list[CellRecord]
    groups: list[GroupRecord]
    notes: list[str] = field(default_factory=list)

    @property
    def keeps_any(self) -> bool:
        return any(cell.kept for cell in self.cells)


def grow(writer: RunWriter, named: list[CellRecord], groups: list[GroupRecord], policy: Policy) -> Growth:
    """A cell that lacks outcomes is never kept: only its own command could finish it, and so the run."""
    previous = writer.previous
    if previous is None:
        first = f"{writer.folder.uri} is a new run, so --add has nothing to keep yet."
        return Growth(named, groups, [first] if policy.add else [])
    _check_steps(named, previous, policy)
    named = keeping_added(named, previous)
    keys, present = {cell.key for cell in named}, {cell.key for cell in previous.cells}
    stored = previous.known_cells if policy.add else previous.cells
    others = [cell for cell in stored if cell.key not in keys]
    standings = _standings(writer, others, {cell.dataset for cell in named})
    counts = {key: standing.reused for key, standing in standings.items()}
    whole = [cell for cell in others if counts.get(cell.key) == cell.cases * cell.epochs]
    # One with no outcome at all, as after a misspelt model, is named only as it leaves.
    begun = (cell for cell in others if cell.key in present or counts.get(cell.key))
    partial = [cell for cell in begun if counts.get(cell.key) != cell.cases * cell.epochs]
    notes = [*_partial_notes(partial, previous, policy), *_lost_steps(named, previous)]
    if not policy.add:
        return Growth(named, groups, [*_set_aside_notes(whole, policy), *notes])
    unscored = [cell for cell in whole if standings[cell.key].scores_missing]
    tags = {cell.model: cell.tags for cell in named}
    kept = [cell.model_copy(update={"kept": True, "tags": tags.get(cell.model, cell.tags)}) for cell in whole]
    cells = _in_order([*kept, *named], previous)
    notes = [*_kept_notes(whole, unscored, previous), *notes]
    return Growth(cells, _with_kept_groups(groups, previous, {cell.task for cell in cells}), notes)


def _check_steps(named: Sequence[CellRecord], previous: RunRecord, policy: Policy) -> None:
    """One name at two steps would show one checkpoint's answers as the other's, or erase the first."""
    steps = {cell.model: cell.step for cell in previous.known_cells}
    marks = {cell.key: cell.fingerprint for cell in previous.known_cells}
    for cell in named:
        before = steps.get(cell.model)
        if None in (before, cell.step) or before == cell.step:
            continue
        if policy.add or (marks.get(cell.key) == cell.fingerprint and not policy.rerun):
            raise UsageError(
                f"{cell.model} is stored at step {before}, and is now given step {cell.step}. "
                f"Another checkpoint needs a name of its own: add label=step-{cell.step} to its options. "
                "To correct a wrong step, run once with no step and then with the right one."
            )


def _lost_steps(named: Sequence[CellRecord], previous: RunRecord) -> Iterator[str]:
    steps = {cell.model: cell.step for cell in previous.known_cells}
    for model in dict.fromkeys(cell.model for cell in named if cell.step is None):
        if (step := steps.get(model)) is not None:
            yield f"{model} was stored with step={step}, and now has no step. To keep it, give it again."


def _standings(writer: RunWriter, cells: list[CellRecord], sound: set[str]) -> dict[CellKey, CellStanding]:
    """The `sound` datasets have just been checked. A cell whose cases are damaged has no standing."""
    sound = sound | {
        each for each in {cell.dataset for cell in cells} - sound if is_whole(writer.folder, each)
    }
    readable = [cell for cell in cells if cell.dataset in sound]
    found = zip((cell.key for cell in readable), writer.standings(readable), strict=True)
    return dict(found)


def _in_order(cells: list[CellRecord], previous: RunRecord) -> list[CellRecord]:
    """Task by task, as in a plan, and within a task from the oldest cell to the newest."""
    places = {cell.key: place for place, cell in enumerate(previous.known_cells)}
    cells = sorted(cells, key=lambda cell: places.get(cell.key, len(places)))
    return [cell for own in grouped(cells, lambda cell: cell.task).values() for cell in own]


def _with_kept_groups(groups: list[GroupRecord], previous: RunRecord, tasks: set[str]) -> list[GroupRecord]:
    taken = tasks | {group.name for group in groups}
    stored = (*previous.groups, *previous.groups_set_aside)
    found = [*(each for each in stored if each.name not in taken and tasks >= set(each.tasks)), *groups]
    names = {group.name for group in found}
    return [each if each.parent in names else each.model_copy(update={"parent": None}) for each in found]


def _kept_notes(kept: list[CellRecord], unscored: list[CellRecord], previous: RunRecord) -> Iterator[str]:
    aside = {cell.key for cell in previous.set_aside}
    if staying := [cell for cell in kept if cell.key not in aside]:
        yield f"Kept as stored: {_listed(staying)}."
    if back := [cell for cell in kept if cell.key in aside]:
        yield f"Brought back, having been set aside: {_listed(back)}."
    if unscored:
        yield f"Some scores are missing, which evalray score can make: {_listed(unscored)}."


def _set_aside_notes(cells: list[CellRecord], policy: Policy) -> Iterator[str]:
    if cells and policy.prune:
        yield (
            f"Not named, so --prune deletes them when this launch ends: {_listed(cells)}. "
            "To keep them, stop now and give the command again with --add."
        )
    elif cells:
        yield (
            f"Set aside, as this command does not name them: {_listed(cells)}. To bring them back, give "
            "the command again with --add (add=True in Python). That needs neither their models nor data."
        )


def _partial_notes(cells: list[CellRecord], previous: RunRecord, policy: Policy) -> Iterator[str]:
    if cells:
        fate = "--prune deletes what they have" if policy.prune else "Name them again to finish them"
        state = "were stopped early and are" if previous.stopping else "are unfinished and"
        yield f"Set aside, as they {state} not named here: {_listed(cells)}. {fate}."


def _listed(cells: Iterable[CellRecord]) -> str:
    """By model, since one checkpoint may have hundreds of tasks."""
    labels = [
        cell_label(*own[0].key) if len(own) == 1 else f"{len(own):,} cells of {model or own[0].task}"
        for (model, _), own in grouped(
            cells, lambda cell: (cell.model, "" if cell.model else cell.task)
        ).items()
    ]
    more = len(labels) - _MOST_LISTED
    return ", ".join(labels[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")

"""A plan as the store knows it: snapshots and fingerprints, and how they differ from last time's."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from evalray.core.errors import StoreError, UsageError, about
from evalray.core.evaluator import Bounds, Direction, Evaluator, Figure
from evalray.core.plan import Cell, Plan, TaskGroup, cell_label
from evalray.core.secrets import is_secret
from evalray.core.source import Source
from evalray.core.values import digest
from evalray.datasets.parts import ReadTasks
from evalray.datasets.snapshot import DatasetSnapshot, take_snapshot
from evalray.datasets.stamp import last_saved, stamp
from evalray.engine.readers import Readers
from evalray.fingerprint.walk import fingerprint
from evalray.stats.corpus import CUSTOM, Aggregate, OfSums
from evalray.store.aggregates import Key
from evalray.store.cases import is_whole
from evalray.store.folder import Folder
from evalray.store.pending import CellStanding
from evalray.store.record import (
    CellKey,
    CellRecord,
    EvaluatorRecord,
    FigureRecord,
    GroupRecord,
    RunRecord,
    read_record,
)

_MOST_CELLS_LISTED = 20
_MOST_FILES_LISTED = 5
_READS = "reads"


@dataclasses.dataclass(frozen=True)
class _Dataset:
    id: str
    rows: int
    stamp: str | None


class Recorder:
    """Cells of a sweep share datasets and code, each of which is read or hashed once."""

    def __init__(self, run: Folder | None = None, read_tasks: ReadTasks | None = None) -> None:
        """Files that `run` already holds a snapshot of are not parsed again."""
        self.snapshots: list[DatasetSnapshot] = []
        """Those that were taken afresh."""
        self.readers = Readers(run)
        self._run = run
        self._read_tasks = read_tasks
        self._datasets: dict[int, _Dataset] = {}

    def cells(self, plan: Plan, scratch: Path) -> list[CellRecord]:
        for cell in plan.cells:
            if cell.is_local or (cell.client is not None and not cell.may_use_sdk):
                cell.client.check()
        return [self._cell(cell, scratch) for cell in plan.cells]

    def evaluator(self, evaluator: Evaluator[Any, Any]) -> EvaluatorRecord:
        if evaluator.resources is not None:
            evaluator.with_options(resources=evaluator.resources)  # Checks what a class sets for itself.
        evaluator.prepare()
        code, reader = self.readers.code(evaluator), self.readers.of(evaluator)
        return EvaluatorRecord(
            name=evaluator.get_name(),
            fingerprint=reader.id,
            code=None if code == reader.id else code,
            **figure_fields(evaluator, evaluator.get_figures()),
            settings=_plain_settings(evaluator),
        )

    def _cell(self, cell: Cell, scratch: Path) -> CellRecord:
        if id(cell.source) not in self._datasets:
            self._datasets[id(cell.source)] = self._dataset(cell.source, scratch)
        dataset = self._datasets[id(cell.source)]
        model = cell.client and self._model_identity(cell)
        parts = {
            "task code": self.readers.code(cell.function),
            "model": fingerprint(model),
            "settings": fingerprint(sorted(cell.settings.items())),
            "version": fingerprint(cell.version),
        }
        if (reader := self.readers.of(cell.function)).id != parts["task code"]:
            parts[_READS] = reader.id
        if cell.trace:
            parts["tracing"] = fingerprint(True)
        stated = {"model": model, "version": cell.version}
        return CellRecord(
            task=cell.task,
            model=cell.model,
            variant=cell.variant,
            fingerprint=digest(*parts.values()),
            parts=parts,
            epochs=cell.epochs,
            headline=cell.headline,
            reduce=list(dict.fromkeys(cell.reduce)),
            dataset=dataset.id,
            stamp=dataset.stamp,
            cases=dataset.rows,
            prices=cell.client.endpoint.stated_prices() if cell.client else None,
            tags=dict(cell.tags),
            recorded=cell.source.output is not None,
            evaluators=[self.evaluator(each) for each in cell.evaluators],
            settings={
                **cell.settings,
                **{name: value for name, value in stated.items() if value is not None},
            },
        )

    def _model_identity(self, cell: Cell) -> Any:
        """A cell that was stored under a former identity of its model keeps it, and so its work."""
        if self._run and (former := cell.client.former_identities()):
            with suppress(UsageError, StoreError):  # The writer says what is wrong with the folder.
                stored = {each.key: each.parts.get("model") for each in read_record(self._run).known_cells}
                for identity in former:
                    if fingerprint(identity) == stored.get(cell.key):
                        return identity
        return cell.client.identity()

    def _dataset(self, source: Source, scratch: Path) -> _Dataset:
        saved, before = (last_saved(source), stamp(source)) if self._run else ([], None)
        if self._run and before and (stored := _stored(self._run, before)):
            return stored
        folder = scratch / str(len(self.snapshots))
        folder.mkdir()
        snapshot = take_snapshot(source, folder, self._read_tasks)
        self.snapshots.append(snapshot)
        # Workspaces are sent and images hashed at each launch, and a file may be saved while it is read.
        holds = before and not (snapshot.workspaces or snapshot.names_files) and last_saved(source) == saved
        return _Dataset(snapshot.id, snapshot.rows, before if holds else None)


def figure_fields(evaluator: Evaluator[Any, Any], figures: Mapping[str, Figure]) -> dict[str, Any]:
    """Those of the evaluator's record."""
    records = [_figure(evaluator, *each) for each in figures.items()]
    own = _figure(evaluator, evaluator.get_name(), Figure())
    if [each.name for each in records] == [own.name]:
        own = records.pop()
    return {**own.model_dump(exclude={"name"}), "figures": records}


def _bounds(evaluator: Evaluator[Any, Any], figure: str) -> Bounds | None:
    if (bounds := evaluator.get_bounds(figure)) is None:
        return None
    with about(f'Evaluator "{evaluator.get_name()}"'):
        Evaluator[Any, Any]().with_options(score_bounds=bounds)  # Checks what a class sets for itself.
    return float(bounds[0]), float(bounds[1])


def _figure(evaluator: Evaluator[Any, Any], name: str, figure: Figure) -> FigureRecord:
    place = f'The figure {name!r} of the evaluator "{evaluator.get_name()}"'
    if not isinstance(name, str) or not name.strip() or not isinstance(figure, Figure):
        raise UsageError(
            f'{place} is a {type(figure).__name__}. Give names with figures, as in {{"f1": Figure(f1)}}.'
        )
    aggregate, direction = figure.aggregate, figure.direction or evaluator.direction
    if not (aggregate is None or callable(aggregate)) or direction not in get_args(Direction):
        raise UsageError(f"{place} is {figure}. Give a function, and maximize or minimize as the direction.")
    corpus = aggregate.formula if isinstance(aggregate, OfSums) else None if aggregate is None else CUSTOM
    metadata = None if figure.metadata is None else dict(figure.metadata)
    bounds = _bounds(evaluator, name)
    return FigureRecord(name=name, direction=direction, corpus=corpus, metadata=metadata, bounds=bounds)


def aggregates(evaluators: Mapping[CellKey, Sequence[Evaluator[Any, Any]]]) -> dict[Key, Aggregate]:
    return {
        (*cell, name): figure.aggregate
        for cell, own in evaluators.items()
        for evaluator in own
        for name, figure in evaluator.get_figures().items()
        if figure.aggregate is not None
    }


def group_records(members: Iterable[str | TaskGroup], parent: str | None = None) -> list[GroupRecord]:
    """Each group once, followed by those within it."""
    found: dict[str, GroupRecord] = {}
    for each in members:
        if isinstance(each, TaskGroup):
            own = GroupRecord(name=each.name, parent=parent, tasks=each.tasks, weights=dict(each.weights))
            for record in (own, *group_records(each.members, each.name)):
                found.setdefault(record.name, record)
    return list(found.values())


def _stored(run: Folder, wanted: str) -> _Dataset | None:
    with suppress(UsageError, StoreError):  # The writer says what is wrong with the folder.
        cell = next((cell for cell in read_record(run).known_cells if cell.stamp == wanted), None)
        if cell and is_whole(run, cell.dataset):
            return _Dataset(cell.dataset, cell.cases, wanted)
    return None


def _plain_settings(evaluator: Any) -> dict[str, Any]:
    """For people who read run.json."""
    names = (
        [field.name for field in dataclasses.fields(evaluator)] if dataclasses.is_dataclass(evaluator) else []
    )
    values = {name: getattr(evaluator, name, None) for name in (*names, "version")}
    # These settings are also offered as a command, where a version would count as the user's own.
    if values["version"] == getattr(type(evaluator), "version", None):
        del values["version"]
    plain = {name: value for name, value in values.items() if isinstance(value, str | int | float)}
    return {name: value for name, value in plain.items() if not is_secret(name, str(value))}


def with_evaluators(cell: CellRecord, evaluators: Sequence[EvaluatorRecord]) -> CellRecord:
    """Adds evaluators to a cell. One that has the name of another takes its place."""
    merged = {each.name: each for each in (*cell.evaluators, *evaluators)}
    names = [name for each in merged.values() for name in _names(each)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(
            f'{cell_label(*cell.key)} already has a figure named "{twice[0]}". Give the new one another name.'
        )
    return cell.model_copy(update={"evaluators": list(merged.values())})


def _names(evaluator: EvaluatorRecord) -> set[str]:
    return {evaluator.name, *(each.name for each in evaluator.reported().values())}


def keeping_added(cells: list[CellRecord], previous: RunRecord) -> list[CellRecord]:
    """The scores that `evalray score` added stay in the tables when the first command is run again."""
    earlier = {cell.key: cell.evaluators for cell in previous.known_cells}
    kept = []
    for cell in cells:
        names = {name for each in cell.evaluators for name in _names(each)}
        added = [each for each in earlier.get(cell.key, []) if each.added and not names & _names(each)]
        kept.append(with_evaluators(cell, added))
    return kept


def reuse_notes(
    cells: list[CellRecord], standings: list[CellStanding], previous: RunRecord, readers: Readers
) -> Iterator[str]:
    """Says what is reused, what runs, and why."""
    earlier = {cell.key: cell for cell in previous.known_cells}
    lines = [
        f"{cell_label(*cell.key)}: {_standing(cell, standing, earlier.get(cell.key), readers)}."
        for cell, standing in zip(cells, standings, strict=True)
    ]
    if len(cells) > _MOST_CELLS_LISTED:
        idle = [not (each.new or each.changed or each.retried or each.scores_missing) for each in standings]
        lines = [line for line, quiet in zip(lines, idle, strict=True) if not quiet]
        more = len(lines) - _MOST_CELLS_LISTED
        lines[_MOST_CELLS_LISTED:] = [f"{more:,} more cells have work left."] if more > 0 else []
        lines.append(f"{sum(idle):,} of {len(cells):,} cells are reused whole.")
    yield from lines
    stored = {cell.key: cell.prices for cell in previous.known_cells}
    reused = (cell for cell, standing in zip(cells, standings, strict=True) if standing.reused)
    for model in dict.fromkeys(cell.model for cell in reused if cell.prices and not stored.get(cell.key)):
        yield f"The reused outcomes of {model} keep the cost that they were stored with, which may be none."


def upgrade_notes(cells: Sequence[Cell], standings: list[CellStanding], previous: RunRecord) -> Iterator[str]:
    """Where the outcomes to come are made in another way than those that an earlier release stored."""
    if previous.format_version > 1:
        return
    from evalray.models.providers.openai import ChatModel

    mixed = (
        cell.model
        for cell, standing in zip(cells, standings, strict=True)
        if standing.reused and (standing.new or standing.changed or standing.retried)
        if isinstance(cell.client, ChatModel) and cell.client.has_responses
    )
    for model in dict.fromkeys(mixed):
        yield (
            f"Warning: The reused outcomes of {model} came from chat completions, and the rest may come from "
            "the Responses API, whose answers can differ. For outcomes of one kind, run with --rerun."
        )


def _standing(cell: CellRecord, standing: CellStanding, before: CellRecord | None, readers: Readers) -> str:
    changes, rescored = [], []
    if before:
        changes = [part for part, value in cell.parts.items() if before.parts.get(part) != value]
        earlier, now = (each.parts.get(_READS) or each.parts.get("task code", "") for each in (before, cell))
        changes = [part for part in changes if part != _READS] + readers.changes(earlier, now)
        if not changes and before.earlier:
            changes = ["the task, before chosen cases ran"]
        if not changes and before.dataset != cell.dataset:
            changes = ["case content"]
        known = {each.name: each.fingerprint for each in before.evaluators}
        for each in cell.evaluators:
            rescored += readers.changes(known.get(each.name, ""), each.fingerprint)
    counts = {
        "reused": standing.reused,
        "new": standing.new,
        f"to run again{_because(changes)}": standing.changed,
        "to retry after an error": standing.retried,
        f"scores of reused outcomes to make{_because(rescored)}": standing.scores_missing,
    }
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def _because(changes: list[str]) -> str:
    names = list(dict.fromkeys(changes))
    more = len(names) - _MOST_FILES_LISTED
    names[_MOST_FILES_LISTED:] = [f"{more:,} more"] if more > 0 else []
    return f" (changed: {', '.join(names)})" if names else ""

"""The figures of groups of tasks, from those of their tasks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evalray.core.plan import Weighting
from evalray.core.values import grouped
from evalray.results.stopping.decided import NO_INTERVAL, decided_average
from evalray.stats.weighted import Part, weighted_estimate
from evalray.store.record import CellRecord, GroupRecord, RunRecord
from evalray.store.summary import SummaryEntry, estimate_columns

_ADDED = (
    *("total", "completed", "scored", "task_errors", "evaluator_errors", "not_applicable", "pending"),
    *("truncated", "limited", "unparsed", "input_tokens", "output_tokens"),
    *("evaluator_input_tokens", "evaluator_output_tokens"),
)
_ADDED_IF_KNOWN = ("passed", "cost", "evaluator_cost", "not_needed", "stopped_at")

Sizes = Mapping[tuple[str, str, str, str], float]


@dataclass(frozen=True, kw_only=True)
class GroupEntry(SummaryEntry):
    """`task` is the group's name, and the counts are sums over its tasks. It has no percentiles."""

    tasks: int
    """Those that have this evaluator."""
    weighting: Weighting
    parent: str | None = None
    """The group that it lies within."""


def members(record: RunRecord) -> Iterator[tuple[GroupRecord, str, list[CellRecord]]]:
    """For each group, model, variant and figure, the cells that make it up."""
    by_task = grouped(record.cells, lambda cell: cell.task)
    for group in record.groups:
        below = (cell for task in group.tasks for cell in by_task.get(task, ()))
        for cells in grouped(below, lambda cell: cell.key[1:]).values():
            if len(cells) < len(group.tasks):
                continue  # Some of its tasks were also run by themselves, with another model or variant.
            for name in group.weights:
                if having := [cell for cell in cells if any(each.name == name for each in cell.evaluators)]:
                    yield group, name, having


def task_sizes(record: RunRecord, entries: Sequence[SummaryEntry]) -> Sizes:
    """As in lm-eval, an evaluator's figures share one size: the most cases that any of them applies to.

    A task keeps its weight whatever it failed to score, so that errors do not change what is measured.
    """
    applicable = {entry.key: entry.total - entry.not_applicable for entry in entries}
    sizes: dict[tuple[str, str, str, str], float] = {}
    for cell in record.cells:
        for figures in grouped(cell.evaluators, lambda each: each.source or each.name).values():
            keys = [(*cell.key, each.name) for each in figures]
            sizes |= dict.fromkeys(keys, max(applicable.get(key, 0) for key in keys) / cell.epochs)
    return sizes


def group_entries(record: RunRecord, entries: Sequence[SummaryEntry]) -> list[GroupEntry]:
    if not record.groups:
        return []
    by_key, sizes = {entry.key: entry for entry in entries}, task_sizes(record, entries)
    return [
        _entry(record, group, cells, [by_key[*cell.key, name] for cell in cells], sizes)
        for group, name, cells in members(record)
        if all((*cell.key, name) in by_key for cell in cells)
    ]


def _entry(
    record: RunRecord, group: GroupRecord, cells: list[CellRecord], own: list[SummaryEntry], sizes: Sizes
) -> GroupEntry:
    first = own[0]
    counts: dict[str, Any] = {name: sum(getattr(each, name) for each in own) for name in _ADDED}
    counts |= {name: _sum(getattr(each, name) for each in own) for name in _ADDED_IF_KNOWN}
    entry = GroupEntry(
        task=group.name,
        model=first.model,
        variant=first.variant,
        evaluator=first.evaluator,
        direction=first.direction,
        reduce=first.reduce,
        corpus=next((each.corpus for each in own if each.corpus), None),
        binary=all(each.binary for each in own),
        bounded=False if any(each.bounded is False for each in own) else first.bounded,
        tasks=len(own),
        weighting=group.weights[first.evaluator],
        parent=group.parent,
        **counts,
    )
    if entry.not_needed and (decided := decided_average(record, own)):
        return replace(entry, **estimate_columns(decided))
    if lacking := sum(each.mean is None for each in own):
        return replace(entry, note=f"no figure, as {lacking:,} of its {len(own):,} tasks lack one")
    if len({(each.direction, each.reduce) for each in own}) > 1:
        return replace(entry, note="no figure, as its tasks differ in direction or in how epochs are reduced")
    parts = [_part(entry.weighting, *each, sizes) for each in zip(cells, own, strict=True)]
    found = weighted_estimate(parts, share=entry.binary or entry.reduce != "mean")
    notes = []
    if len(own) < len(group.tasks):
        notes.append(f"{len(group.tasks) - len(own):,} of its tasks lack this evaluator")
    if found.stderr is None:
        notes.append(
            NO_INTERVAL if entry.not_needed else "no interval, as a task of it has no standard error"
        )
    return replace(
        entry,
        **estimate_columns(found),
        mean_low=_weighted(parts, [each.mean_low for each in own]),
        mean_high=_weighted(parts, [each.mean_high for each in own]),
        note=", ".join(notes) or None,
    )


def _part(weighting: Weighting, cell: CellRecord, entry: SummaryEntry, sizes: Sizes) -> Part:
    size = sizes[entry.key]
    assert entry.mean is not None
    cases = entry.clusters or entry.scored / cell.epochs
    return Part(size if weighting == "size" else 1, entry.mean, entry.stderr, cases, cell.dataset)


def _weighted(parts: list[Part], values: list[float | None]) -> float | None:
    known = [part.weight * value for part, value in zip(parts, values, strict=True) if value is not None]
    return sum(known) / sum(part.weight for part in parts) if len(known) == len(parts) else None


def _sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None

"""Comparisons of groups of tasks and of the whole suite, from those of their tasks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from evalray.core.plan import cell_label
from evalray.core.values import grouped
from evalray.results.comparison import UNPAIRED, Comparison
from evalray.results.pair_cases import Paired
from evalray.results.suite import SUITE, Suite, named
from evalray.results.task_groups import Sizes, members
from evalray.stats.weighted import Part, weighted_difference
from evalray.store.record import RunRecord

_ADDED = ("pairs", "wins", "losses", "ties", "baseline_crashes", "candidate_crashes")
_MEANS = ("baseline_mean", "candidate_mean", "delta")

Compared = tuple[Comparison, Paired]


@dataclass(frozen=True)
class _Term:
    found: Comparison
    paired: Paired
    weight: float
    dataset: str


_Terms = tuple[list[_Term], int]
"""Those of a task or group for one candidate and evaluator, and how many there should be."""


def compare_groups(record: RunRecord, sizes: Sizes, compared: Sequence[Compared]) -> Iterator[Comparison]:
    """The groups and their weights are the candidate's. The baseline needs only their tasks."""
    for (name, _, _, evaluator), (terms, count) in _of_groups(record, sizes, compared).items():
        whole = replace(_counted(name, evaluator, terms), tasks=count)
        if lacking := count - sum(each.found.delta is not None for each in terms):
            yield replace(whole, note=f"{lacking:,} of the group's {count:,} tasks could not be compared.")
        elif len({(t.found.baseline_cell[1:], t.found.direction, t.found.reduce) for t in terms}) > 1:
            yield replace(whole, note="The group's tasks differ in their baseline, direction or reducer.")
        else:
            yield _tested(whole, terms, "group")


def compare_suite(
    record: RunRecord, sizes: Sizes, compared: Sequence[Compared], suite: Suite
) -> Iterator[Comparison]:
    """For each candidate, over those tasks of the suite's average that both sides have."""
    every = _of_groups(record, sizes, compared) | {
        place: ([term], 1) for place, term in _of_tasks(record, compared).items()
    }
    heads = {column.task: column.evaluator for column in suite.columns if column.task in suite.covers}
    for row in suite.rows:
        columns = {}
        for name, evaluator in heads.items():
            terms, count = every.get((name, row.model, row.variant, evaluator), ([], 1))
            if sum(each.found.delta is not None for each in terms) == count and len(_baselines(terms)) == 1:
                total = sum(each.weight for each in terms)
                columns[name] = [replace(each, weight=each.weight / total) for each in terms]
        for names in grouped(
            columns, {name: _baselines(some) for name, some in columns.items()}.get
        ).values():
            if len(names) < 2:
                continue
            terms = [each for name in names for each in columns[name]]
            whole = replace(_counted(SUITE, "average", terms), tasks=len(names), covers=names)
            whole = _tested(whole, terms, SUITE)
            if lacking := [name for name in heads if name not in names]:
                note = f"It leaves out {named(lacking, None)}, which could not be compared."
                whole = replace(whole, note=" ".join(filter(None, (note, whole.note))))
            yield whole


def _baselines(terms: Sequence[_Term]) -> frozenset[tuple[str, ...]]:
    return frozenset(each.found.baseline_cell[1:] for each in terms)


def _of_tasks(record: RunRecord, compared: Sequence[Compared]) -> dict[tuple[str, ...], _Term]:
    datasets = {cell.key: cell.dataset for cell in record.cells}
    return {
        (*found.candidate_cell, found.evaluator): _Term(found, paired, 1, datasets[found.candidate_cell])
        for found, paired in compared
        if found.baseline_cell[0] == found.task
    }


def _of_groups(
    record: RunRecord, sizes: Sizes, compared: Sequence[Compared]
) -> dict[tuple[str, ...], _Terms]:
    of_tasks = _of_tasks(record, compared)
    found: dict[tuple[str, ...], _Terms] = {}
    for group, name, cells in members(record):
        places = [(*cell.key, name) for cell in cells]
        terms = [
            replace(of_tasks[place], weight=sizes[place] if group.weights[name] == "size" else 1)
            for place in places
            if place in of_tasks
        ]
        if terms:
            found[group.name, *places[0][1:]] = terms, len(cells)
    return found


def _counted(name: str, evaluator: str, terms: Sequence[_Term]) -> Comparison:
    tasks = [each.found for each in terms]
    first = tasks[0]
    unpaired = sum((Counter(each.unpaired) for each in tasks), Counter[str]())
    counts: dict[str, Any] = {count: sum(getattr(each, count) for each in tasks) for count in _ADDED}
    before, after = ((name, *cell[1:]) for cell in (first.baseline_cell, first.candidate_cell))
    return Comparison(
        task=name,
        evaluator=evaluator,
        baseline=cell_label("", *before[1:]) or name,
        candidate=cell_label("", *after[1:]) or name,
        baseline_cell=before,
        candidate_cell=after,
        direction=first.direction,
        reduce=", ".join(dict.fromkeys(each.reduce for each in tasks)),
        corpus=next((each.corpus for each in tasks if each.corpus), None),
        unpaired={cause: unpaired[cause] for cause in UNPAIRED if unpaired[cause]},
        **counts,
    )


def _tested(whole: Comparison, terms: Sequence[_Term], kind: str) -> Comparison:
    total = sum(each.weight for each in terms)
    means: dict[str, Any] = {
        name: sum(each.weight * getattr(each.found, name) for each in terms) / total for name in _MEANS
    }
    inference = weighted_difference(
        [Part(t.weight, t.found.delta or 0.0, t.paired.stderr, t.paired.clusters, t.dataset) for t in terms],
        (sum(each.paired.ups for each in terms), sum(each.paired.downs for each in terms)),
        max(each.paired.span for each in terms),
        pass_rates=all(each.paired.pass_rates and not each.found.corpus for each in terms),
    )
    if inference is None:
        return replace(
            whole, **means, note=f"There is no test, as a task of the {kind} has no standard error."
        )
    return replace(whole, **means, **asdict(inference))

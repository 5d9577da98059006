"""A run's cells laid out in one order, with the figures that a rule may decide by."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from evalray.core.errors import UsageError
from evalray.core.evaluator import SHARE
from evalray.core.plan import cell_label
from evalray.core.values import grouped
from evalray.results.headlines import Headline, headlines
from evalray.results.stopping.measure import Measure
from evalray.results.stopping.order import Cases, Clusters, Ranks, draw_order
from evalray.results.stopping.series import Counting, FigureKey, Series
from evalray.results.suite import SUITE, build_suite
from evalray.results.view import DEFAULT_VIEW, View
from evalray.store.record import CellRecord, RunRecord
from evalray.store.summary import SummaryEntry

Contender = tuple[str, str]
"""A model and a variant."""


class Layout:
    def __init__(
        self, record: RunRecord, clusters: Mapping[str, Clusters], seed: int, view: View = DEFAULT_VIEW
    ) -> None:
        """`clusters` are those of each dataset."""
        self.record = record.model_copy(update={"cells": [cell.reported() for cell in record.cells]})
        self.cells = {cell.key: cell for cell in self.record.cells}
        self.tasks = grouped(self.record.cells, lambda cell: cell.task)
        self.series: dict[FigureKey, Series] = {}
        self._clusters, self._view = clusters, view
        for cells in self.tasks.values():
            _check_alike(cells, clusters)
        self.heads = headlines(self.record, [])
        on_dataset = grouped(sorted(self.tasks), lambda task: self.tasks[task][0].dataset)
        self.follows = {task: tasks[0] for tasks in on_dataset.values() for task in tasks}
        """The task whose order each task takes."""
        weights = dict.fromkeys(sorted(set(self.follows.values())), 0.0)
        for head in self.heads:
            for task, weight in self._weights(head).items():
                weights[self.follows[task]] += weight
        self.order = draw_order(
            {task: clusters[self.tasks[task][0].dataset] for task in weights}, weights, seed
        )

    def cases(self, cell: CellRecord) -> Cases:
        return self.order.cases[self.follows[cell.task]]

    def ranks(self, cell: CellRecord) -> Ranks:
        """By position in the cell's dataset."""
        cases = self.cases(cell)
        return cases.ranks[np.fromiter(map(cases.places.__getitem__, self._clusters[cell.dataset]), np.int64)]

    def reducer(self, task: str) -> str:
        return self._view.reducers(self.tasks[task])[0]

    def series_of(self, cell: CellRecord, name: str) -> Series:
        if (key := (*cell.key, name)) not in self.series:
            figure = next(each for each in cell.evaluators if each.name == name)
            self.series[key] = Series(cell, figure, self.cases(cell), self.reducer(cell.task))
        return self.series[key]

    def measure(self, heads: Sequence[Headline], who: Contender, counting: Counting) -> Measure:
        """One task's or group's figure, or the suite's average of several."""
        parts = []
        for head in heads:
            having = [task for task in head.tasks if self.has((task, *who, head.evaluator))]
            if not having or any((task, *who) not in self.cells for task in head.tasks):
                raise UsageError(
                    f"{cell_label('', *who) or 'the run'} has no figure for {head.task}. "
                    "Give every model the same tasks and evaluators."
                )
            weights = self._weights(Headline(head.task, head.evaluator, tuple(having)))
            parts += [
                (self.series_of(self.cells[task, *who], head.evaluator), w) for task, w in weights.items()
            ]
        if len({series.minimizes for series, _ in parts}) > 1:
            raise UsageError(f"the tasks of {heads[0].task} differ in direction, so it has no figure.")
        for series, _ in parts:
            series.is_deciding = True
        task, evaluator = (heads[0].task, heads[0].evaluator) if len(heads) == 1 else (SUITE, "average")
        return Measure.of((task, *who, evaluator), parts, self.order, counting)

    def has(self, key: FigureKey) -> bool:
        return key[:3] in self.cells and any(each.name == key[3] for each in self.cells[key[:3]].evaluators)

    @property
    def contenders(self) -> list[Contender]:
        return list(dict.fromkeys(key[1:] for key in self.cells))

    @cached_property
    def averaged(self) -> list[Headline]:
        """What the whole run's average will cover. A figure of unknown range is taken to be a share."""
        entries = []
        for cell in self.record.cells:
            for each in cell.evaluators:
                least, most = each.bounds or SHARE
                entry = SummaryEntry(
                    task=cell.task,
                    model=cell.model,
                    variant=cell.variant,
                    evaluator=each.name,
                    direction=each.direction,
                    corpus=each.corpus,
                    reduce="mean" if each.corpus else self.reducer(cell.task),
                    mean=(least + most) / 2,
                    bounded=least >= 0 and most <= 1,
                    total=cell.cases * cell.epochs,
                    scored=cell.cases * cell.epochs,
                    pending=0,
                )
                entries.append(entry)
        covers = build_suite(self.record, entries).covers
        return [head for head in self.heads if head.task in covers]

    def check_headlines(self) -> None:
        for cell in self.record.cells:
            known = {name for each in cell.evaluators for name in (each.name, each.source)}
            if cell.headline and cell.headline not in known:
                raise UsageError(
                    f'the headline "{cell.headline}" is known only once it has been returned. '
                    "Name it in its evaluator's get_figures."
                )
        if not any(head.evaluator for head in self.heads):
            raise UsageError("there is no score to decide by. Give an evaluator.")

    def _weights(self, head: Headline) -> dict[str, float]:
        """Those of its tasks, which add up to 1."""
        group = next((each for each in self.record.groups if each.name == head.task), None)
        by_size = group is not None and group.weights[head.evaluator] == "size"
        sizes = {task: self.tasks[task][0].cases if by_size else 1 for task in head.tasks}
        total = sum(sizes.values())
        return {task: size / total for task, size in sizes.items()}


def _check_alike(cells: Sequence[CellRecord], clusters: Mapping[str, Clusters]) -> None:
    first = cells[0]
    for cell in cells:
        if cell.dataset != first.dataset and clusters[cell.dataset] != clusters[first.dataset]:
            raise UsageError(
                f"{cell_label(*first.key)} and {cell_label(*cell.key)} have different cases, so they cannot "
                "follow one order. Give them the same cases, or run them apart."
            )

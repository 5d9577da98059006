"""The rules `best` and `width`, over a run's figures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from evalray.core.errors import UsageError
from evalray.core.plan import cell_label
from evalray.results.headlines import Headline
from evalray.results.stopping.layout import Layout
from evalray.results.stopping.measure import Measure
from evalray.results.stopping.series import DECIDING, REPORTED, FigureKey
from evalray.stats.stopping import Race, is_narrow

_TIED = 1e-9


class Rule(Protocol):
    """It is shown every look in turn."""

    measures: list[Measure]

    def look(self, prefix: int) -> None: ...

    def unsettled(self) -> Sequence[Measure]:
        """Those of which it needs more."""

    def needs_every_case(self) -> bool:
        """No cell may stop, whatever its own measures show."""

    def decision(self) -> dict[str, Any]:
        """Once nothing is unsettled, or the cases have run out."""


class Best:
    def __init__(self, layout: Layout, margin: float, alpha: float) -> None:
        layout.check_headlines()
        self.measures = _entrants(layout)
        if len(self.measures) < 2:
            raise UsageError("best needs two models or variants to choose between, and this run has one.")
        if len({(each.minimizes, each.terms[0].series.reducer) for each in self.measures}) > 1:
            raise UsageError("the cells differ in their direction or reducer, so they cannot be ranked.")
        self._race = Race(self.measures, margin, alpha)
        self._margin, self._population = margin, len(layout.order)

    def look(self, prefix: int) -> None:
        if prefix == self._population:
            self._compare_whole()
            return
        draws = {each: each.gains(prefix) for each in self._race.running}
        if all(draws.values()):
            self._race.look(draws)

    def unsettled(self) -> Sequence[Measure]:
        return self._race.running if len(self._race.running) > 1 else []

    def needs_every_case(self) -> bool:
        return False

    def decision(self) -> dict[str, Any]:
        left, every = self._race.running, [each.key for each in self.measures]
        if len(left) > 1:
            return {"best": None, "winner": None, "tied": [_name(each.key, every) for each in left]}
        winner = dict(zip(("task", "model", "variant"), left[0].key, strict=False))
        return {"best": _name(left[0].key, every), "winner": winner, "tied": []}

    def _compare_whole(self) -> None:
        """With every case in, the means themselves decide, as far as what is unknown lets them."""
        draws = {each: each.gains(self._population) for each in self._race.running}
        ends = {
            each: (low, replace(own, low=own.high).mean() or 0.0)
            for each, own in draws.items()
            if (low := own.mean()) is not None
        }
        if ends:
            leader = max(ends, key=lambda each: ends[each][0])
            bar = ends[leader][0] + self._margin + (_TIED if self._margin else -_TIED)
            self._race.running = [each for each in ends if each is leader or ends[each][1] > bar]


class Width:
    def __init__(self, layout: Layout, width: float, alpha: float) -> None:
        layout.check_headlines()
        columns = (
            [layout.averaged] if layout.averaged else [[each] for each in layout.heads if each.evaluator]
        )
        self.measures = [
            layout.measure(heads, who, REPORTED)
            for who in layout.contenders
            for heads in columns
            if any((task, *who) in layout.cells for head in heads for task in head.tasks)
        ]
        self._wide, self._width, self._alpha = self.measures, width, alpha
        self._population = len(layout.order)

    def look(self, prefix: int) -> None:
        if prefix < self._population:
            self._wide = [m for m in self._wide if not is_narrow(m.draws(prefix), self._width, self._alpha)]

    def unsettled(self) -> Sequence[Measure]:
        return self._wide

    def needs_every_case(self) -> bool:
        return False

    def decision(self) -> dict[str, Any]:
        return {"narrow": not self._wide}


def _entrants(layout: Layout) -> list[Measure]:
    heads = layout.heads
    if layout.averaged or len(heads) == 1:
        return [layout.measure(layout.averaged or heads, who, DECIDING) for who in layout.contenders]
    if len(set(layout.follows.values())) == len({head.evaluator for head in heads}) == 1:
        # Tasks that are scored alike on the same cases are rivals, as two prompts are.
        return [
            layout.measure([Headline(task, heads[0].evaluator, (task,))], (model, variant), DECIDING)
            for task, model, variant in layout.cells
        ]
    raise UsageError(
        "the tasks have no average to rank by, as their headlines differ in scale or direction, or some "
        "models lack them. Choose others with --headline, or run the tasks apart."
    )


def _name(key: FigureKey, every: Sequence[FigureKey]) -> str:
    """Its model, variant or task, whichever tells the entrants apart. Else all of those that differ."""
    sizes = [len({each[part] for each in every}) for part in range(3)]
    for part in (1, 2, 0):
        if sizes[part] == len(every) and key[part]:
            return key[part]
    return cell_label(*(key[part] * (sizes[part] > 1) for part in range(3))) or cell_label(*key[:3])

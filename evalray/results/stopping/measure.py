"""A mean over one cell or over several tasks, as the draws that the statistics take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from evalray.core.evaluator import Bounds
from evalray.results.stopping.order import Order
from evalray.results.stopping.series import Counting, FigureKey, Series, Values
from evalray.stats.sequential import Draws


@dataclass(frozen=True)
class Term:
    series: Series
    weight: float
    values: Callable[[slice], Values]


class Measure:
    """The draws of its tasks keep the order that they have in the run, and so are a random order too."""

    def __init__(self, key: FigureKey, terms: Sequence[Term], order: Order, bounds: Bounds) -> None:
        self.key, self.terms, self.bounds = key, terms, bounds
        self._ranks = np.unique(np.concatenate([each.series.cases.ranks for each in terms]))
        self._places = [np.searchsorted(self._ranks, each.series.cases.ranks) for each in terms]
        self._shares = [each.weight / len(each.series.cases.ids) for each in terms]
        size, weights = len(self._ranks), order.weights[self._ranks]
        wanted = np.zeros(size)
        for places, share in zip(self._places, self._shares, strict=True):
            np.add.at(wanted, places, share)
        self.heaviest = float(wanted.max() / wanted.sum())
        # A draw that the order favours more than this mean does counts for less when it comes.
        self._full = weights * (wanted / weights).max()
        self._sums = np.zeros((3, size))
        self._draws = Draws(*np.zeros((3, size)), weights / weights.sum(), size, *bounds)
        self._filled = 0

    @classmethod
    def of(
        cls, key: FigureKey, parts: Sequence[tuple[Series, float]], order: Order, counting: Counting
    ) -> "Measure":
        """A weighted average of means."""
        each_bounds = [series.bounds for series, _ in parts]
        bounds = min(each[0] for each in each_bounds), max(each[1] for each in each_bounds)
        values = partial(Series.values, counting=counting)
        if len(parts) > 1:
            values = partial(_in_full, counting=counting, bounds=bounds)
        return cls(
            key, [Term(series, weight, partial(values, series)) for series, weight in parts], order, bounds
        )

    @property
    def minimizes(self) -> bool:
        return self.terms[0].series.minimizes

    def draws(self, prefix: int) -> Draws:
        """Those of its draws that lie in the run's prefix. No row of them may be told afterwards."""
        count = int(np.searchsorted(self._ranks, prefix))
        if count > self._filled:
            told = min(each.series.reached() for each in self.terms)
            self._fill(max(count, int(np.searchsorted(self._ranks, told))))
        return self._draws.first(count)

    def gains(self, prefix: int) -> Draws:
        """As `draws`, turned so that higher is better."""
        return self.draws(prefix).negated() if self.minimizes else self.draws(prefix)

    def figure(self, prefix: int, alpha: float) -> dict[str, Any]:
        draws = self.draws(prefix)
        low, high = draws.interval(alpha)
        mean = known_mean(draws)
        return {"mean": None if mean is None else min(max(mean, low), high), "ci_low": low, "ci_high": high}

    def _fill(self, count: int) -> None:
        for term, places, share in zip(self.terms, self._places, self._shares, strict=True):
            cut = slice(*np.searchsorted(places, (self._filled, count)))
            if cut.start < cut.stop:
                low, high, counted = term.values(cut)
                for sums, each in zip(self._sums, (low * counted, high * counted, counted), strict=True):
                    np.add.at(sums, places[cut], each * share)
        new, draws = slice(self._filled, count), self._draws
        lows, highs, sizes = self._sums[:, new]
        for ends, sums in ((draws.low, lows), (draws.high, highs)):
            ends[new] = np.clip(sums / np.where(sizes > 0, sizes, 1), *self.bounds)
        draws.counted[new] = np.minimum(sizes / self._full[new], 1).round(12)
        self._filled = count


def known_mean(draws: Draws) -> float | None:
    """Of the draws so far, without what is unknown."""
    unknown = (draws.high - draws.low) / (draws.most - draws.least)
    known = np.where(unknown < 1, 1 - unknown, 1)
    values = (draws.low - unknown * draws.least) / known
    return replace(draws, low=values, counted=draws.counted * (1 - unknown)).mean()


def _in_full(series: Series, cut: slice, counting: Counting, bounds: Bounds) -> Values:
    """In an average a task keeps its weight, so a row that is left out stands for its task's unknown mean."""
    low, high, counted = series.values(cut, counting)
    low, high = (ends * counted + end * (1 - counted) for ends, end in zip((low, high), bounds, strict=True))
    return Values(low, high, np.ones_like(counted))

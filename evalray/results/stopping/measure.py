"""A mean over one cell or over several tasks, as the draws that the statistics take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from evalray.core.evaluator import Bounds
from evalray.results.stopping.order import Order
from evalray.results.stopping.series import Counting, FigureKey, Series, Values
from evalray.stats.sequential import Draws

_ROUNDING = 1e-12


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
        low, high, counted = np.zeros((3, size))
        self._draws = Draws(low, high, counted, weights / weights.sum(), size, *bounds)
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
        low, high = self.draws(prefix).interval(alpha)
        means = [(mean, each.weight) for each in self.terms if (mean := self._mean(each, prefix)) is not None]
        if not means:
            return {"mean": None, "ci_low": low, "ci_high": high}
        mean = sum(mean * weight for mean, weight in means) / sum(weight for _, weight in means)
        return {"mean": mean, "ci_low": min(low, mean), "ci_high": max(high, mean)}

    def _mean(self, term: Term, prefix: int) -> float | None:
        """Of what is known of its cases in the prefix."""
        cases, (least, most) = term.series.cases, self.bounds
        count = cases.within(prefix)
        low, high, counted = term.values(slice(count))
        if count < len(cases.ids):  # A large cluster tends to come early, so until the end all count alike.
            _, draw, sizes = np.unique(cases.ranks[:count], return_inverse=True, return_counts=True)
            counted = counted / sizes[draw]
        unknown = (high - low) / (most - least)
        known = counted @ (1 - unknown)
        return float(counted @ (low - unknown * least) / known) if known > _ROUNDING else None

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


def _in_full(series: Series, cut: slice, counting: Counting, bounds: Bounds) -> Values:
    """In an average a task keeps its weight, so a row that is left out stands for its task's unknown mean."""
    low, high, counted = series.values(cut, counting)
    low, high = (ends * counted + end * (1 - counted) for ends, end in zip((low, high), bounds, strict=True))
    return Values(low, high, np.ones_like(counted))

"""How many pairs it takes for the interval of a difference to clear a boundary."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist

from evalray.stats.intervals import Moments, standard_error
from evalray.stats.paired import HALF_WIDTHS_TO_DETECT, POWER, numeric_pairs, tango

MOST_PAIRS = 100_000_000

Ends = Callable[[int], tuple[float, float]]
"""For a number of pairs, the ends that the interval would each stay within with probability `POWER`."""

_LUCK = NormalDist().inv_cdf(POWER)


def pairs_to_clear(boundary: float, ends: Ends, pairs: int) -> int | None:
    """The fewest above `pairs`, rounded up to two digits. None if `MOST_PAIRS` are too few."""

    def clears(count: int) -> bool:
        low, high = ends(count)
        return not low <= boundary <= high

    needed = bisect_left(range(MOST_PAIRS), True, lo=min(pairs + 1, MOST_PAIRS), key=clears)
    step: int = 10 ** max(len(str(needed)) - 2, 0)
    return None if needed == MOST_PAIRS else math.ceil(needed / step) * step


def ends_of_sample(sample: Moments, ups: int, downs: int, span: float, *, pass_rates: bool) -> Ends:
    """If further pairs are like these. It takes the arguments of `binary_pairs` and `numeric_pairs`."""

    def ends(count: int) -> tuple[float, float]:
        growth = count / sample.count
        larger = replace(
            sample,
            count=count,
            clusters=round(sample.clusters * growth),
            squared_residuals=sample.squared_residuals * growth,
            squared_sizes=sample.squared_sizes * growth,
        )
        if sample.binary and sample.clusters == sample.count:
            low, high = tango(ups * growth, downs * growth, count)
        else:
            found = numeric_pairs(larger, span, pass_rates=pass_rates)
            low, high = (found.ci_low, found.ci_high) if found else (-math.inf, math.inf)
        luck = _LUCK * (standard_error(larger) or 0.0)
        return low - luck, high + luck

    return ends


def ends_of_interval(delta: float, low: float, high: float, pairs: int, *, spread: bool) -> Ends:
    """For a figure that is not a mean of pairs. Without `spread`, the interval is room for rare cases."""

    def ends(count: int) -> tuple[float, float]:
        scale = (
            HALF_WIDTHS_TO_DETECT * math.sqrt(pairs / count) if spread else _unseen(count) / _unseen(pairs)
        )
        return delta - (delta - low) * scale, delta + (high - delta) * scale

    return ends


def _unseen(pairs: int) -> float:
    return tango(0, 0, pairs)[1]

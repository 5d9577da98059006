"""Seeded percentile intervals for statistics that have no formula for their error."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evalray.core.errors import UsageError
from evalray.stats.descriptive import MISSES, share_of_hits
from evalray.stats.intervals import Estimate

Statistic = Callable[[np.ndarray], Any]

CONFUSION = ("tp", "fp", "fn", "tn")
"""Precision, recall and F1 take values that are positions in this."""


def bootstrap(
    values: ArrayLike,
    statistic: Statistic,
    *,
    clusters: ArrayLike | None = None,
    resamples: int = 2000,
    seed: int = 0,
) -> Estimate:
    """`statistic(values)` and its 95% interval. Rows with the same label in `clusters` are drawn together.

    `statistic` returns None or NaN where it is undefined, and such resamples are left out.
    """
    rows = np.asarray(values)
    labels = np.arange(len(rows)) if clusters is None else np.asarray(clusters)
    if len(labels) != len(rows):
        raise UsageError(f"There are {len(rows)} values and {len(labels)} clusters. Give one for each value.")
    distinct, members = np.unique(labels, return_inverse=True)
    count = len(distinct)
    value = statistic(rows) if count else math.nan
    if not _defined(value):
        return Estimate()
    if count < 2:
        return Estimate(float(value))
    random = np.random.default_rng(seed)
    times = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(resamples))
    drawn = list(filter(_defined, (statistic(rows.repeat(each[members], axis=0)) for each in times)))
    if len(drawn) < 2:
        return Estimate(float(value))
    low, high = np.percentile(drawn, [2.5, 97.5])
    return Estimate(float(value), float(np.std(drawn, ddof=1)), float(low), float(high))


def named_statistic(name: str) -> Statistic:
    if name in MISSES:
        return lambda codes: share_of_hits(name, *np.bincount(codes, minlength=3)[:3])
    if name == "std":
        return lambda values: np.std(values, ddof=1) if len(values) > 1 else None
    if name == "median":
        return np.median
    if re.fullmatch(r"p[0-9]{1,2}(\.[0-9]+)?", name):
        return partial(np.percentile, q=float(name[1:]))
    raise UsageError(
        f'There is no metric "{name}". '
        f"Choose from: median, a percentile such as p90, std, {', '.join(MISSES)}."
    )


def _defined(value: Any) -> bool:
    return value is not None and math.isfinite(value)

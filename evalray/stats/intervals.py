"""The standard error and 95% interval of a mean whose values come in clusters.

A cluster is the epochs of one case. They are not independent, so it is cases that count as draws.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

_UPPER_TAIL = 0.975
_Z = NormalDist().inv_cdf(_UPPER_TAIL)


@dataclass(frozen=True, slots=True)
class Sample:
    """All that the formulas need to know of the values, so that a query can reduce them."""

    mean: float
    count: int
    clusters: int
    squared_residuals: float
    """The sum over clusters of (the cluster's sum - its size * mean) ** 2."""
    squared_sizes: float
    """The sum over clusters of size ** 2."""
    binary: bool
    """Whether every value is 0 or 1."""


def standard_error(sample: Sample) -> float | None:
    """The cluster-robust estimate. With one value in each cluster, it is the usual s / sqrt(n)."""
    if sample.clusters < 2 or not math.isfinite(sample.squared_residuals):
        return None
    correction = sample.clusters / (sample.clusters - 1)
    return math.sqrt(correction) * math.sqrt(sample.squared_residuals) / sample.count


def effective_size(sample: Sample) -> float:
    """How many independent draws would fix a proportion as closely as these clusters do."""
    spread = sample.mean * (1 - sample.mean)
    if spread == 0 or sample.clusters < 2:
        # Nothing shows how alike the epochs of a case are, so take them to be copies.
        return sample.count**2 / sample.squared_sizes
    if sample.squared_residuals == 0:
        return sample.count
    return min(sample.count, spread * sample.count**2 / sample.squared_residuals)


def wilson(share: float, size: float) -> tuple[float, float]:
    weight = _Z**2 / size
    centre = (share + weight / 2) / (1 + weight)
    half = _Z * math.sqrt((share * (1 - share) + weight / 4) / size) / (1 + weight)
    # Rounding would leave the ends a hair away from 0 and 1.
    return (0.0 if share == 0 else centre - half), (1.0 if share == 1 else centre + half)


def student(mean: float, stderr: float, degrees: int) -> tuple[float, float]:
    from scipy.special import stdtrit  # Slow to import, and pass-or-fail scores never need it.

    half = float(stdtrit(degrees, _UPPER_TAIL)) * stderr
    return mean - half, mean + half


def interval(sample: Sample) -> tuple[float, float] | None:
    """Wilson's interval for values of 0 and 1, Student's for any others."""
    if sample.binary:
        return wilson(sample.mean, effective_size(sample))
    stderr = standard_error(sample)
    return None if stderr is None else student(sample.mean, stderr, sample.clusters - 1)

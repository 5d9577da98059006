"""The 95% interval and the test of a mean difference between paired cases."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from evalray.stats.intervals import Moments, standard_error, student

ALPHA = 0.05
POWER = 0.8

_Z = NormalDist().inv_cdf(1 - ALPHA / 2)
HALF_WIDTHS_TO_DETECT = 1 + NormalDist().inv_cdf(POWER) / _Z
_FEWEST_FLIPS = math.ceil(1 - math.log2(ALPHA))
"""Fewer than this are not significant even if all go one way."""


@dataclass(frozen=True, slots=True)
class Inference:
    test: str
    ci_low: float
    ci_high: float
    p_value: float
    detectable: float | None
    """The smallest true difference that would be significant with probability `POWER`."""


def sign_test(ups: int, downs: int) -> float:
    """The exact two-sided binomial test. On pass-or-fail pairs it is McNemar's."""
    from scipy.special import betainc  # Slow to import, and every run imports this module.

    fewer, more = sorted((ups, downs))
    return 1.0 if fewer == more else min(1.0, 2 * float(betainc(more, fewer + 1, 0.5)))


def tango(ups: float, downs: float, pairs: int) -> tuple[float, float]:
    """Tango's score interval for a difference of paired proportions. It has width even with no flips."""
    return _tango_low(ups, downs, pairs), -_tango_low(downs, ups, pairs)


def _tango_low(ups: float, downs: float, pairs: int) -> float:
    rejected, kept = -1.0, (ups - downs) / pairs
    for _ in range(60):
        delta = (rejected + kept) / 2
        # The likeliest share of downs, given that the difference is delta, solves a quadratic.
        linear = (2 * pairs - ups + downs) * delta - ups - downs
        root = math.sqrt(max(linear**2 + 8 * pairs * downs * delta * (1 - delta), 0))
        down_share = (root - linear) / (4 * pairs)
        variance = pairs * (2 * down_share + delta * (1 - delta))
        if (ups - downs - pairs * delta) ** 2 > _Z**2 * variance:
            rejected = delta
        else:
            kept = delta
    return kept


def binary_pairs(ups: int, downs: int, pairs: int) -> Inference:
    """Independent pairs of 0 or 1, of which `ups` rose and `downs` fell."""
    low, high = tango(ups, downs, pairs)
    detectable = None
    if pairs >= _FEWEST_FLIPS:
        from scipy.special import betaincinv

        enough_flips = float(betaincinv(_FEWEST_FLIPS, pairs - _FEWEST_FLIPS + 1, POWER))
        detectable = min(1.0, max(enough_flips, HALF_WIDTHS_TO_DETECT * (high - low) / 2))
    return Inference("mcnemar", low, high, sign_test(ups, downs), detectable)


def numeric_pairs(differences: Moments, span: float, *, pass_rates: bool = False) -> Inference | None:
    """Student's t over clusters of differences. `span` is the largest difference that a pair could show.

    The spread of a few flips, or of none, says little of the cases that were not drawn. So for
    `pass_rates`, and wherever there is no spread, the interval leaves room for as large a share of
    extreme cases as Wilson's interval allows an event that was never seen.
    """
    stderr, mean, clusters = standard_error(differences), differences.mean, differences.clusters
    if stderr is None:
        return None
    # Equal differences can leave a spread that is only rounding.
    if stderr > 1e-12 * abs(mean):
        test = "paired_t" if clusters == differences.count else "clustered_t"
        p_value, ends = spread_test(mean, stderr, clusters - 1)
        seen = differences.count if pass_rates else math.inf
    else:
        test, p_value, ends, seen = "sign", sign_test(clusters if mean else 0, 0), (mean, mean), clusters
    return with_room(test, p_value, mean, ends, seen, span, pass_rates=pass_rates)


def spread_test(mean: float, stderr: float, degrees: float) -> tuple[float, tuple[float, float]]:
    """Student's p-value and interval."""
    from scipy.special import stdtr

    return 2 * float(stdtr(degrees, -abs(mean) / stderr)), student(mean, stderr, degrees)


def with_room(
    test: str,
    p_value: float,
    mean: float,
    ends: tuple[float, float],
    seen: float,
    span: float,
    *,
    pass_rates: bool,
) -> Inference:
    """Widens `ends` for the extreme cases that `seen` draws may have missed."""
    unseen = _Z**2 / (seen + _Z**2)
    low, high = min(ends[0], mean - unseen * (span + mean)), max(ends[1], mean + unseen * (span - mean))
    detectable = HALF_WIDTHS_TO_DETECT * (high - low) / 2
    if pass_rates:
        low, high, detectable = max(low, -1.0), min(high, 1.0), min(detectable, 1.0)
    return Inference(test, low, high, p_value, detectable)

"""Tells a case that broke from a case that is flaky, by how many of its epochs passed before and now."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

FALSE_ALARMS = 0.01
"""The chance that the tests of single cases may wrongly fail a run, and again the tests of all together."""
_LUCK = 0.05


class Tally(NamedTuple):
    passed_before: int
    tries_before: int
    passed_now: int
    tries_now: int

    @property
    def fell(self) -> bool:
        return self.passed_now * self.tries_before < self.passed_before * self.tries_now

    @property
    def flipped(self) -> bool:
        """From always passing to always failing."""
        return self.fell and self.passed_before == self.tries_before and self.passed_now == 0

    @property
    def varies(self) -> bool:
        """Only such a case can fail a test, so only these share the chance of a false alarm."""
        return 0 < self.passed_before + self.passed_now < self.tries_before + self.tries_now


def broke(case: Tally, tests: int) -> bool:
    """It flipped, or fell too far for one of `tests` flaky cases."""
    return case.flipped or fell_together({case: 1}, tests)


def may_be_luck(cases: Mapping[Tally, int], tests: int) -> bool:
    """Whether nothing broke but by a flip, other cases are unsteady too, and chance gives as many flips."""
    varying = {case: count for case, count in cases.items() if case.varies}
    flips = sum(count for case, count in varying.items() if case.flipped)
    is_plain = any(fell_together({case: 1}, tests) for case in varying)
    if is_plain or not 0 < flips < sum(varying.values()):
        return False
    # A case can flip only if it has as many passes as it had epochs before, and then in one deal of them.
    chances = [
        (1 / math.comb(case.tries_before + case.tries_now, case.tries_now), count)
        for case, count in varying.items()
        if case.passed_before + case.passed_now == case.tries_before
    ]
    return 1 - _chance_of_at_most(flips - 1, [([1 - each, each], count) for each, count in chances]) > _LUCK


def fell_together(cases: Mapping[Tally, int], tests: int) -> bool:
    return any(case.fell for case in cases) and chance_of_fall(cases) <= FALSE_ALARMS / tests


def chance_of_fall(cases: Mapping[Tally, int]) -> float:
    """The chance of so few passes now, if each case's passes were dealt at random among its epochs.

    For one case this is Fisher's exact test, one-sided. For several it is the exact form of the
    Cochran-Mantel-Haenszel test. `cases` says how many have each tally.
    """
    varying = {case: count for case, count in cases.items() if case.varies}
    seen = sum(case.passed_now * count for case, count in varying.items())
    return _chance_of_at_most(seen, [(_hypergeometric(case), count) for case, count in varying.items()])


def _chance_of_at_most(total: int, terms: Sequence[tuple[list[float], int]]) -> float:
    """For a sum of independent counts. A term has the chances of 0, 1 and so on, and how often it occurs."""
    size = 1 << sum((len(chances) - 1) * count for chances, count in terms).bit_length()
    # The distribution of a sum is a convolution, which is a product of Fourier transforms.
    spectrum = np.ones(size // 2 + 1, complex)
    for chances, count in terms:
        spectrum *= np.fft.rfft(chances, size) ** count
    return float(np.fft.irfft(spectrum, size)[: total + 1].sum()) if terms else 1.0


def _hypergeometric(case: Tally) -> list[float]:
    passes, tries, now = (
        case.passed_before + case.passed_now,
        case.tries_before + case.tries_now,
        case.tries_now,
    )
    deals = math.comb(tries, now)
    return [math.comb(passes, n) * math.comb(tries - passes, now - n) / deals for n in range(now + 1)]

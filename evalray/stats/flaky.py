"""Tells a case that broke from a case that is flaky, by how many of its epochs passed before and now."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

FALSE_ALARMS = 0.01
"""The chance that the tests of single cases may wrongly fail a run, and again the tests of all together."""


class Tally(NamedTuple):
    passed_before: int
    tries_before: int
    passed_now: int
    tries_now: int

    @property
    def fell(self) -> bool:
        return self.passed_now * self.tries_before < self.passed_before * self.tries_now

    @property
    def varies(self) -> bool:
        """Only such a case can fail a test, so only these share the chance of a false alarm."""
        return 0 < self.passed_before + self.passed_now < self.tries_before + self.tries_now


def broke(case: Tally, tests: int) -> bool:
    """It went from always passing to always failing, or fell too far for one of `tests` flaky cases."""
    if not case.fell:
        return False
    if case.passed_before == case.tries_before and case.passed_now == 0:
        return True
    return chance_of_fall({case: 1}) <= FALSE_ALARMS / tests


def fell_together(cases: Mapping[Tally, int], tests: int) -> bool:
    return any(case.fell for case in cases) and chance_of_fall(cases) <= FALSE_ALARMS / tests


def chance_of_fall(cases: Mapping[Tally, int]) -> float:
    """The chance of so few passes now, if each case's passes were dealt at random among its epochs.

    For one case this is Fisher's exact test, one-sided. For several it is the exact form of the
    Cochran-Mantel-Haenszel test. `cases` says how many have each tally.
    """
    varying = {case: count for case, count in cases.items() if case.varies}
    size = 1 << sum(case.tries_now * count for case, count in varying.items()).bit_length()
    # The distribution of a sum is a convolution, which is a product of Fourier transforms.
    spectrum = np.ones(size // 2 + 1, complex)
    for case, count in varying.items():
        spectrum *= np.fft.rfft(_hypergeometric(case), size) ** count
    seen = sum(case.passed_now * count for case, count in varying.items())
    return float(np.fft.irfft(spectrum, size)[: seen + 1].sum()) if varying else 1.0


def _hypergeometric(case: Tally) -> list[float]:
    passes, tries, now = (
        case.passed_before + case.passed_now,
        case.tries_before + case.tries_now,
        case.tries_now,
    )
    deals = math.comb(tries, now)
    return [math.comb(passes, n) * math.comb(tries - passes, now - n) / deals for n in range(now + 1)]

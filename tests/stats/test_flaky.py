from collections import Counter

import numpy as np
import pytest
from scipy import stats

from evalray.stats.flaky import Tally, broke, chance_of_fall, fell_together, may_be_luck


@pytest.mark.parametrize("case", [(3, 3, 1, 3), (9, 10, 2, 10), (1, 1, 2, 5), (40, 50, 3, 7), (2, 4, 4, 4)])
def test_one_case_gets_fishers_exact_test(case):
    table = [[case[0], case[1] - case[0]], [case[2], case[3] - case[2]]]
    assert chance_of_fall({Tally(*case): 1}) == pytest.approx(stats.fisher_exact(table, "greater").pvalue)


def test_with_one_epoch_the_joint_test_is_the_sign_test():
    cases = {Tally(1, 1, 0, 1): 530, Tally(0, 1, 1, 1): 470, Tally(1, 1, 1, 1): 99}
    assert chance_of_fall(cases) == pytest.approx(stats.binom.cdf(470, 1000, 0.5))


@pytest.mark.parametrize("epochs", [1, 2, 3])
def test_a_case_that_always_passed_and_always_fails_broke_however_many_are_flaky(epochs):
    assert broke(Tally(epochs, epochs, 0, epochs), tests=10_000)


def test_with_many_epochs_one_lucky_pass_does_not_save_a_case():
    assert broke(Tally(10, 10, 1, 10), tests=20)
    assert not broke(Tally(10, 10, 6, 10), tests=1)


@pytest.mark.parametrize(("epochs", "most"), [(3, 0.04), (5, 0.02), (10, 0.02)])
def test_an_unchanged_flaky_agent_rarely_fails(epochs, most):
    """Five cases pass four times in five. At 3 epochs, 5 * 0.8^3 * 0.2^3 = 2% of runs must fail."""
    alarms, runs = 0, 600
    for passes in np.random.default_rng(0).binomial(epochs, 0.8, (runs, 5, 2)).tolist():
        cases = Counter(Tally(before, epochs, now, epochs) for before, now in passes)
        tests = sum(count for case, count in cases.items() if case.varies)
        alarms += any(broke(case, tests) for case in cases) or fell_together(cases, 1)
    assert alarms / runs <= most


@pytest.mark.parametrize(("losses", "gains"), [(1, 1), (5, 1), (6, 1), (7, 1), (30, 20), (34, 20)])
def test_with_one_epoch_flips_may_be_luck_unless_the_sign_test_says_otherwise(losses, gains):
    cases = {Tally(1, 1, 0, 1): losses, Tally(0, 1, 1, 1): gains, Tally(1, 1, 1, 1): 50}
    by_chance = stats.binomtest(losses, losses + gains, alternative="greater").pvalue
    assert may_be_luck(cases, losses + gains) == (by_chance > 0.05)


def test_a_flip_is_not_called_luck_in_a_steady_suite_or_over_many_epochs():
    assert not may_be_luck({Tally(2, 2, 0, 2): 1, Tally(2, 2, 2, 2): 19}, tests=1)
    assert not may_be_luck({Tally(10, 10, 0, 10): 1, Tally(5, 10, 5, 10): 19}, tests=20)


@pytest.mark.parametrize("epochs", [1, 2, 3])
def test_nearly_every_false_alarm_on_coin_tosses_is_called_luck(epochs):
    unwarned, runs = 0, 300
    for passes in np.random.default_rng(0).binomial(epochs, 0.5, (runs, 20, 2)).tolist():
        cases = Counter(Tally(before, epochs, now, epochs) for before, now in passes)
        tests = sum(count for case, count in cases.items() if case.varies)
        unwarned += any(broke(case, tests) for case in cases) and not may_be_luck(cases, tests)
    assert unwarned / runs <= 0.05

import itertools
import math
from collections import Counter

import numpy as np
import pytest

from evalray.stats.ratings import rate


def played(strengths, cases, seed, ties=0.0):
    """Each case is a round robin, by the Bradley-Terry model."""
    random, pairs = np.random.default_rng(seed), list(itertools.combinations(range(len(strengths)), 2))

    def result(a, b):
        if random.random() < ties:
            return 0.5
        return float(random.random() < 1 / (1 + math.exp(strengths[b] - strengths[a])))

    return [tuple((a, b, result(a, b)) for a, b in pairs) for _ in range(cases)]


def rated(entrants, cases, seed=0):
    return rate(entrants, list(Counter(cases).items()), seed)


@pytest.mark.parametrize("ties", [0, 0.3])
def test_ratings_match_choix(ties):
    import choix

    cases = played([0.9, -1.4, 0.1, 0, 2], 60, seed=1, ties=ties)
    # choix knows no ties. With every game played twice, a tie is one win for each.
    twice = {1: lambda a, b: [(a, b)] * 2, 0: lambda a, b: [(b, a)] * 2, 0.5: lambda a, b: [(a, b), (b, a)]}
    wins = [win for case in cases for a, b, value in case for win in twice[value](a, b)]
    theirs = choix.ilsr_pairwise(5, wins, tol=1e-12)

    expected = 1000 + 400 * (theirs - theirs.mean()) / math.log(10)
    assert [each.rating for each in rated(5, cases)] == pytest.approx(expected, abs=1e-6)


def test_odds_of_ten_to_one_are_400_points():
    one, other = rate(2, [([(0, 1, 1)], 100), ([(0, 1, 0)], 10)])
    assert (one.rating, other.rating) == pytest.approx((1200, 800))


def test_the_interval_of_two_entrants_is_that_of_their_log_odds():
    one, _ = rate(2, [([(0, 1, 1)], 600), ([(0, 1, 0)], 400)])
    half = 1.96 * math.sqrt(1 / 600 + 1 / 400) * 200 / math.log(10)
    assert (one.ci_low, one.ci_high) == pytest.approx((one.rating - half, one.rating + half), abs=1.5)


def test_repeating_the_games_of_each_case_narrows_no_interval():
    cases = played([0, 0.5, 1], 40, seed=2)
    for once, often in zip(rated(3, cases), rated(3, [case * 5 for case in cases]), strict=True):
        assert (often.ci_low, often.ci_high) == pytest.approx((once.ci_low, once.ci_high))


def test_an_entrant_that_wins_or_loses_everything_has_no_rating_and_the_rest_do():
    outer = [(0, 1, 1), (0, 2, 1), (0, 3, 1), (1, 3, 1), (2, 3, 1)]
    best, one, other, worst = rate(4, [([*outer, (1, 2, 1)], 100), ([*outer, (1, 2, 0)], 10)])
    assert (best.rating, best.ci_low, worst.rating, worst.ci_high) == (None, None, None, None)
    assert ("was won" in best.note, "was lost" in worst.note) == (True, True)
    assert (one.rating, other.rating) == pytest.approx((1200, 800))


def test_a_rating_that_rests_on_one_case_has_no_interval():
    for each in rate(2, [([(0, 1, 1)], 30), ([(0, 1, 0)], 1)]):
        assert each.rating is not None
        assert (each.ci_low, each.note) == (None, "Too few cases went each way for an interval.")

import itertools
import math
from collections import Counter

import numpy as np
import pytest

from evalray.stats.intervals import Moments
from evalray.stats.paired import numeric_pairs, tango
from evalray.stats.sequential import Draws, looks, order_keys
from evalray.stats.stopping import Race, RegressionTest, is_narrow, threshold_verdict, widest_reach


def draws(values, *, high=None, counted=None, weights=None, population=None):
    values = np.asarray(values, float)
    population = population or len(values)
    return Draws(
        low=values,
        high=values if high is None else np.asarray(high, float),
        counted=np.ones(len(values)) if counted is None else np.asarray(counted, float),
        weights=np.full(len(values), 1 / population) if weights is None else np.asarray(weights, float),
        population=population,
    )


def passes(count, of, seed=0):
    return np.random.default_rng(seed).permutation(np.arange(of) < count).astype(float)


def race(entrants, margin=0.0):
    """Who is left, and the look at which each of the others stopped."""
    running, stopped = Race(list(entrants), margin, 0.05), {}
    for at in looks(len(next(iter(entrants.values())))):
        stopped |= dict.fromkeys(
            running.look({name: entrants[name].first(at) for name in running.running}), at
        )
    return running.running, stopped


@pytest.mark.parametrize("counted", [[1, 1, 1, 1, 1], [1, 0, 0.5, 1, 1]])
@pytest.mark.parametrize("seen", [1, 3, 5])
def test_a_bet_against_the_true_mean_is_fair_over_every_possible_order(counted, seen):
    values, weights = np.array([0.2, 1, 0.1, 0.7, 0.4]), np.array([0.4, 0.3, 0.15, 0.1, 0.05])
    counted = np.array(counted)
    truth, expected = np.average(values, weights=weights * counted), 0
    for order in map(list, itertools.permutations(range(5))):
        chance = math.prod(weights[each] / weights[order[at:]].sum() for at, each in enumerate(order))
        prefix = draws(values[order], counted=counted[order], weights=weights[order]).first(seen)
        expected += chance * np.exp(prefix.winnings(truth))
    assert expected == pytest.approx(np.ones(len(expected)))


def test_a_draw_comes_first_in_proportion_to_its_weight():
    weights = np.array([0.6, 0.3, 0.1])
    firsts = Counter(int(order_keys(seed, "task", "abc", weights).argmin()) for seed in range(3000))
    assert [firsts[each] / 3000 for each in range(3)] == pytest.approx(weights, abs=0.03)


def test_the_order_depends_on_the_seed_and_the_task_and_not_on_the_file():
    def order(seed, task, names):
        return [names[each] for each in order_keys(seed, task, names, np.ones(len(names))).argsort()]

    names = [str(number) for number in range(30)]
    assert order(1, "a", names) == order(1, "a", names[::-1])
    assert order(1, "a", names) not in (order(2, "a", names), order(1, "b", names), names)


def test_the_interval_closes_on_the_mean_when_the_dataset_ends():
    assert draws(passes(30, 100)).interval(0.05) == pytest.approx((0.3, 0.3), abs=1e-4)


def test_the_interval_leaves_room_for_what_is_unknown_and_none_for_what_is_not_applicable():
    low, high = [1] * 6 + [0] * 4, [1] * 8 + [0] * 2
    assert draws(low, high=high).interval(0.05) == pytest.approx((0.6, 0.8), abs=1e-4)
    assert draws(low, counted=high).interval(0.05) == pytest.approx((0.75, 0.75), abs=1e-4)


def test_a_plainly_worse_entrant_stops_early_and_a_close_one_late():
    entrants = {
        name: draws(passes(count, 2000, count)) for name, count in {"a": 1200, "b": 500, "c": 1150}.items()
    }
    left, stopped = race(entrants)
    assert left == ["a"]
    assert stopped["b"] < 150 < 500 < stopped["c"]


def test_equal_entrants_run_to_the_end_unless_a_margin_lets_either_do():
    entrants = {name: draws(passes(1000, 2000)) for name in "ab"}
    assert race(entrants) == (["a", "b"], {})
    left, stopped = race(entrants, margin=0.05)
    assert left == ["a"]
    assert stopped["b"] < 400


def test_an_entrant_whose_scores_are_unknown_is_neither_dropped_nor_picked():
    entrants = {"scored": draws(passes(90, 100)), "unknown": draws(np.zeros(100), high=np.ones(100))}
    assert race(entrants) == (["scored", "unknown"], {})


def test_a_width_is_reached_only_when_the_interval_has_it():
    whole = draws(passes(4000, 10_000))
    at = next(at for at in looks(10_000) if is_narrow(whole.first(at), 0.1, 0.05))
    low, high = whole.first(at).interval(0.05)
    assert 0.09 < high - low <= 0.1
    assert low < 0.4 < high


def test_a_threshold_is_settled_on_the_side_where_the_mean_lies():
    prefix = draws(passes(800, 1000)).first(200)
    assert [threshold_verdict(prefix, floor, 0.05) for floor in (0.6, 0.8, 0.95)] == [
        "passed",
        None,
        "failed",
    ]


@pytest.mark.parametrize(
    ("ups", "downs", "verdict"),
    [(150, 50, "passed"), (50, 300, "regressed"), (100, 130, None), (100, 150, None)],
)
def test_a_regression_gate_is_foretold_only_where_the_whole_run_would_be_conclusive(ups, downs, verdict):
    low, high = tango(ups, downs, 2000)
    assert verdict == ("passed" if low >= -0.02 else "regressed" if high < -0.02 else None)
    place = np.random.default_rng(0).permutation(2000)
    gains = draws(place < ups).minus(draws((place >= ups) & (place < ups + downs)))
    said = {RegressionTest(0.02, 1 / 2000).verdict(gains.first(at), 0.05) for at in (100, 400, 1000, 2000)}
    assert said == {None, verdict}


@pytest.mark.parametrize("pairs", [3, 10, 50, 1000])
def test_the_reach_bounds_the_intervals_that_a_comparison_gives(pairs):
    counts = range(0, pairs + 1, max(1, pairs // 10))
    for ups, downs in (each for each in itertools.product(counts, counts) if sum(each) <= pairs):
        mean, square = (ups - downs) / pairs, (ups + downs) / pairs
        moments = Moments(mean, pairs, pairs, pairs * max(square - mean**2, 0), pairs, False)
        numeric = numeric_pairs(moments, 1, pass_rates=True)
        ends = [*tango(ups, downs, pairs), numeric.ci_low, numeric.ci_high]
        assert max(abs(end - mean) for end in ends) <= widest_reach(square, 1 / pairs, 1)

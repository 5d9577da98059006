import numpy as np
import pytest

from evalray.stats.intervals import Moments
from evalray.stats.paired import numeric_pairs, tango
from evalray.stats.sample_size import ends_of_interval, ends_of_sample, pairs_to_clear


def moments(values):
    count, spread = len(values), float(((values - values.mean()) ** 2).sum())
    return Moments(float(values.mean()), count, count, spread, count, bool(np.isin(values, (-1, 0, 1)).all()))


def flips(values):
    return int((values > 0).sum()), int((values < 0).sum())


def interval(values, pass_rates):
    if moments(values).binary:
        return tango(*flips(values), len(values))
    found = numeric_pairs(moments(values), 1, pass_rates=pass_rates)
    return found.ci_low, found.ci_high


@pytest.mark.parametrize(
    ("differences", "margin", "pass_rates"),
    [
        ([1, -1] + [0] * 18, 0.05, True),
        ([-1] * 3 + [0] * 17, 0.05, True),
        ([-1] + [0] * 49, 0.05, True),
        ([1 / 3, -1 / 3, -2 / 3, 1 / 3] + [0] * 16, 0.05, True),
        (np.linspace(-0.3, 0.3, 15), 0.02, False),
    ],
)
def test_that_many_cases_like_these_settle_it_about_four_times_in_five(differences, margin, pass_rates):
    seen, random = np.array(differences, float), np.random.default_rng(0)
    ends = ends_of_sample(moments(seen), *flips(seen), 1, pass_rates=pass_rates)
    needed = pairs_to_clear(-margin, ends, len(seen))
    intervals = [interval(random.choice(seen, needed), pass_rates) for _ in range(300)]
    assert 0.72 <= np.mean([not low <= -margin <= high for low, high in intervals]) <= 0.9


def test_no_number_of_cases_settles_a_change_that_equals_the_margin():
    assert pairs_to_clear(-0.05, ends_of_interval(-0.05, -0.2, 0.1, 20, spread=True), 20) is None


def test_an_interval_alone_gives_the_textbook_size():
    # A standard deviation of 1 and a gap of 0.1 need ((1.96 + 0.84) / 0.1)^2 = 785.
    assert pairs_to_clear(-0.1, ends_of_interval(0, -0.196, 0.196, 100, spread=True), 100) == 790

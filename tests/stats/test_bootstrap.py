import numpy as np
import pytest
from scipy import stats

from evalray.core.errors import UsageError
from evalray.stats.bootstrap import bootstrap, named_statistic
from evalray.stats.intervals import Estimate

VALUES = np.random.default_rng(0).lognormal(size=200)


def test_the_interval_matches_scipys_percentile_bootstrap():
    found = bootstrap(VALUES, np.median)
    theirs = stats.bootstrap([VALUES], np.median, method="percentile", n_resamples=2000, rng=0)
    assert found.value == np.median(VALUES)
    assert (found.ci_low, found.ci_high) == pytest.approx(tuple(theirs.confidence_interval), rel=0.02)
    assert found.stderr == pytest.approx(theirs.standard_error, rel=0.05)


def test_the_seed_fixes_the_interval():
    first, again, other = (bootstrap(VALUES, np.mean, resamples=100, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_copies_within_a_cluster_do_not_narrow_the_interval():
    copied = bootstrap(VALUES.repeat(5), np.mean, clusters=np.arange(200).repeat(5))
    assert copied.stderr == pytest.approx(stats.sem(VALUES), rel=0.05)


def test_rows_of_several_columns_are_drawn_whole():
    found = bootstrap(
        np.c_[VALUES, 2 * VALUES], lambda rows: rows[:, 1].sum() / rows[:, 0].sum(), resamples=50
    )
    assert (found.ci_low, found.ci_high) == pytest.approx((2, 2))


def test_too_little_gives_no_interval():
    assert bootstrap([], np.median) == Estimate()
    assert bootstrap([1, 3], np.median, clusters=["a", "a"]) == Estimate(2.0)
    assert bootstrap([3, 3], named_statistic("f1")) == Estimate()


def test_clusters_must_match_the_values():
    with pytest.raises(UsageError, match="2 values and 1 clusters"):
        bootstrap([1, 2], np.mean, clusters=[0])

import numpy as np
import pytest
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.proportion import proportion_confint

from evalray.stats.agreement import kappa, share


@pytest.mark.parametrize("weights", [None, "quadratic"])
@pytest.mark.parametrize("classes", [2, 3, 6])
def test_kappa_and_its_interval_match_statsmodels(classes, weights):
    matrix = np.random.default_rng(classes).integers(1, 30, (classes, classes)) + 25 * np.eye(
        classes, dtype=int
    )
    theirs = cohens_kappa(matrix, wt=weights)
    ours = kappa(matrix.tolist(), list(range(classes)) if weights else None)
    assert (ours.value, ours.ci_low, ours.ci_high) == pytest.approx(
        (theirs.kappa, theirs.kappa_low, theirs.kappa_upp)
    )


@pytest.mark.parametrize(("count", "total"), [(0, 9), (7, 20), (5, 5)])
def test_a_share_has_wilsons_interval(count, total):
    ours = share(count, total)
    assert (ours.ci_low, ours.ci_high) == pytest.approx(proportion_confint(count, total, method="wilson"))


def test_perfect_agreement_on_few_pairs_is_not_certain():
    few, many = kappa([[3, 0], [0, 3]]), kappa([[300, 0], [0, 300]])
    assert (few.value, few.ci_high) == (1, 1)
    assert few.ci_low < 0.3 and 0.98 < many.ci_low < 1


def test_a_judge_that_passes_everything_has_kappa_zero():
    found = kappa([[90, 0], [10, 0]])
    assert found.value == pytest.approx(0)
    assert found.ci_low < 0 < found.ci_high


def test_kappa_is_undefined_with_one_class():
    assert kappa([[9, 0], [0, 0]]) is None


@pytest.mark.parametrize("rate", [0.2, 0.5, 0.8])
def test_kappas_interval_covers_the_truth(rate):
    truth, spread = 0.6, rate * (1 - rate)
    apart = spread * (1 - truth)
    draws = np.random.default_rng(0).multinomial(200, [rate - apart, apart, apart, 1 - rate - apart], 2000)
    found = [kappa(draw.reshape(2, 2)) for draw in draws]
    assert 0.93 <= np.mean([each.ci_low <= truth <= each.ci_high for each in found]) <= 0.97

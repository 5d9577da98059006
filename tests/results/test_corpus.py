import math

import numpy as np
import pytest
from scipy import stats

from evalray import Case
from evalray.api.evaluate import evaluate
from evalray.evaluators import CorpusEvaluator
from evalray.reports.report import build_report
from evalray.results.compare import compare
from evalray.results.gates import Gates, check
from evalray.results.view import View
from evalray.store import database
from evalray.store.corpus import MOST_BLOCKS, read_corpus
from evalray.store.folder import Folder
from evalray.store.tables import Tables
from tests.support.runs import only_entry

pytestmark = pytest.mark.slow


class Rate(CorpusEvaluator):
    def evaluate(self, data):
        return self.summed(data.actual_output)


class Perplexity(Rate):
    corpus_formula = "exp_ratio"


def echo(case):
    return case.input


def drawn(count=90):
    """Long cases have higher rates, so the mean of the rows' rates is far from the corpus's."""
    sizes = np.random.default_rng(1).integers(1, 100, count)
    return np.stack([sizes**2 / 100, sizes], axis=1)


def stored(out, sums, evaluator=Rate, **options):
    cases = [
        Case(name=str(n), input=f"q{n}", metadata={"half": n % 2, "doc": n // 3}) for n in range(len(sums))
    ]
    rows = [None if row is None else list(map(float, row)) for row in sums]
    options = {"engine": "inline", "fail_on_error": 1, "name": "t"} | options
    return evaluate(lambda case: list(rows[int(case.name)]), cases, evaluator, out=out, **options)


def tables(run):
    return Tables(Folder(run.path))


def rate(tops, bottoms, axis=-1):
    return tops.sum(axis) / bottoms.sum(axis)


def scipy_error(statistic, *columns):
    return stats.bootstrap(columns, statistic, paired=True, method="percentile", rng=0).standard_error


def test_the_figure_is_a_ratio_of_sums_and_epochs_add_no_certainty():
    sums = drawn()
    once, thrice = (only_entry(stored(f"run{n}", sums, epochs=n)) for n in (1, 3))

    assert (once["corpus"], once["mean"]) == ("ratio", pytest.approx(rate(*sums.T)))
    assert once["stderr"] == pytest.approx(scipy_error(rate, *sums.T), rel=0.08)
    assert (thrice["ci_low"], thrice["ci_high"]) == pytest.approx((once["ci_low"], once["ci_high"]))


def test_a_row_whose_own_perplexity_overflows_still_counts():
    entry = only_entry(stored("run", [(800, 1), (200, 499)], Perplexity))

    assert (entry["scored"], entry["mean"]) == (2, pytest.approx(math.exp(2)))


def test_the_documented_pivot_gives_the_perplexity_of_the_corpus():
    run = stored("run", [(10, 1), (190, 99)], Perplexity)
    pivot = "PIVOT summary ON model USING first(mean) GROUP BY task, variant, evaluator, reduce"

    assert run.query(pivot).columns[-1].to_pylist() == [pytest.approx(math.exp(2))]


def test_groups_have_their_own_corpus_figures_and_every_format_says_what_they_are():
    sums = drawn()
    run = stored("run", sums)
    report = build_report(tables(run), View(by="half"))

    halves = [rate(*sums[start::2].T) for start in (0, 1)]
    assert [group.mean for group in report.groups] == pytest.approx(halves)
    assert report.groups[0].stderr == pytest.approx(scipy_error(rate, *sums[::2].T), rel=0.08)
    assert report.averages[0].macro.value == pytest.approx(np.mean(halves))
    assert all("corpus figure" in run.report(each) for each in ("table", "markdown", "html"))


def test_clusters_are_drawn_whole():
    sums = drawn(30)
    [entry] = stored("run", sums.repeat(3, axis=0)).summary(cluster_by="doc").to_pylist()

    assert entry["stderr"] == pytest.approx(scipy_error(rate, *sums.T), rel=0.08)


def test_a_comparison_resamples_pairs_so_it_sees_a_gain_far_inside_each_interval():
    sums = drawn()
    before, after = stored("old", sums), stored("new", sums * [1.01, 1])
    [found] = compare(tables(after), tables(before)).comparisons

    assert found.delta == pytest.approx(0.01 * rate(*sums.T))
    assert found.ci_high - found.ci_low == pytest.approx(0.01 * 3.92 * scipy_error(rate, *sums.T), rel=0.1)
    assert (found.test, found.verdict, found.wins) == ("paired_bootstrap", "better", 90)


def test_three_wins_decide_nothing():
    sums = drawn(3)
    [found] = compare(tables(stored("new", sums * [2, 1])), tables(stored("old", sums))).comparisons

    assert (found.p_value, found.verdict) == (pytest.approx(0.25), "inconclusive")


def test_gates_hold_the_corpus_figure_and_a_crash_cannot_pass_for_no_regression():
    sums = drawn()
    stored("old", sums)
    gates = Gates(thresholds={"Rate": 0.6}, against="old", margin=0.01)
    whole, crashed = (check(tables(stored(*each)), gates) for each in (("a", sums), ("b", [None, *sums[1:]])))

    assert np.mean(sums[:, 0] / sums[:, 1]) < 0.6 < rate(*sums.T)
    assert [each.verdict for each in whole.results] == ["passed", "passed"]
    assert crashed.results[-1].verdict == "inconclusive"


def test_a_large_sorted_corpus_is_drawn_in_blocks_with_the_same_error():
    count = 25 * MOST_BLOCKS
    rows = (
        f"SELECT 0 AS part, printf('%06d', n) AS cluster, [n, 1]::DOUBLE[] AS sums FROM range({count}) t(n)"
    )
    with database.connect() as db:
        corpus = read_corpus(db, "ratio", rows, [])

    assert (corpus.blocks, corpus.whole().value) == (MOST_BLOCKS, (count - 1) / 2)
    assert corpus.whole().stderr == pytest.approx(stats.sem(np.arange(count)), rel=0.08)

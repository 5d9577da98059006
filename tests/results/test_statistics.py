import json
from itertools import combinations, product

import numpy as np
import pytest
import statsmodels.api as sm
from click.testing import CliRunner
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from evalray import evaluate
from evalray.cli.report import report as report_command
from evalray.core.errors import UsageError
from evalray.reports.formats import render
from evalray.reports.report import build_report
from evalray.results.statistics import statistics
from evalray.results.view import View, case_scores_sql
from evalray.store.folder import Folder
from evalray.store.tables import Tables
from tests.store.launches import Launch
from tests.store.test_summary import tables
from tests.support.runs import ROOT

ODD_FIELD = 'it\'s a "b/c~".*'


def run_of(values, metadata=None, score=None, **plan):
    """`values` has a list of epochs for each case. None is an evaluator's error."""
    scores, outcomes = [], []
    for case, epochs in enumerate(values):
        for epoch, value in enumerate(epochs):
            key = {"case_id": str(case), "epoch": epoch, "outcome_id": f"{case}/{epoch}"}
            status = "error" if value is None else "scored"
            scores.append(key | {"value": value, "status": status} | (score(case) if score else {}))
            outcomes.append(key | {"metadata": json.dumps(metadata[case]) if metadata else None})
    return tables(scores, outcomes, **{"cases": len(values), "epochs": len(values[0])} | plan)


def clustered_fit(values, design, clusters):
    return sm.OLS(values, design).fit(cov_type="cluster", cov_kwds={"groups": clusters}, use_t=True)


@pytest.mark.parametrize(
    ("reducer", "by_definition"),
    [
        ("mean", np.mean),
        ("any", any),
        ("all", all),
        ("majority", lambda epochs: sum(epochs) >= 3),
        ("pass@1", np.mean),
        ("pass@2", lambda epochs: np.mean([any(pair) for pair in combinations(epochs, 2)])),
        ("pass^3", lambda epochs: np.mean([all(some) for some in combinations(epochs, 3)])),
    ],
)
def test_reducers_match_their_definitions_on_every_pattern_of_four_epochs(reducer, by_definition):
    patterns = list(product([0, 1], repeat=4))
    expected = [float(by_definition(epochs)) for epochs in patterns]
    run, view = run_of(patterns), View(reducer)
    rows = (
        run.connect().execute(f"SELECT value FROM ({case_scores_sql(view)}) ORDER BY case_id::INT").fetchall()
    )
    assert [value for (value,) in rows] == pytest.approx(expected)
    (entry,) = statistics(run, view)
    assert (entry.mean, entry.stderr) == pytest.approx((np.mean(expected), stats.sem(expected)))
    assert entry.reduce == reducer
    assert entry.mean_low == entry.mean_high == pytest.approx(entry.mean)


def test_a_reduced_pass_rate_gets_wilsons_interval_over_cases():
    (entry,) = statistics(run_of([[0, 1]] * 7 + [[0, 0]] * 3), View("any"))
    assert (entry.ci_low, entry.ci_high) == pytest.approx(proportion_confint(7, 10, method="wilson"))


def test_pass_at_k_holds_for_many_epochs():
    (entry,) = statistics(run_of([[1] * 3 + [0] * 1997]), View("pass@1000"))
    assert entry.mean == pytest.approx(stats.hypergeom.sf(0, 2000, 3, 1000))


def test_a_case_short_of_k_scores_counts_only_in_the_bounds():
    (entry,) = statistics(run_of([[1, 1], [0, 1], [1, None], [0, None]], cases=5), View("pass^2"))
    assert (entry.mean_low, entry.mean, entry.mean_high) == (1 / 5, 1 / 2, 3 / 5)


def test_lower_stays_better_after_reducing():
    run = run_of([[0, 1], [0, 0], [1, 1], [0, 0]], score=lambda _: {"direction": "minimize"})
    assert [statistics(run, View(how))[0].mean for how in ("any", "all")] == [0.25, 0.5]


def test_graded_scores_are_reduced_by_their_verdicts_or_else_keep_their_mean():
    values = [[0.2, 0.4], [1.0, 1.0]]
    (judged,) = statistics(run_of(values, score=lambda case: {"passed": case == 1}), View("any"))
    (graded,) = statistics(run_of(values), View("any"))
    assert (judged.reduce, judged.mean, graded.reduce, graded.mean) == (
        "any",
        0.5,
        "mean",
        pytest.approx(0.65),
    )
    assert "a plain mean" in render(run_of(values), view=View("any"))


@pytest.mark.parametrize("field", ["passage", ODD_FIELD, "source.passage"])
def test_clustered_errors_match_statsmodels(field):
    random = np.random.default_rng(0)
    passages = random.integers(12, size=60)
    values = random.normal(size=(60, 2)) + random.normal(size=12)[passages, None]
    metadata = [{"passage": n, ODD_FIELD: n, "source": {"passage": n}} for n in passages.tolist()]
    (entry,) = statistics(run_of(values.tolist(), metadata), View(cluster_by=field))
    fit = clustered_fit(values.ravel(), np.ones(120), passages.repeat(2))
    assert (entry.mean, entry.stderr) == pytest.approx((fit.params[0], fit.bse[0]))
    assert [entry.ci_low, entry.ci_high] == pytest.approx(fit.conf_int()[0])


def test_cases_without_a_cluster_stand_alone():
    run = run_of([[1], [0], [1], [1]], [{"passage": "1"}, {}, {"passage": None}, {}])
    (entry,) = statistics(run, View(cluster_by="passage"))
    assert (entry.ci_low, entry.ci_high) == pytest.approx(proportion_confint(3, 4, method="wilson"))


def test_one_cluster_gives_no_interval():
    (entry,) = statistics(run_of([[1], [0]], [{"passage": 1}] * 2), View(cluster_by="passage"))
    assert (entry.mean, entry.ci_low) == (0.5, None)


def test_groups_are_in_numeric_order_and_account_for_every_case():
    levels = [{"level": 10}] * 4 + [{"level": 9}] * 2 + [{}, {"level": "hard"}]
    found = build_report(run_of([[1], [1], [1], [0], [0], [None], [1], [None]], levels), View(by="level"))
    assert [(each.group, each.mean, each.scored_cases, each.cases) for each in found.groups] == [
        ("9", 0.0, 1, 2),
        ("10", 0.75, 4, 4),
        ("hard", None, 0, 1),
        (None, 1.0, 1, 1),
    ]
    tens, (average,) = found.groups[1], found.averages
    assert (tens.ci_low, tens.ci_high) == pytest.approx(proportion_confint(3, 4, method="wilson"))
    assert (average.micro.value, average.macro.value) == pytest.approx((4 / 6, 1.75 / 3))
    assert (average.parts, average.macro.ci_low) == (3, None)


def test_the_macro_average_of_two_groups_has_welchs_interval():
    random = np.random.default_rng(0)
    few, many = random.normal(0, 3, 6), random.normal(2, 1, 30)
    run = run_of([[value] for value in (*few, *many)], [{"topic": n < 6} for n in range(36)])
    macro = build_report(run, View(by="topic")).averages[0].macro
    assert (macro.ci_low, macro.ci_high) == pytest.approx(
        tuple(stats.ttest_ind(few / 2, -many / 2, equal_var=False).confidence_interval())
    )


@pytest.mark.parametrize("shared", [False, True])
def test_json_averages_an_evaluator_over_tasks_unless_they_are_rivals(shared):
    values = np.random.default_rng(0).normal(size=20)
    scores = [{"task": t, "case_id": str(n), "value": v} for t in "tu" for n, v in enumerate(values)]
    run = tables(scores, cases=20, models="mm")
    run.record.cells[:] = [
        cell.model_copy(update={"task": task, "dataset": "same" if shared else task})
        for cell, task in zip(run.record.cells, "tu", strict=True)
    ]
    mean, stderr = pytest.approx(values.mean()), pytest.approx(stats.sem(values) / np.sqrt(2))
    found = json.loads(render(run, "json"))["averages"]
    assert [(e["task"], e["parts"], e["micro"]["value"], e["macro"]["stderr"]) for e in found] == (
        [] if shared else [(None, 2, mean, stderr)]
    )


def test_metrics_are_over_cases_and_f1_over_labels():
    labels = ["tp"] * 6 + ["fp"] * 3 + ["fn", "tn"]
    run = run_of([[n, n + 2] for n in range(11)], score=lambda case: {"label": labels[case]})
    median, f1 = build_report(run, View(metrics=("median", "f1"))).metrics
    assert (median.value, f1.value) == (6, 12 / 16)
    assert 0 < f1.ci_low < f1.value < f1.ci_high <= 1


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"reduce": "pass@0"}, "no reducer"),
        ({"reduce": "pass@k"}, "as in pass@5"),
        ({"reduce": "pass@2"}, "--epochs 2"),
        ({"by": "topics"}, "Found: n, topic"),
        ({"cluster_by": ""}, "no case has"),
        ({"by": "n"}, "at most 1,000"),
        ({"metrics": ("mode",)}, "no metric"),
        ({"metrics": ("f1",)}, "tp, fp"),
        ({"seed": -1}, "0 or more"),
    ],
)
def test_a_view_that_cannot_be_given_says_why(view, message):
    with pytest.raises(UsageError, match=message):
        build_report(run_of([[1]] * 1001, [{"topic": "a", "n": n} for n in range(1001)]), View(**view))


def test_the_command_takes_a_view_and_the_files_suffix_picks_the_format(tmp_path):
    topics = ["\x1b[2Jodd", "even"]
    cases = [{"input": n, "target": n // 3 * 3, "topic": topics[n % 2 == 0]} for n in range(12)]
    out = str(tmp_path / "run")
    evaluate(lambda case: case.input, cases, "exact", name="same", epochs=2, engine="inline", out=out)
    flags = [out, "--reduce", "pass^2", "--by", "topic", "--metric", "p90"]
    shown = CliRunner().invoke(report_command, flags, catch_exceptions=False).stdout
    print(shown)
    for fact in ("reduced by pass^2", "topic=even", "6 of 6 cases", "macro average", "p90"):
        assert fact in shown
    assert "\x1b" not in shown
    CliRunner().invoke(report_command, [*flags, "-o", str(tmp_path / "r.JSON")], catch_exceptions=False)
    document = json.loads((tmp_path / "r.JSON").read_text())
    assert {each["group"]: each["mean"] for each in document["groups"]} == dict.fromkeys(topics, 1 / 3)


def test_an_unfinished_run_is_reduced_from_its_parts(tmp_path):
    Launch(epochs=2, failing={"c1": "KeyError"}).run(tmp_path, finish=False)
    found = build_report(Tables(Folder(tmp_path)), View("pass@2", metrics=("median",)))
    (entry,), (median,) = found.summary, found.metrics
    assert (entry.mean_low, entry.mean, entry.mean_high, median.value) == (3 / 8, 3 / 7, 4 / 8, 0)


def test_the_documented_bootstrap_runs(capsys):
    section = (ROOT / "docs/reference/statistics.md").read_text().split("## Other metrics")[1]
    exec(section.split("```python")[1].split("```")[0], {})
    value, low, high = map(float, capsys.readouterr().out.split())
    assert low < value == 1.15 < high

"""The steering, told scores directly."""

import random

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.stopping_errors import SWEEPS, simulate
from evalray.core.errors import UsageError
from evalray.core.plan import Policy
from evalray.core.steering import TOLD
from evalray.results.stopping.layout import Layout
from evalray.results.stopping.steering import steering_of
from evalray.store.record import CellRecord, EvaluatorRecord, GroupRecord, RunRecord

CRASH, ERROR, SKIP = "task_failed", "error", "not_applicable"


def passes(count, of, seed=0):
    return [float(each < count) for each in random.Random(seed).sample(range(of), of)]


def steered(scores, until="best", *, reduce=(), groups=(), clusters=None, seed=0, **figure):
    """`scores` has, by model or by task and model, each case's value or status, or a list of its epochs'."""
    cells, rows, datasets = [], [], {}
    for key, cases in scores.items():
        task, model = key if isinstance(key, tuple) else ("task", key)
        cases = [each if isinstance(each, list) else [each] for each in cases]
        dataset = f"{task} {len(cases)}"
        datasets[dataset] = {str(n): str(n if clusters is None else clusters[n]) for n in range(len(cases))}
        evaluator = EvaluatorRecord(name="score", fingerprint="", **{"bounds": (0, 1)} | figure)
        size = {"dataset": dataset, "cases": len(cases), "epochs": len(cases[0]), "reduce": list(reduce)}
        cells.append(CellRecord(task=task, model=model, fingerprint="", evaluators=[evaluator], **size))
        for case, epochs in enumerate(cases):
            for epoch, each in enumerate(epochs):
                score = (each, None) if isinstance(each, str) else ("scored", each)
                row = (task, model, "", str(case), epoch, "score", *score, None)
                rows.append(dict(zip(TOLD, row, strict=True)))
    steering = steering_of(Policy(until=until, seed=seed))
    courses = steering.follow(Layout(RunRecord(cells=cells, groups=list(groups)), datasets, seed))
    return steering, rows, courses


def decide(*arguments, **options):
    steering, rows, _ = steered(*arguments, **options)
    steering.tell(pa.Table.from_pylist(rows))
    return steering.stopping()


def stops(stopping):
    return {each.model: each.cases for each in stopping.cells}


def test_models_stop_in_the_order_in_which_they_fall_behind():
    found = decide({"poor": passes(100, 1000, 1), "best": passes(700, 1000, 2), "near": passes(600, 1000, 3)})
    assert found.decision["best"] == "best"
    assert stops(found)["poor"] < 50 < stops(found)["near"] == stops(found)["best"] < 1000


def test_the_decision_does_not_depend_on_when_or_how_often_rows_are_told():
    scores = {"a": passes(60, 200, 1), "b": passes(130, 200, 2), "c": passes(20, 200, 3)}
    steering, rows, _ = steered(scores)
    rows = random.Random(0).sample(rows * 2, 2 * len(rows))
    for start in range(0, len(rows), 50):
        steering.tell(pa.Table.from_pylist(rows[start : start + 50]))
        steering.standing()
    assert steering.stopping() == decide(scores)


def test_nothing_is_decided_while_the_first_case_is_out():
    steering, rows, courses = steered({"a": [1.0] * 100, "b": [0.0] * 100})
    first = str(courses["task", "a", ""].ranks.argmin())
    steering.tell(pa.Table.from_pylist([each for each in rows if each["case_id"] != first]))
    assert (steering.standing().reached, steering.standing().stopped) == (0, {})


def test_where_lower_is_better_the_lowest_wins_and_a_crash_is_the_highest_score():
    scale = {"direction": "minimize", "bounds": (1, 5)}
    found = decide({"low": [2.0] * 200, "high": [4.0] * 200, "crashing": [1.0, CRASH] * 100}, **scale)
    assert found.decision["best"] == "low"
    low, high, crashing = found.decision["figures"]
    assert (low["mean"], high["mean"]) == pytest.approx((2, 4))
    assert crashing["ci_low"] <= 3 <= crashing["ci_high"]


def test_an_evaluators_errors_count_for_neither_side():
    assert decide({"a": [1.0, ERROR] * 50, "b": passes(70, 100)}).decision["tied"] == ["a", "b"]
    assert decide({"a": [1.0, ERROR] * 50, "b": passes(20, 100)}).decision["best"] == "a"


def test_cases_that_are_not_applicable_are_left_out():
    found = decide({"a": [1.0, SKIP] * 200, "b": [0.5, SKIP] * 200})
    assert found.decision["best"] == "a"
    assert [each["mean"] for each in found.decision["figures"]] == pytest.approx([1, 0.5])


def test_equal_models_run_to_the_end_unless_a_margin_lets_either_do():
    scores = {"a": passes(200, 400), "b": passes(200, 400)}
    assert (decide(scores).decision["best"], decide(scores).cells) == (None, [])
    assert 0 < stops(decide(scores, "best(margin=0.1)"))["a"] < 100


def test_a_lead_of_one_case_is_found_at_the_end():
    scores = {name: passes(count, 60, count) for name, count in {"a": 30, "b": 31, "c": 29}.items()}
    assert decide(scores).decision["best"] == "b"


@pytest.mark.parametrize(("reducer", "best"), [("mean", "steady"), ("any", "lucky"), ("pass@3", "lucky")])
def test_epochs_are_reduced_as_the_report_reduces_them(reducer, best):
    scores = {"lucky": [[1.0, 0.0, 0.0]] * 100, "steady": [[each] * 3 for each in passes(60, 100)]}
    assert decide(scores, reduce=[reducer]).decision["best"] == best


def test_a_cluster_is_drawn_whole():
    _, _, courses = steered({"a": [1.0] * 12, "b": [0.0] * 12}, clusters=[n % 4 for n in range(12)])
    ranks = courses["task", "a", ""].ranks.reshape(3, 4)
    assert (ranks == ranks[0]).all()
    assert sorted(ranks[0]) == [0, 1, 2, 3]


SMALL_AND_LARGE = {
    ("small", "a"): [1.0] * 40,
    ("large", "a"): passes(120, 400),
    ("small", "b"): [0.0] * 40,
    ("large", "b"): passes(320, 400),
}


def test_a_suite_weights_its_tasks_equally_and_a_group_may_weight_them_by_size():
    assert decide(SMALL_AND_LARGE).decision["best"] == "a"  # 0.65 against 0.4
    group = GroupRecord(name="both", tasks=["small", "large"], weights={"score": "size"})
    found = decide(SMALL_AND_LARGE, groups=[group]).decision
    assert found["best"] == "b"
    for each, whole in zip(found["figures"], (160 / 440, 320 / 440), strict=True):
        assert each["ci_low"] <= whole <= each["ci_high"]


def test_a_threshold_on_a_subgroup_goes_by_that_groups_own_weights():
    outer = GroupRecord(name="all", tasks=["small", "large"], weights={"score": "size"})
    inner = GroupRecord(name="even", parent="all", tasks=["small", "large"], weights={"score": "equal"})
    scores = {key: cases for key, cases in SMALL_AND_LARGE.items() if key[1] == "a"}
    for name, passed in (("even", True), ("all", False)):
        until = f"gates(thresholds={{'{name}:score': 0.5}})"
        assert decide(scores, until, groups=[outer, inner]).decision["passed"] is passed


def test_each_cell_stops_once_its_own_interval_is_narrow():
    found = decide({"sure": [1.0] * 2000, "even": passes(1000, 2000)}, "width(0.2)")
    assert stops(found)["sure"] < stops(found)["even"] < 500
    for each, whole in zip(found.decision["figures"], (1, 0.5), strict=True):
        assert each["ci_low"] <= whole <= each["ci_high"] <= each["ci_low"] + 0.2


def test_gates_stop_at_the_first_failure_and_pass_only_together():
    scores = {"good": passes(900, 1000), "fair": passes(600, 1000), "poor": passes(50, 1000)}
    failed = decide(scores, "gates(thresholds={'score': 0.5})")
    assert failed.decision["passed"] is False
    assert max(stops(failed).values()) < 40
    passed = decide({name: scores[name] for name in ("good", "fair")}, "gates(thresholds={'score': 0.5})")
    assert passed.decision["passed"] is True
    assert stops(passed)["good"] < stops(passed)["fair"]


def test_crashes_keep_a_threshold_from_passing_and_fail_a_ceiling_on_errors():
    scores = {"a": [1.0, CRASH] * 200}
    assert decide(scores, "gates(thresholds={'score': 0.8})").decision["passed"] is False
    assert decide(scores, "gates(max_errors=0.1)").decision["passed"] is False
    assert decide(scores, "gates(max_errors=0.8)").decision["passed"] is True


def test_a_score_outside_its_bounds_ends_the_claim():
    with pytest.raises(UsageError, match="gave case 7 3, outside its bounds of 0 to 1"):
        decide({"a": [1.0] * 7 + [3.0], "b": [0.0] * 8})


@pytest.mark.parametrize(
    ("scores", "options", "cause"),
    [
        ({"a": [1.0]}, {}, "needs two models"),
        ({"a": [1.0], "b": [1.0]}, {"bounds": None}, "no known range"),
        ({"a": [1.0], "b": [1.0]}, {"corpus": "bleu"}, "whole corpus"),
        ({"a": [1.0], "b": [1.0]}, {"reduce": ["vote"]}, "reducer vote"),
        ({"a": [1.0], "b": [1.0, 1.0]}, {}, "different cases"),
        ({"a": [1.0]}, {"until": "gates"}, "no gate"),
        ({"a": [1.0]}, {"until": "gates(thresholds={'scor': 1})"}, 'names "scor"'),
        ({"a": [1.0]}, {"until": "width"}, "as in width"),
        ({"a": [1.0]}, {"until": "best(margin=-1)"}, "0 or more"),
        ({"a": [1.0]}, {"until": "bets"}, 'Did you mean "best"'),
    ],
)
def test_what_a_prefix_cannot_settle_is_refused(scores, options, cause):
    with pytest.raises(UsageError, match=cause):
        steered(scores, **options)


@pytest.mark.slow
def test_few_decisions_differ_from_the_whole_runs_and_the_intervals_cover():
    found = [simulate(sweep, 30) for sweep in SWEEPS.values()]
    assert np.mean([each.wrong for each in found]) <= 0.05
    assert np.mean([each.covered for each in found]) >= 0.95

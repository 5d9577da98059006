import json
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from evalray import Case, Run, UsageError
from evalray.api.plans import direct_plan
from evalray.core.plan import Plan, TaskGroup, joined
from evalray.core.source import Source
from evalray.engine.driver import execute
from evalray.reports.terminal.progress import display

pytestmark = pytest.mark.slow

SIZES = {"a": 20, "b": 60, "c": 120}
INNER = TaskGroup("inner", ("a", "b"), {"exact": "equal"})
GROUPS = (TaskGroup("shelf", (TaskGroup("outer", (INNER, "b", "c"), {"exact": "size"}),)),)


def marks(seed, share):
    return {
        task: (np.random.default_rng([seed, n]).random(n) < share).astype(int) for task, n in SIZES.items()
    }


GOOD, POOR = marks(0, 0.75), marks(1, 0.5)


def run(out, given, groups=GROUPS):
    plans = []
    for task, own in given.items():
        cases = [Case(name=str(n), input=f"{task}{n}", expected_output="1") for n in range(len(own))]
        answers = list(map(str, own))
        options = {"engine": "inline", "out": out, "fail_on_error": 1}
        plan = direct_plan(
            [lambda case, answers=answers: answers[int(case.name)]],
            Source(cases),
            ["exact"],
            [],
            options,
        )
        plans.append(Plan((replace(plan.cells[0], task=task),), plan.policy))
    with display() as observer:
        return Run(execute(replace(joined(plans), groups=groups), observer))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups")
    return run(str(folder / "good"), GOOD), run(str(folder / "poor"), POOR)


def test_a_group_averages_all_tasks_below_it_once_each(runs):
    outer, inner = runs[0].task_groups().to_pylist()

    assert (outer["task"], outer["parent"], outer["tasks"], outer["total"]) == ("outer", "shelf", 3, 200)
    assert outer["mean"] == pytest.approx(np.concatenate(list(GOOD.values())).mean())
    assert inner["mean"] == pytest.approx((GOOD["a"].mean() + GOOD["b"].mean()) / 2)
    assert inner["stderr"] == pytest.approx(math.hypot(stats.sem(GOOD["a"]), stats.sem(GOOD["b"])) / 2)
    pooled = stats.binomtest(int(outer["passed"]), 200).proportion_ci(method="wilson")
    assert (outer["ci_low"], outer["ci_high"]) == pytest.approx(pooled, abs=0.003)


@pytest.mark.parametrize("kind", ["table", "markdown", "html", "junit"])
def test_every_format_shows_the_groups(runs, kind):
    assert "average of 3 tasks, weighted by size" in runs[0].report(kind, full=True)


def test_json_lists_groups_apart_from_tasks(runs):
    report = json.loads(runs[0].report("json"))

    assert [[each["task"] for each in report[key]] for key in ("summary", "task_groups")] == [
        ["a", "b", "c"],
        ["outer", "inner"],
    ]


def test_groups_are_compared_with_tasks_as_strata(runs):
    found = {each.task: each for each in runs[0].compare(runs[1]).comparisons}
    differences = np.concatenate([GOOD[task] - POOR[task] for task in SIZES])
    pooled = stats.ttest_1samp(differences, 0).confidence_interval()

    assert (found["outer"].verdict, found["outer"].delta) == ("better", pytest.approx(differences.mean()))
    assert (found["outer"].ci_low, found["outer"].ci_high) == pytest.approx(pooled, abs=0.003)
    assert found["inner"].delta == pytest.approx((found["a"].delta + found["b"].delta) / 2)


def test_a_run_against_its_like_leaves_room_for_unseen_flips(runs):
    outer = runs[0].compare(Run(runs[0].path)).comparisons[3]

    assert (outer.delta, outer.p_value) == (0, 1)
    assert outer.ci_high == pytest.approx(stats.binomtest(0, 200).proportion_ci(method="wilson").high)


def test_a_gate_names_a_group(runs):
    good, poor = runs

    assert [(e.task, e.verdict) for e in good.check(thresholds={"outer:exact": 0.65}).results] == [
        ("outer", "passed")
    ]
    assert not poor.check(thresholds={"outer:exact": 0.65})
    assert [e.verdict for e in poor.check(against=good, margin={"outer:exact": 0.02}).results] == [
        "regressed"
    ]
    with pytest.raises(UsageError, match="which this run lacks"):
        good.check(thresholds={"shelf:exact": 0.5})


def test_a_group_is_not_compared_without_all_its_tasks(runs):
    part = run("part", {"a": POOR["a"], "b": POOR["b"]}, ())
    found = {each.task: each for each in runs[0].compare(part).comparisons}

    assert (found["outer"].delta, found["inner"].tasks) == (None, 2)
    assert found["outer"].note == "1 of the group's 3 tasks could not be compared."


def test_scoring_again_keeps_the_groups():
    stored = run("out", {"a": [1, 0], "b": [1, 1]}, (INNER,))
    stored.score("contains", engine="inline")

    assert stored.task_groups()["mean"].to_pylist() == [0.75]


def test_a_group_holds_only_tasks_of_the_plan():
    with pytest.raises(UsageError, match='holds "b"'):
        run("out", {"a": [1]}, (INNER,))

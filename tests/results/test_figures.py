"""An evaluator's own aggregations, and its several named scores."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from evalray import Case, Evaluator, Figure, Run, Score, UsageError, evaluate
from evalray.api.plans import direct_plan
from evalray.core.source import Source
from evalray.evaluators import OfSums
from evalray.results.gates import Gates, check_plan
from evalray.stats import corpus
from evalray.store import aggregates
from evalray.store.folder import Folder
from evalray.store.tables import Tables
from tests.support.runs import only_entry

pytestmark = pytest.mark.slow

GOLD = np.random.default_rng(0).integers(0, 2, 80)
GOOD, POOR = (GOLD ^ (np.random.default_rng(1).random(80) < share) for share in (0.1, 0.4))


def f1(pairs):
    return 2 * sum(gold and given for gold, given in pairs) / sum(gold + given for gold, given in pairs)


def f1_of(gold, given, axis=-1):
    precision, recall = ((gold & given).sum(axis) / each.sum(axis) for each in (given, gold))
    return 2 / (1 / precision + 1 / recall)


def scipy_error(statistic, *columns):
    return stats.bootstrap(columns, statistic, paired=True, method="percentile", rng=0).standard_error


@dataclass(frozen=True)
class Labels(Evaluator):
    aggregate: object = f1
    name: str = "f1"

    def get_figures(self):
        return {self.name: Figure(self.aggregate)}

    def evaluate(self, data):
        return Score(item=(data.expected_output, data.actual_output))


def run(out, given, evaluators=None, **options):
    cases = [
        Case(name=str(n), input=f"q{n}", expected_output=int(gold), metadata={"half": n % 2})
        for n, gold in enumerate(GOLD[: len(given)])
    ]
    answers = [None if each is None else int(each) for each in given]
    options = {"engine": "inline", "fail_on_error": 1, "name": "t"} | options
    return evaluate(
        lambda case: answers[int(case.name)] + 0, cases, evaluators or Labels(), out=out, **options
    )


def entries(stored, **view):
    return {row["evaluator"]: row for row in stored.summary(**view).to_pylist()}


def mark_unfinished(stored):
    record = Path(stored.path, "run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"status": "running"}))


def test_a_custom_figure_has_a_bootstrap_interval_and_is_gated():
    stored = run("good", GOOD)
    entry = only_entry(stored)

    assert (entry["corpus"], entry["mean"]) == ("custom", pytest.approx(f1_of(GOLD, GOOD)))
    assert entry["stderr"] == pytest.approx(scipy_error(f1_of, GOLD, GOOD), rel=0.08)
    assert stored.check(thresholds={"f1": entry["mean"]})
    assert not stored.check(thresholds={"f1": entry["mean"] + 0.01})


def test_two_runs_pair_by_their_stored_resamples():
    good, poor = run("good", GOOD), run("poor", POOR)
    [found] = good.compare(poor).comparisons

    def gain(gold, good, poor, axis=-1):
        return f1_of(gold, good, axis) - f1_of(gold, poor, axis)

    assert (found.verdict, found.delta) == ("better", pytest.approx(gain(GOLD, GOOD, POOR)))
    half = (found.ci_high - found.ci_low) / 2
    assert half == pytest.approx(1.96 * scipy_error(gain, GOLD, GOOD, POOR), rel=0.1)
    assert [each.verdict for each in poor.check(against=good, margin=0.01).results] == ["regressed"]


def test_sides_with_other_cases_give_no_difference_and_pass_no_gate():
    good, crashed = run("good", GOOD[:20]), run("crashed", [None, *GOOD[1:20]])
    [found] = crashed.compare(good).comparisons

    assert (found.delta, found.candidate_mean, found.verdict) == (None, None, "inconclusive")
    assert "cases differ" in found.note
    assert not crashed.check(against=good, margin=1)


def test_what_was_not_stored_is_named_and_no_mean_takes_its_place():
    stored = run("good", GOOD[:20])
    clustered = entries(stored, cluster_by="half")["f1"]

    assert (clustered["mean"], clustered["ci_low"]) == (pytest.approx(f1_of(GOLD[:20], GOOD[:20])), None)
    assert "not clustered" in clustered["note"]
    assert not stored.summary(by="half")
    assert "no break-down" in stored.report(by="half")


def test_a_figure_says_that_a_reducer_does_not_apply_to_it():
    stored = run("out", GOOD[:20], epochs=2)

    reduced = entries(stored, reduce="pass@2")["f1"]

    assert reduced["mean"] == pytest.approx(f1_of(GOLD[:20], GOOD[:20]))
    assert "pass@2 does not apply" in reduced["note"]
    assert "pass@2" in stored.report(reduce="pass@2").partition("from all epochs together")[2]


def test_a_figure_stored_for_other_scores_is_not_shown():
    run("out", GOOD[:20], "exact").score(Labels(), engine="inline")
    assert entries(Run("out"))["f1"]["mean"] is not None

    longer = run("out", GOOD[:20], "exact", epochs=2)

    assert entries(longer)["f1"]["mean"] is not None  # Its scored rows are still the same.
    Path("out/figures.parquet").rename("kept")
    longer.score(Labels(), engine="inline")
    Path("kept").replace("out/figures.parquet")
    assert entries(longer)["f1"]["mean"] is None
    assert "evalray score" in longer.report()


def test_an_unfinished_run_says_that_the_figure_is_still_to_come():
    stored = run("out", GOOD[:20])
    mark_unfinished(stored)
    Path("out/figures.parquet").unlink()

    assert only_entry(stored)["mean"] is None
    assert all("when the run ends" in stored.report(each) for each in ("table", "markdown", "html", "junit"))


def test_an_aggregation_that_fails_loses_no_scores_and_passes_no_gate():
    stored = run("out", GOOD[:5], Labels(lambda items: 1 / 0))
    entry = only_entry(stored)

    assert (stored.finished, entry["scored"], entry["mean"]) == (True, 5, None)
    assert "ZeroDivisionError" in entry["note"]
    assert not stored.check(thresholds={"f1": 0})


def test_items_come_in_the_order_of_the_dataset():
    stored = run("out", range(12), Labels(lambda items: sum(n * given for n, (_, given) in enumerate(items))))

    assert only_entry(stored)["mean"] == sum(n * n for n in range(12))


def test_a_costly_aggregation_gets_few_resamples_which_still_pair(monkeypatch):
    good = run("good", GOOD)
    monkeypatch.setattr(aggregates, "SECONDS_EACH", 0)
    poor = run("poor", POOR)

    assert only_entry(poor)["note"] == "interval from 30 resamples"
    assert only_entry(poor)["stderr"] == pytest.approx(scipy_error(f1_of, GOLD, POOR), rel=0.35)
    assert good.compare(poor).comparisons[0].verdict == "better"
    monkeypatch.setattr(corpus, "MOST_SECONDS", 0)
    slow = only_entry(run("slow", POOR))
    assert (slow["mean"], slow["ci_low"]) == (pytest.approx(f1_of(GOLD, POOR)), None)


class Declared(Evaluator):
    def get_figures(self):
        return {
            "acc": Figure(),
            "f1": Figure(f1),
            "ppl": Figure(OfSums("exp_ratio"), "minimize"),
            "ones": Figure(),
        }

    def evaluate(self, data):
        with open("calls", "a") as calls:
            calls.write(".")
        gold, given = data.expected_output, data.actual_output
        scores = {"acc": gold == given, "f1": Score(item=[gold, given]), "ppl": Score(item=[given, 2])}
        return scores | ({"ones": 1} if given else {})


class Waiting(Declared):
    concurrency = 2


@pytest.mark.parametrize("evaluator", [Declared, Waiting])
def test_named_scores_are_computed_once_and_reported_apart(evaluator):
    given = [*GOOD[:19], None]
    run("out", given[:10], evaluator)
    found = entries(run("out", given, evaluator))

    assert list(found) == ["acc", "f1", "ppl", "ones"]
    assert found["acc"]["mean"] == pytest.approx(np.mean(GOLD[:19] == GOOD[:19]))
    assert found["f1"]["mean"] == pytest.approx(f1_of(GOLD[:19], GOOD[:19]))
    assert found["ppl"]["mean"] == pytest.approx(math.exp(GOOD[:19].mean() / 2))
    assert (found["ppl"]["direction"], found["ones"]["not_applicable"]) == ("minimize", 19 - GOOD[:19].sum())
    assert {(each["task_errors"], each["pending"]) for each in found.values()} == {(1, 0)}
    # The second task is other code, so all of its cases ran. A third launch finds nothing to score.
    assert len(Path("calls").read_text()) == 10 + 19
    stored = run("out", given, evaluator)
    assert len(Path("calls").read_text()) == 10 + 19
    assert {row["evaluator"] for row in stored.summary(by="half").to_pylist()} == {"acc", "ppl", "ones"}


def quality(output, expected):
    return {"right": output == expected, "a/b": Score(output, reason="why", metadata={"n": 1})}


def test_the_keys_of_a_plain_dict_need_no_declaring():
    good, poor = run("good", GOOD, quality), run("poor", POOR, "exact")
    poor.score(quality, engine="inline")

    assert list(entries(poor)) == ["exact", "quality.right", "quality.a/b"]
    assert entries(good)["quality.a/b"]["mean"] == pytest.approx(GOOD.mean())
    assert good.compare(poor, evaluators="quality.right").comparisons[0].verdict == "better"
    assert good.check(thresholds={"quality.right": 0.7}, against=poor, margin={"quality.right": 0})
    assert len(list(Tables(Folder(good.path)).rows("scores"))) == 2 * len(GOOD)
    rows = good.query("SELECT DISTINCT reason, metadata FROM scores WHERE evaluator = 'quality.a/b'")
    assert rows.to_pylist() == [{"reason": "why", "metadata": '{"n":1}'}]


def test_an_unfinished_run_shows_the_keys_found_so_far():
    stored = run("out", GOOD[:5], quality)
    record = Path("out/run.json")
    record.write_text(record.read_text().replace('"keys"', '"unread"'))
    mark_unfinished(stored)

    assert {name: each["scored"] for name, each in entries(stored).items()} == {
        "quality.right": 5,
        "quality.a/b": 5,
    }


def test_a_bad_value_in_a_dict_is_an_error_that_names_its_key():
    stored = run("out", GOOD[:2], lambda data: {"fine": 1, "ratio": math.nan})

    assert all('for "ratio"' in error for error in stored.scores()["error"].to_pylist())


def test_one_score_feeds_every_declared_figure():
    class Spread(Evaluator):
        def get_figures(self):
            return {"mean": Figure(), "highest": Figure(max)}

        def evaluate(self, data):
            return data.actual_output

    assert {name: each["mean"] for name, each in entries(run("out", [1, 2, 6], Spread)).items()} == {
        "mean": 3,
        "highest": 6,
    }


def test_a_figure_cannot_take_the_name_of_another():
    with pytest.raises(UsageError, match='named "f1"'):
        run("out", GOOD[:2], [Declared, "f1"])
    with pytest.raises(UsageError, match='named "f1"'):
        run("out", GOOD[:2], Declared).score("f1", engine="inline")


def test_gates_on_figures_are_checked_before_the_run():
    plan = direct_plan([lambda case: 1], Source([Case(input="q")]), [Declared, quality], [], {})
    check_plan(plan, Gates(thresholds={"acc": 1, "quality.right": 1}))
    with pytest.raises(UsageError, match="which this run lacks"):
        check_plan(plan, Gates(thresholds={"Declared": 1}))


@pytest.mark.parametrize("odd", ["text", [1], [1, None], [1, math.inf]])
def test_an_item_that_is_no_list_of_sums_is_not_left_out_in_silence(odd):
    class Rate(Labels):
        def evaluate(self, data):
            return Score(item=odd if data.actual_output else [1, 2])

    entry = only_entry(run("out", [0, 0, 1], Rate(OfSums("ratio"))))

    assert (entry["mean"], entry["note"]) == (None, "its items are not sums that give a finite figure")


def test_the_case_browser_shows_the_item_of_a_score_without_a_value():
    assert f'"[{GOLD[0]},7]"' in run("out", [7]).report("html")

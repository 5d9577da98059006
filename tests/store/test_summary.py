import json
from dataclasses import fields
from types import SimpleNamespace as Record

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from evalray.reports.report import build_report
from evalray.store.record import CellRecord, EvaluatorRecord, RunRecord
from evalray.store.schema import OUTCOMES, SCORES
from evalray.store.summary import SummaryEntry, summarize, summary_table

ROW = {"task": "t", "model": "m", "variant": "", "case_id": "0", "epoch": 0}


def tables(scores=(), outcomes=(), *, cases, epochs=1, evaluators=("e",), models=("m",)):
    """What `summarize` reads of a stored run, held in memory."""

    held = {
        "scores": pa.Table.from_pylist(
            [ROW | {"evaluator": "e", "status": "scored"} | row for row in scores], SCORES
        ),
        "outcomes": pa.Table.from_pylist([ROW | {"status": "ok"} | row for row in outcomes], OUTCOMES),
    }

    def connect():
        db = duckdb.connect()
        for name, table in held.items():
            db.register(name, table)
        return db

    def batches(name, columns):
        return held[name].select(list(dict.fromkeys(columns))).to_batches()

    listed = [EvaluatorRecord(name=name, fingerprint=name) for name in evaluators]
    shared = {"task": "t", "dataset": "d", "cases": cases, "epochs": epochs, "evaluators": listed}
    cells = [CellRecord(model=model, fingerprint=model, **shared) for model in models]
    record = RunRecord(cells=cells, status="finished")
    folder = Record(uri="", names=lambda _: [])
    return Record(
        connect=connect, batches=batches, stream=lambda _: connect(), record=record, damaged=[], folder=folder
    )


def scored(clusters):
    scores = [
        {"case_id": str(case), "epoch": epoch, "value": value}
        for case, values in enumerate(clusters)
        for epoch, value in enumerate(values)
    ]
    return summarize(tables(scores, cases=len(clusters), epochs=max(map(len, clusters))))[0]


def test_every_row_is_accounted_for_and_errors_are_not_zeros():
    scores = [
        {"case_id": "a", "value": 1.0, "passed": True},
        {"case_id": "b", "value": 0.0, "passed": False, "label": "unparsed"},
        {"case_id": "c", "status": "error"},
        {"case_id": "d", "status": "not_applicable"},
        {"case_id": "e", "status": "task_failed"},
    ]
    outcomes = [{}, {"finish_reason": "length"}, {}, {}, {"status": "error"}, {"status": "timeout"}, {}]
    (entry,) = summarize(tables(scores, outcomes, cases=9))
    assert (entry.mean, entry.total, entry.scored, entry.passed) == (0.5, 9, 2, 1)
    assert (entry.task_errors, entry.evaluator_errors, entry.not_applicable, entry.pending) == (2, 1, 1, 3)
    assert (entry.completed, entry.truncated, entry.unparsed) == (5, 1, 1)


def test_unscored_rows_bound_the_mean_and_inapplicable_ones_do_not():
    scores = [{"case_id": "a", "value": 1.0}, {"case_id": "b", "value": 0.5}, {"status": "not_applicable"}]
    (entry,) = summarize(tables(scores, cases=6))
    assert (entry.mean_low, entry.mean, entry.mean_high) == (1.5 / 5, 0.75, 4.5 / 5)


def test_values_on_an_unknown_scale_have_no_bounds():
    (entry,) = summarize(tables([{"value": 7.0}], cases=2))
    assert (entry.mean_low, entry.mean_high) == (None, None)


def test_percentiles_match_numpy():
    seconds = np.random.default_rng(0).exponential(size=50)
    outcomes = [{"duration": each, "cost": each / 2, "output_tokens": n} for n, each in enumerate(seconds)]
    (entry,) = summarize(tables([], outcomes, cases=50))
    for name, values in {"latency": seconds, "cost": seconds / 2, "tokens": range(50)}.items():
        found = [getattr(entry, f"{name}_p{percent}") for percent in (50, 95, 99)]
        assert found == pytest.approx(np.percentile(values, [50, 95, 99]))


def test_repeating_each_case_leaves_the_interval_as_wide():
    entry = scored([[1.0] * 4] * 30 + [[0.0] * 4] * 10)
    assert entry.total == 160
    assert entry.stderr == pytest.approx(stats.sem([1] * 30 + [0] * 10))
    assert (entry.ci_low, entry.ci_high) == pytest.approx(
        stats.binomtest(30, 40).proportion_ci(method="wilson")
    )


@pytest.mark.parametrize("offset", [0, 1e9])
def test_real_values_get_students_interval_even_far_from_zero(offset):
    clusters = np.random.default_rng(0).normal(offset, 1, (20, 3))
    entry, means = scored(clusters.tolist()), clusters.mean(axis=1)
    low, high = stats.ttest_1samp(means, 0).confidence_interval()
    assert entry.stderr == pytest.approx(stats.sem(means), rel=1e-4)
    assert (entry.ci_low, entry.ci_high) == pytest.approx((low, high), abs=1e-4)


def test_the_mean_is_over_rows_when_cases_have_unequal_numbers_of_scores():
    assert scored([[1.0, 1.0, 1.0], [0.0]]).mean == 0.75


@pytest.mark.parametrize("clusters", [[[0.3]], [[1e308], [1e308]], [[1e200], [-1e200]]])
def test_what_cannot_be_computed_is_null(clusters):
    entry = scored(clusters)
    assert (entry.stderr, entry.ci_low, entry.ci_high) == (None, None, None)
    json.dumps(vars(entry), allow_nan=False)


def test_categories_are_counted_most_common_first():
    (entry,) = summarize(tables([{"label": label} for label in "abbcbc"], cases=6))
    assert (entry.mean, entry.passed, entry.scored) == (None, None, 6)
    assert list(entry.labels.items()) == [("b", 3), ("c", 2), ("a", 1)]


def test_labels_that_are_all_different_do_not_swell_the_summary():
    (entry,) = summarize(tables([{"label": str(n)} for n in range(500)], cases=500))
    assert len(entry.labels) == 100


def test_cells_and_evaluators_are_kept_apart_in_the_plans_order():
    scores = [{"model": "z", "value": 1.0}, {"model": "a", "evaluator": "d", "value": 0.25}]
    entries = summarize(tables(scores, cases=1, models="za", evaluators="ed"))
    assert [(each.model, each.evaluator, each.mean, each.pending) for each in entries] == [
        ("z", "e", 1.0, 0),
        ("z", "d", None, 1),
        ("a", "e", None, 1),
        ("a", "d", 0.25, 0),
    ]


def test_a_cell_without_evaluators_still_shows_its_errors():
    (entry,) = summarize(tables([], [{}, {}, {"status": "error"}], cases=4, evaluators=()))
    assert (entry.evaluator, entry.completed, entry.task_errors, entry.pending) == ("", 2, 1, 1)


def test_the_tasks_spending_and_the_judges_are_kept_apart():
    outcomes = [{"input_tokens": 10, "output_tokens": 2, "cost": 0.25}] * 2
    table = summary_table(tables([{"label": "a", "input_tokens": 7}], outcomes, cases=2))
    assert table.column_names == [field.name for field in fields(SummaryEntry)]
    (row,) = table.to_pylist()
    assert (row["input_tokens"], row["output_tokens"], row["cost"]) == (20, 4, 0.5)
    assert (row["evaluator_input_tokens"], row["evaluator_cost"], row["labels"]) == (7, None, [("a", 1)])


def test_errors_are_grouped_by_type_with_their_commonest_message():
    outcomes = [
        {"case_id": case, "status": "error", "error_type": "KeyError", "error": message}
        for case, message in [("a", "rare"), ("b", "usual"), ("c", "usual")]
    ]
    scores = [{"case_id": "d", "status": "error", "error_type": "ValueError", "error": "nan"}]
    errors = build_report(tables(scores, outcomes, cases=4)).errors
    assert [(each.evaluator, each.error_type, each.count, each.case_id, each.message) for each in errors] == [
        ("", "KeyError", 3, "b", "usual"),
        ("e", "ValueError", 1, "d", "nan"),
    ]

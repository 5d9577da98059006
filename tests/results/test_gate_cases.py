"""The gate on new failures, the cases that any gate names, and the cases that would settle a regression."""

from xml.etree import ElementTree

import pytest

from evalray import Run
from evalray.core.errors import UsageError
from evalray.reports.formats import render
from evalray.results.gates import Gates, check
from evalray.results.view import View
from tests.results.test_compare import CRASH, stored, value

pytestmark = pytest.mark.slow

ERROR = "not a number"


def checked(before, after, epochs=1, evaluators=value, inputs=None, **gates):
    stored("old", before, evaluators, epochs=epochs)
    stored("new", after, evaluators, inputs, epochs=epochs)
    return Run.open("new").check(against="old", **gates or {"no_new_failures": True}).results


def states(result):
    return {case.case_id: case.state for case in result.cases}


def half(data):
    return 0.5


def test_only_a_case_that_passed_before_is_a_new_failure_and_a_fix_does_not_offset_it():
    (result,) = checked([1, 1, 1, 0, 0, CRASH], [1, 0, CRASH, 1, CRASH, 0, 0, 1])
    assert (result.verdict, result.value) == ("failed", 2)
    assert states(result) == {"1": "failed", "2": "crashed", "6": "new"}
    assert [case.reason for case in result.cases[:2]] == ['output "0"', "RuntimeError: no output"]
    assert "New cases: 1. New cases that do not pass: 1." in result.message


def test_a_case_that_could_hide_a_new_failure_is_named_and_does_not_pass():
    (result,) = checked(
        [1, 1, ERROR, 1, 1, 0, ERROR, 1, 0], [ERROR, "skip", 0, 0.5, 1, ERROR, 1], inputs={4: "x"}
    )
    assert result.verdict == "inconclusive"
    assert states(result) == dict.fromkeys("0123", "unscored") | {"4": "changed", "7": "missing"}
    assert "ValueError" in result.cases[0].reason
    assert (
        "cannot hide a new failure: 2. Missing or changed cases that did not pass before: 1."
        in result.message
    )


def test_flaky_cases_are_named_and_let_through():
    (result,) = checked([[1, 1, 1], [1, 0, 1], [0, 0, 1], 1], [[1, CRASH, 0], 0, 1, [1, ERROR, 1]], epochs=3)
    assert (result.verdict, states(result)) == ("passed", {"0": "flaky", "1": "flaky"})
    assert result.cases[0].detail == "passed 3 of 3 before, passed 1 of 3 now"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([1, [1, 0]], [0, [0, 0]], {"0": "failed", "1": "flaky"}),
        ([1] * 10, [[1, 0]] * 10, dict.fromkeys("0123456789", "worse")),
    ],
)
def test_two_epochs_do_not_excuse_a_broken_case_or_a_suite_that_became_flaky(before, after, expected):
    (result,) = checked(before, after, epochs=2)
    assert (result.verdict, states(result)) == ("failed", expected)


@pytest.mark.parametrize(
    ("first", "second", "is_doubtful"), [(0, [1, 0], True), (0, 1, False), (CRASH, [1, 0], False)]
)
def test_a_failure_among_unsteady_cases_says_that_it_may_be_luck(first, second, is_doubtful):
    (result,) = checked([1, second], [first, second], epochs=2)
    assert (result.verdict, "This may be luck" in result.message) == ("failed", is_doubtful)


def test_scores_without_a_pass_or_fail_are_said_or_refused_and_a_dropped_evaluator_does_not_pass():
    (result,) = checked([1, 0], [1, 0], evaluators=[value, half])
    assert (result.verdict, result.left_out) == ("passed", ["half"])
    stored("halves", [1, 0], half)
    with pytest.raises(UsageError, match="needs passes and fails"):
        Run.open("new").check(against="halves", no_new_failures=True)
    results = Run.open("halves").check(against="old", no_new_failures=True).results
    assert [(each.evaluator, each.verdict) for each in results] == [
        ("", "inconclusive"),
        ("value", "inconclusive"),
    ]


def test_a_regression_gate_names_its_losses_and_the_cases_that_changed():
    (result,) = checked([1, 1, 0, 1, 0.9], [0.5, CRASH, 1, 1, 0.9], inputs={3: "x"}, margin=0.01)
    assert list(states(result).items()) == [("1", "crashed"), ("0", "worse"), ("3", "changed")]


def test_an_inconclusive_gate_says_how_many_cases_would_settle_it():
    (result,) = checked([1] * 20, [1] * 20, margin=0.02)
    # With no flips the interval reaches 1.96^2 / (n + 1.96^2), which is 0.02 at n = 188.2.
    assert result.cases_needed == 190
    assert "--no-new-failures" in result.message
    (result,) = Run.open("new").check(against="old", margin=0).results
    assert result.cases_needed is None
    assert "No number of cases" in result.message


def test_a_threshold_names_the_cases_that_miss_it_under_its_reducer_and_an_error_gate_only_errors():
    tables = stored("a", [[1, 0], 1, 0, CRASH, ERROR], epochs=2)
    gates, errors = Gates(thresholds={"value": 0.9}, max_errors=0), [("3", "crashed"), ("4", "unscored")]
    threshold, max_errors = check(tables, gates).results
    assert list(states(threshold).items()) == [("2", "failed"), ("0", "failed"), *errors]
    assert list(states(max_errors).items()) == errors
    assert list(states(check(tables, gates, View(reduce="any")).results[0])) == ["2", "3", "4"]


def test_every_format_names_the_cases_as_text_and_counts_those_left_off():
    tables = stored("a", ["<b>@all | `x`\x1b[2J\n# y"] * 23, lambda data: False)
    gates = check(tables, Gates(thresholds={tables.record.cells[0].evaluators[0].name: 1}))
    lines = ElementTree.fromstring(render(tables, "junit", gates=gates)).find(".//failure").text.splitlines()
    assert lines[1] == 'Case 0: failed (scored 0): output "<b>@all | `x`\\x1b[2J # y"'
    assert lines[21:] == ["And 3 more cases."]
    row = '| `19` | failed (scored 0) | `` output "<b>@all \\| `x`\\x1b[2J # y" `` |\n\nAnd 3 more cases.'
    assert row in render(tables, "markdown", gates=gates)
    assert f"- {lines[1]}" in render(tables, "table", gates=gates)
    page = render(tables, "html", gates=gates)
    assert "And 18 more cases." in page
    assert "<b>@all" not in page

"""The fixture is used here as in any test. What only a whole session shows runs in a pytest of its own."""

import os
import subprocess
import sys
import tomllib
from xml.etree import ElementTree

import pytest

from evalray import Case, Experiment, Score
from evalray.testing.fixture import AssertEval
from tests.support.manual import ROOT
from tests.support.projects import write
from tests.support.runs import numbered

pytestmark = pytest.mark.slow

CASES = [
    {"id": "fr", "input": "France", "target": "Paris"},
    {"id": "au", "input": "Australia", "target": "Canberra"},
    {"id": "pe", "input": "Peru", "target": "Lima"},
    {"id": "it", "input": "Italy", "target": "Rome"},
]


@pytest.fixture
def assert_eval(request, tmp_path_factory, monkeypatch):
    """The plugin is loaded only where evalray was installed with its entry point."""
    monkeypatch.setenv("EVALRAY_ENGINE", "inline")
    monkeypatch.setattr(request.config.option, "evalray_reuse", False, raising=False)
    return AssertEval(request, tmp_path_factory)


def failure(call, *arguments, **options):
    with pytest.raises(pytest.fail.Exception) as raised:
        call(*arguments, **options)
    return str(raised.value)


def one_wrong(case):
    return "Sydney\x1b[2J" if case.id == "au" else case.target


def one_error(case):
    if case.id == "pe":
        raise KeyError("no atlas")
    return case.target


def right(data):
    return Score(passed=data.actual_output == data.target, reason=f"wanted {data.target}")


def test_a_failure_names_each_failing_case_with_its_reason_and_no_other(assert_eval):
    message = failure(assert_eval, one_wrong, CASES, right)

    assert message.startswith("1 failing case: au\n")
    assert "  output: Sydney\\x1b[2J\n  right failed: wanted Canberra" in message
    assert "Paris" not in message


def test_a_threshold_allows_failures_of_its_own_evaluator_only(assert_eval):
    assert assert_eval(one_wrong, CASES, right, thresholds={"right": 0.75}).finished
    assert "below the floor of 0.8" in failure(
        assert_eval, one_wrong, CASES, right, thresholds={"right": 0.8}
    )
    message = failure(assert_eval, one_wrong, CASES, [right, "exact"], thresholds={"right": 0.75})
    assert "exact failed" in message
    assert "right failed" not in message


def test_only_new_failures_are_blamed_against_a_baseline(assert_eval):
    gate = {"against": assert_eval(one_wrong, CASES, right, thresholds={"right": 0}), "no_new_failures": True}
    assert_eval(one_wrong, CASES, right, **gate)
    message = failure(
        assert_eval, lambda case: case.target.replace("Canberra", "").strip("L"), CASES, right, **gate
    )
    assert "\n  Case pe: failed (passed before, failed now): wanted Lima\n" in message
    assert "Canberra" not in message


def test_an_error_fails_the_test_unless_allowed_and_never_helps_a_mean(assert_eval):
    assert "the task raised: KeyError: 'no atlas'" in failure(assert_eval, one_error, CASES, right)
    assert_eval(one_error, CASES, right, max_errors=0.25)
    message = failure(assert_eval, one_error, CASES, right, max_errors=0.25, thresholds={"right": 0.9})
    assert message.startswith("1 failing case: pe\ninconclusive: threshold")


@pytest.mark.parametrize("evaluators", [[], lambda data: 0.1, lambda data: Score.not_applicable("no")])
def test_an_evaluation_that_could_not_have_failed_does_not_pass(assert_eval, evaluators):
    assert "No evaluator gave a pass or a fail" in failure(assert_eval, one_wrong, CASES, evaluators)


def test_a_comparison_that_is_too_small_to_tell_does_not_pass(assert_eval):
    baseline = assert_eval(lambda case: case.target, CASES, right, name="capitals")

    message = failure(assert_eval, one_wrong, CASES, right, name="capitals", against=baseline, margin=0.01)

    assert message.startswith("1 failing case: au\ninconclusive: regression")


def test_a_run_that_stops_early_does_not_pass(assert_eval, serve):
    serve()

    message = failure(
        assert_eval, "generate", numbered(50), "exact", models="openai/m", token_budget=1, concurrency=1
    )

    assert message.startswith("The evaluation stopped early")


def test_many_failures_are_counted_and_a_case_counts_once_over_its_epochs(assert_eval):
    message = failure(assert_eval, lambda case: "no", numbered(12), right, epochs=2)

    assert message.startswith(f"12 failing cases: {', '.join(map(str, range(12)))}\n")
    assert (message.count("\nCase "), "And 2 more." in message) == (10, True)


def test_it_takes_the_result_of_another_front_door(assert_eval):
    report = Experiment(cases=[Case(**each) for each in CASES], evaluators=[right]).run_evaluations(one_wrong)

    assert failure(assert_eval, report).startswith("1 failing case: au")


def test_loading_the_plugin_imports_nothing_else():
    [(name, module)] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][
        "pytest11"
    ].items()
    code = f"import pytest, sys; old = set(sys.modules); import {module}; print(*set(sys.modules) - old)"

    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()

    assert name == module  # or `-p` would register it a second time
    assert {each.partition(".")[0] for each in loaded} <= {"evalray", *sys.stdlib_module_names}
    assert len([each for each in loaded if each.startswith("evalray")]) <= 5


SUITE = """
    import pytest
    import bot

    @pytest.mark.parametrize("word", ["a/b", "a b"])
    def test_echo(assert_eval, word):
        assert_eval(bot.answer, [{"id": "one", "input": word, "target": word}], "exact")
"""
BOT = """
    def answer(case):
        with open("calls.log", "a") as log:
            log.write("x")
        return case.input{}
"""


def test_sessions_reuse_work_only_when_asked_and_never_after_a_change(tmp_path):
    def session(*flags):
        command = [
            sys.executable,
            "-B",
            "-m",
            "pytest",
            "-p",
            "evalray.testing.plugin",
            "--basetemp=tmp",
            *flags,
        ]
        variables = os.environ | {"PYTHONPATH": str(ROOT), "EVALRAY_ENGINE": "inline"}
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        return done.returncode, len((tmp_path / "calls.log").read_text()), done.stdout

    write({"test_bot.py": SUITE, "bot.py": BOT.format(""), "pytest.ini": "[pytest]"})
    assert session("--evalray-reuse")[:2] == (0, 2)

    code, calls, shown = session("--evalray-reuse", "-n", "2")
    assert (code, calls, shown.count("1 of 1 outcome reused")) == (0, 2, 2)
    assert session()[:2] == (0, 4)

    write({"bot.py": BOT.format(" + '!'")})
    assert session("--evalray-reuse", "--junitxml=tests.xml")[:2] == (1, 6)
    failures = [each.text for each in ElementTree.parse("tests.xml").iter("failure")]
    assert [each.splitlines()[0] for each in failures] == ["1 failing case: one"] * 2

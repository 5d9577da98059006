import json
import os
import re
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import ray

from evalray import Evaluator, Run, RunUnfinished, Score, evaluate, get_model
from evalray.core.values import encode
from evalray.engine.trial import process, trial
from evalray.engine.trial.verdicts import findings
from evalray.evaluators.registry import get_evaluator
from tests.support.runs import calls, note_call, numbered, only_entry

pytestmark = pytest.mark.slow

CITIES = ["Paris", "Rome", "Oslo"]


@pytest.fixture(autouse=True)
def _time_for_a_busy_machine(monkeypatch):
    monkeypatch.setattr(trial, "SECONDS_BEFORE", 30)


def found(evaluator, targets):
    blank = {"input": "?", "input_type": "text", "metadata": None, "case_fields": None}
    rows = [
        blank | {"case_id": str(n), "expected": text, "expected_type": kind}
        for n, (text, kind) in enumerate(map(encode, targets))
    ]
    return list(findings(get_evaluator(evaluator), rows))


def within(output, expected):
    return output in expected


def stated(output):
    match = re.search("ANSWER: (.+)", output)
    return match and match[1]


@pytest.mark.parametrize(
    ("evaluator", "targets"),
    [
        (within, CITIES),
        (lambda data: data.expected_output.startswith(data.answer), CITIES),
        (lambda output, expected: all(word in expected.split() for word in output.split()), CITIES),
        (lambda output, expected: float(output in expected), CITIES),
        (lambda output, expected: output in str(expected), [12, 7]),
        (lambda output, expected: output == expected or "unknown" not in output, CITIES),
    ],
)
def test_a_comparison_that_an_empty_answer_passes_is_found(evaluator, targets):
    assert [each.kind for each in found(evaluator, targets)] == ["empty_answer_passes"]


@pytest.mark.parametrize(
    ("evaluator", "targets"),
    [
        (lambda output, expected: output.lower() == expected, CITIES),
        (lambda output, expected: output.strip() == expected, [" a", " b", "c"]),
        (lambda output, expected: int(output) == expected, ["1", "2"]),
        (lambda output, expected: float(output.lower() == expected), CITIES),
        ("choice", [0, 2, 1]),
        ("numeric", CITIES),
        ("json_equal", CITIES),
    ],
)
def test_an_evaluator_that_fails_the_target_is_found(evaluator, targets):
    assert [each.kind for each in found(evaluator, targets)] == ["target_fails"]


@pytest.mark.parametrize(
    ("evaluator", "targets"),
    [
        *(
            (name, CITIES)
            for name in ("exact", "contains", "equals", "f1", "regex", "acc", "trajectory_match")
        ),
        *((name, [4, 2.5]) for name in ("exact", "contains", "equals", "numeric", "json_equal")),
        *((name, [["Rome", "Roma"]]) for name in ("exact", "contains", "equals", "f1", "json_equal")),
        *((name, [{"a": 1}]) for name in ("exact", "json_equal")),
        ("choice", ["A", "I"]),
        ("numeric", ["Two and two.\n#### 4"]),
        ("regex", [r"^\d+$"]),
        ("regex(pattern='ANSWER: (?P<answer>.+)')", CITIES),
        ("regex(pattern='^[0-9]+$')", CITIES),
        ("json_schema", ['{"type": "array"}']),
        ("contains(value=please)", CITIES),
        ("starts_with(value=Dear)", CITIES),
        ("tool_called(tool_name=search)", CITIES),
        (lambda data: len(data.answer.split()) <= 50, CITIES),
        (lambda output, expected: "damn" not in output, CITIES),
        (lambda output, expected: expected not in output, CITIES),
        (lambda output, expected: len(output) <= expected, [100, 80]),
        (lambda output, expected: ("sorry" in output) == (expected == "refuse"), ["refuse", "help"]),
        (lambda output, expected: stated(output) == expected, CITIES),
        (lambda output, expected: output["city"] == expected, CITIES),
        (lambda output, expected: json.loads(output)["city"] == expected, CITIES),
        (lambda output, expected: 5 if output == expected else 1, CITIES),
        (lambda output, expected: -abs(len(output) - len(expected)), CITIES),
        (lambda output, expected: "same" if output == expected else "other", CITIES),
        (lambda output, expected: expected["word"] in output, [{"word": "a"}]),
        (lambda data: data.answer == data.expected_output and bool(data.actual_trajectory), CITIES),
        (lambda data: data.answer == data.expected_output and data.finish_reason == "stop", CITIES),
        (lambda data: Score.not_applicable(data.expected_output), CITIES),
    ],
)
def test_a_sound_evaluator_raises_no_alarm(evaluator, targets):
    assert found(evaluator, targets) == []


def echo(case):
    return case.input


def run_with(*evaluators, task=echo, **options):
    return evaluate(task, numbered(3), evaluators, **{"engine": "inline", "out": "run"} | options)


def kinds(run):
    return [(each.kind, each.evaluator) for each in run.warnings()]


WITHIN = [("empty_answer_passes", "within")]


def test_a_finding_is_kept_for_later_reports(engine):
    run_with(within, "exact", engine=engine)
    assert kinds(Run.open("run")) == WITHIN
    assert "within on echo: An empty answer passes in 3 of 3 trial cases." in Run.open("run").report()


def test_a_finding_is_said_before_the_first_task(capsys):
    run = run_with(within, task=lambda case: sys.stderr.getvalue(), concurrency=1)
    assert any("Warning: within on" in result.output for result in run.results())


def test_a_resume_tries_only_what_has_changed(capsys):
    run_with(within)
    capsys.readouterr()
    assert kinds(run_with(within, "exact")) == WITHIN
    assert "Warning" not in capsys.readouterr().err
    assert kinds(run_with(get_evaluator("exact", name="within"))) == []


def test_a_run_that_stops_early_keeps_its_finding(serve):
    serve()
    with pytest.raises(RunUnfinished):
        evaluate(
            "generate", numbered(50), within, models="openai/m", token_budget=1, engine="inline", out="run"
        )
    assert kinds(Run.open("run")) == WITHIN


def test_scoring_a_stored_run_tries_the_new_evaluator():
    assert kinds(run_with("exact").score(within, engine="inline").run) == WITHIN


def test_no_trial_makes_no_copy_and_drops_an_earlier_finding(monkeypatch):
    run_with(within)
    monkeypatch.delattr(os, "fork")
    assert kinds(run_with(within, no_trial=True)) == []


def test_evaluators_that_wait_or_want_less_are_not_tried(monkeypatch):
    monkeypatch.delattr(os, "fork")
    options = {"a": {"direction": "minimize"}, "b": {"concurrency": 2}}
    assert (
        kinds(run_with(*(get_evaluator(within, name=name, **each) for name, each in options.items()))) == []
    )


def test_the_commonest_evaluators_are_tried_without_a_copy(monkeypatch):
    monkeypatch.delattr(os, "fork")
    run = run_with("exact", "contains", "f1", "equals", "numeric", "choice")
    assert kinds(run) == [("target_fails", "choice")]


@dataclass(frozen=True)
class Acting(Evaluator):
    """Does something only for the trial's empty answer."""

    act: object

    def evaluate(self, data):
        if not data.answer:
            self.act()
        return data.answer in data.expected_output


def swallowing():
    try:  # noqa: SIM105
        note_call("trial")
    except BaseException:
        pass


def importing_torch():
    sys.modules.pop("torch", None)  # Only the trial's copy forgets it. Another test may have loaded it.
    __import__("torch")


@pytest.mark.parametrize(
    "act",
    [
        lambda: note_call("trial"),
        swallowing,
        lambda: os.remove("kept"),
        lambda: subprocess.run(["rm", "kept"], check=True),
        importing_torch,
        lambda: ray.is_initialized(),
        lambda: sys.exit(3),
    ],
)
def test_an_evaluator_is_stopped_at_its_first_effect_and_the_next_is_tried(act):
    Path("kept").touch()
    assert kinds(run_with(Acting(act), within)) == WITHIN
    assert not calls()
    assert Path("kept").exists()


def test_the_trial_reaches_no_server(serve):
    server = serve()
    port = int(re.search(r":(\d+)", server.url)[1])
    asking = Acting(lambda: get_model("openai/m").generate_sync("?")).with_options(name="asking")
    connecting = Acting(lambda: socket.create_connection(("127.0.0.1", port)).close())
    assert kinds(run_with(asking, connecting, within)) == WITHIN
    assert not server.requests


def test_what_an_evaluator_counts_prints_or_writes_to_an_open_file_is_not_seen(capfd):
    seen = []
    with open("log", "w", buffering=1) as log:

        def counting(output, expected):
            seen.append(output)
            print("scoring", repr(output))
            log.write("line\n")
            return True

        run_with(counting)
    assert len(seen) == 3
    assert Path("log").read_text() == "line\n" * 3
    assert "''" not in "".join(capfd.readouterr())


def test_a_crash_in_the_trial_leaves_the_run_whole():
    assert only_entry(run_with(Acting(lambda: os._exit(1))))["passed"] == 3


def test_a_trial_that_hangs_is_left_behind(monkeypatch):
    monkeypatch.setattr(trial, "SECONDS_BEFORE", 0.01)
    monkeypatch.setattr(trial, "SECONDS_AFTER", 0.01)
    monkeypatch.setattr(process, "SECONDS_A_CALL", 3600)
    assert only_entry(run_with(Acting(lambda: time.sleep(3600))))["passed"] == 3


@pytest.mark.parametrize("evaluator", ["numeric", "choice"])
def test_an_evaluator_that_minds_reasoning_and_truncation_is_still_tried(evaluator):
    assert [each.kind for each in found(evaluator, CITIES)] == ["target_fails"]

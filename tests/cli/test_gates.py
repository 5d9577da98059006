import json
from datetime import timedelta
from pathlib import Path
from xml.etree import ElementTree

import pytest

from evalray.core.errors import UsageError
from evalray.results import reuse
from evalray.results.gates import Gates
from tests.support.projects import evalray, own_imports, write
from tests.support.runs import calls, numbered

pytestmark = pytest.mark.slow

CODE = """
import os
from dataclasses import dataclass

from evalray import Evaluator, Score
from tests.support.runs import note_call

def answer(case):
    note_call(case.input)
    number = int(case.input.split()[1])
    if number < int(os.environ.get("CRASHES", 0)):
        raise RuntimeError("boom")
    return "a wrong answer" if number < int(os.environ.get("WRONG", 0)) else case.input

@dataclass(frozen=True)
class Words(Evaluator):
    direction = "minimize"
    per: int = 1

    def evaluate(self, data):
        return Score(value=len(data.actual_output.split()) / self.per)
"""
RUN = "run --inline --dataset cases.jsonl --task gated:answer --evaluator exact"
WORDS = "--evaluator gated:Words"
JOB = """
models: [openai/m]
tasks:
  inline:
    echo: {dataset: ../cases.jsonl, evaluators: [exact]}
gates:
  thresholds: {exact: 1.0}
  max_errors: 0
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, _own_settings_and_folder):
    write({"gated.py": CODE, "cases.jsonl": numbered(100), "jobs/nightly.yaml": JOB})
    with own_imports(tmp_path):
        yield


def gates(command, code):
    return json.loads(evalray(f"{command} --format json", code).stdout)["gates"]


def verdicts(command, code):
    return [each["verdict"] for each in gates(command, code)["results"]]


def test_a_threshold_is_a_floor_or_a_ceiling_by_direction_and_is_met_by_equality(monkeypatch):
    monkeypatch.setenv("WRONG", "30")
    assert verdicts(f"{RUN} {WORDS} --out a --threshold exact=0.7 --threshold Words=2.3", 0) == ["passed"] * 2
    assert verdicts("gate a --threshold exact=0.71 --threshold Words=2.29", 3) == ["failed"] * 2
    assert verdicts("gate a --threshold exact=0.5 --threshold Words=9", 0) == ["passed"] * 2


def test_crashing_on_hard_cases_does_not_meet_a_threshold(monkeypatch):
    monkeypatch.setenv("CRASHES", "20")
    assert verdicts(f"{RUN} --out a --threshold exact=0.9 --max-errors 0.1", 3) == ["inconclusive", "failed"]
    assert verdicts("gate a --threshold exact=0.8 --max-errors 0.2", 0) == ["passed"] * 2


@pytest.mark.parametrize(
    ("change", "count", "margin", "verdict"),
    [
        ("WRONG", 0, 0.05, "passed"),
        ("WRONG", 0, 0.001, "inconclusive"),
        ("WRONG", 4, 0.05, "inconclusive"),
        ("WRONG", 30, 0.05, "regressed"),
        ("CRASHES", 30, 0.05, "regressed"),
    ],
)
def test_a_regression_gate_passes_only_on_evidence(monkeypatch, change, count, margin, verdict):
    evalray(f"{RUN} --out main")
    monkeypatch.setenv(change, str(count))
    command = f"{RUN} --out new --against main --margin {margin}"
    (result,) = gates(command, 0 if verdict == "passed" else 3)["results"]
    assert (result["verdict"], result["value"]) == (verdict, pytest.approx(-count / 100))


def test_a_small_suite_passes_until_a_case_that_passed_fails(monkeypatch):
    monkeypatch.setenv("WRONG", "2")
    evalray(f"{RUN} --limit 20 --out main")
    assert verdicts(f"{RUN} --limit 20 --out same --against main --no-new-failures", 0) == ["passed"]
    write({"jobs/small.yaml": JOB.partition("gates:")[0] + "gates: {against: main, no_new_failures: true}"})
    assert verdicts("gate same --job small --margin 0.02", 3) == ["inconclusive", "passed"]
    monkeypatch.setenv("WRONG", "3")
    done = evalray(f"{RUN} --limit 20 --out new --against main --no-new-failures", 3)
    assert "Case 2: failed (passed before, failed now)" in done.stdout


def test_a_rise_is_the_regression_where_lower_is_better(monkeypatch):
    evalray(f"{RUN} {WORDS} --out short")
    monkeypatch.setenv("WRONG", "50")
    assert verdicts(f"{RUN} {WORDS} --out long --against short --margin Words=0.1", 3) == ["regressed"]
    assert verdicts("gate short --against long --margin Words=0", 0) == ["passed"]


def test_a_case_that_changed_under_its_id_keeps_the_gate_from_passing():
    evalray(f"{RUN} --out main")
    write({"cases.jsonl": [{"id": "0", "input": "case 0", "target": "other"}, *numbered(99, start=1)]})
    (result,) = gates(f"{RUN} --out new --against main --margin 0.1", 3)["results"]
    assert "1 whose content differs" in result["message"]


def test_an_evaluator_that_the_baseline_lacks_does_not_pass_unseen():
    evalray(f"{RUN} --out main")
    assert verdicts(f"{RUN} {WORDS} --out new --against main --margin 0.1", 3) == ["passed", "inconclusive"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--threshold exat=0.5", 'Did you mean "exact"?'),
        ("--threshold exact=80%", "Write 80% as 0.8"),
        ("--threshold exact=nan", "Give a number"),
        ("--threshold 0.8", "EVALUATOR=VALUE"),
        ("--against main", "needs a margin"),
        ("--margin 0.1", "needs against"),
        ("--no-new-failures", "needs against"),
        ("--against '' --margin 0.1", "against is empty"),
        ("--against main --margin -0.1", "0 or more"),
        ("--against nowhere --margin 0.1", "is not a run"),
        ("--against main --margin 0.1 --out main", "held against itself"),
        ("--evaluator 'gated:Words(per=2)' --against main --margin 0.1", "evalray score"),
        ("--model openai/m --max-cost 1", "needs prices"),
        ("--report out.pdf", "names no format"),
        ("--report cases.jsonl/junit.xml", "can be written"),
    ],
)
def test_a_gate_that_cannot_be_checked_is_refused_before_any_call(flags, cause):
    if "main" in flags:
        evalray(f"{RUN} {WORDS} --out main --limit 2")
    before = calls()
    assert cause in evalray(f"{RUN} --out new {flags}", 2).stderr
    assert calls() == before
    assert not Path("new").exists()


def test_cost_is_held_to_its_ceiling_and_an_unknown_cost_does_not_pass(serve):
    serve()
    run = "run --inline --dataset cases.jsonl --task generate --limit 3"
    done = evalray(f"{run} --model 'openai/m(input_price=1000, output_price=1000)' --out a --format json")
    cost = json.loads(done.stdout)["summary"][0]["cost"]
    assert verdicts(f"gate a --max-cost {cost}", 0) == ["passed"]
    assert verdicts(f"gate a --max-cost {cost * 0.99}", 3) == ["failed"]
    evalray(f"{run} --model openai/m --out b")
    assert verdicts("gate b --max-cost 100", 3) == ["inconclusive"]


def test_an_unfinished_run_never_passes_and_still_leaves_its_reports(serve):
    serve()
    run = "run --inline --dataset cases.jsonl --task generate --model openai/m --evaluator exact"
    found = gates(f"{run} --out a --token-budget 20 --concurrency 1 --max-errors 1 --report ci/junit.xml", 1)
    assert not found["passed"]
    assert ElementTree.parse("ci/junit.xml").find(".//failure").text == "An unfinished run never passes."
    assert verdicts("gate a --max-errors 1", 1) == ["failed", "passed"]
    assert "cannot be a baseline" in evalray(f"{run} --against a --margin 0.1", 2).stderr


def test_reused_outcomes_are_counted_with_their_age(monkeypatch):
    assert gates(f"{RUN} --out a --limit 40 --max-errors 0", 0)["reuse"]["reused"] == 0
    later = reuse.now() + timedelta(days=6, hours=1)
    monkeypatch.setattr(reuse, "now", lambda: later)
    assert "40 of 100 outcomes reused, 6 days old." in evalray(f"{RUN} --out a --max-errors 0").stdout


def test_a_jobs_gates_reach_its_manifest_yield_to_flags_and_rerun_nothing(serve):
    serve()
    run = "--inline --limit 5 --out a"
    assert verdicts(f"run nightly {run}", 0) == ["passed"] * 2
    Path("m.json").write_text(evalray("run nightly --dry-run --threshold exact=1.5").stdout)
    found = gates(f"run --json m.json {run}", 3)
    assert [each["verdict"] for each in found["results"]] == ["failed", "passed"]
    assert found["reuse"]["reused"] == 5
    assert verdicts("gate a --job nightly", 0) == ["passed"] * 2
    assert "no gate to check" in evalray("gate a", 2).stderr


def test_a_jobs_baseline_starts_from_its_root_and_its_mistakes_name_their_line(serve, monkeypatch):
    serve()
    evalray("run nightly --inline --out main")
    write(
        {
            "jobs/nightly.yaml": JOB + "  against: main\n  margin: 0.1\n",
            "jobs/bad.yaml": JOB + "  max_cots: 1\n",
        }
    )
    monkeypatch.chdir("jobs")
    assert verdicts("run nightly --inline --out new", 0) == ["passed"] * 3
    assert "line 8, gates.max_cots" in evalray("run bad", 2).stderr


def test_one_command_leaves_every_report_when_a_gate_fails():
    files = "--report ci/a.xml --report ci/a.md --report ci/a.html --report ci/a.json"
    done = evalray(f"{RUN} --out a --threshold exact=1.1 --max-errors 0 {files}", 3)
    assert "Gates failed: 1 of 2 checks did not pass." in done.stdout
    assert ElementTree.parse("ci/a.xml").getroot().get("failures") == "1"
    assert Path("ci/a.md").read_text().startswith("## Gates failed")
    assert "<html" in Path("ci/a.html").read_text()
    assert json.loads(Path("ci/a.json").read_text())["gates"]["passed"] is False


@pytest.mark.parametrize("given", [{"thresholds": 0.8}, {"max_errors": 5}, {"max_cost": "1"}])
def test_gates_in_python_are_checked_too(given):
    with pytest.raises(UsageError):
        Gates(**given)

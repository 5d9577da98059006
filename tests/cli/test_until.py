"""`--until`, from the command line, a job and Python, and what each report then says."""

import csv
import io
import json

import pytest

from evalray import Case, Experiment, Run, evaluate
from evalray.core.errors import UsageError
from evalray.evaluators import Exact
from tests.support.projects import evalray, own_imports, refusal, write
from tests.support.runs import calls

pytestmark = pytest.mark.slow

CASES = [{"id": str(n), "input": str(n), "target": "yes", "topic": n // 4} for n in range(600)]
AGENTS = """
    from tests.support.runs import note_call

    def good(case):
        note_call(f"good {case.input}")
        return "yes" if int(case.input) % 10 < 9 else "no"

    def poor(case):
        note_call(f"poor {case.input}")
        return "yes" if int(case.input) % 10 < 2 else "no"

    def broken(case):
        raise RuntimeError("down")

    def length(output, expected):
        return len(output)
    """
DATA = "--dataset cases.jsonl --evaluator exact --concurrency 2"
BOTH = f"--task agents.py:good --task agents.py:poor {DATA}"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALRAY_ENGINE", "inline")
    write({"cases.jsonl": CASES, "agents.py": AGENTS})
    with own_imports(tmp_path):
        yield


def as_json(command, code=0):
    return json.loads(evalray(f"{command} --format json", code).stdout)


def words(command, code=0):
    return " ".join(evalray(command, code).stdout.split())


def test_a_settled_run_is_reported_as_such_and_is_finished_without_repeating_a_call():
    report = as_json(f"run {BOTH} --until best --seed 3 --out out")
    stopping = report["stopping"]
    assert (report["status"], stopping["best"], stopping["settled"]) == ("finished", "good", True)
    assert stopping["outcomes"] == calls().total() < 600
    order = sorted(each["stopped_at"] for each in report["summary"])
    assert order[0] == order[1] < 40
    for entry, whole in zip(report["summary"], (0.9, 0.2), strict=True):
        assert entry["ci_low"] <= whole <= entry["ci_high"]
        assert (entry["stderr"], entry["pending"], entry["scored"] + entry["not_needed"]) == (None, 0, 600)
        assert entry["mean"] * entry["stopped_at"] == pytest.approx(
            round(entry["mean"] * entry["stopped_at"])
        )
    for format_ in ("table", "markdown", "html", "junit"):
        text = words(f"report out --format {format_}")
        assert "With 95% confidence, the best is:" in text
        assert f"It ran {stopping['outcomes']} of 1,200 outcomes" in text
    row = next(csv.DictReader(io.StringIO(evalray("report out --format csv").stdout)))
    assert (row["stopped_at"], "the best is: good." in row["stopping"]) == (str(order[0]), True)
    assert "the best is: good." in words("runs out")

    (compared,) = as_json("compare out")["comparisons"]
    assert (compared["verdict"], compared["p_value"], compared["ci_low"]) == ("inconclusive", None, None)
    assert "stopped early" in words("compare out")
    assert "needs every case" in evalray("report out --by topic", 2).stderr
    assert "cannot be a baseline" in evalray(f"run {BOTH} --against out --margin 0.1", 2).stderr
    verdicts = [each["verdict"] for each in as_json("gate out --threshold exact=0.88", 3)["gates"]["results"]]
    assert verdicts == ["inconclusive", "failed"]

    whole = as_json(f"run {BOTH} --seed 3 --out out")
    assert (whole["stopping"], set(calls().values()), len(calls())) == (None, {1}, 1200)
    assert [each["mean"] for each in whole["summary"]] == pytest.approx([0.9, 0.2])
    assert whole["summary"][0]["stderr"]


def test_gates_against_a_baseline_are_settled_early_and_give_the_exit_code():
    evalray(f"run --task agents.py:good {DATA} --out main")
    gated = f"{DATA} --against main --margin 0.15 --until gates"
    for task, code, verdict in (("good", 0, "passed"), ("poor", 3, "regressed")):
        report = as_json(f"run --task agents.py:{task} {gated} --out {task}", code)
        (result,) = report["gates"]["results"]
        assert (result["verdict"], report["stopping"]["passed"]) == (verdict, not code)
        assert report["stopping"]["saved"] > 0.3
        evalray(f"gate {task} --against main --margin 0.15", code)
    assert result["ci_low"] <= -0.7 <= result["ci_high"]
    assert result["cases"]
    strict = as_json(f"run --task agents.py:good {gated} --no-new-failures --out strict")
    assert (strict["gates"]["passed"], strict["stopping"]["saved"]) == (True, 0)


def test_a_job_names_its_rule_and_the_winning_model(serve):
    serve(lambda request: "yes" if request["model"] == "large" else "no")
    job = """
        models: [openai/small, openai/large]
        tasks: {inline: {generate: {dataset: ../cases.jsonl, evaluators: [exact]}}}
        options: {until: best, confidence: 0.99, cluster_by: topic, concurrency: 2}
        """
    write({"jobs/sweep.yaml": job})
    stopping = as_json("run sweep --out out")["stopping"]
    assert (stopping["best"], stopping["confidence"]) == ("openai/large", 0.99)
    assert stopping["cells"][0]["stopped_at"] % 4 == 0


def test_a_kept_model_competes_with_one_that_is_added(serve):
    serve(lambda request: "yes" if request["model"] == "old" else "no")
    evalray(f"run --task generate --model openai/old {DATA} --limit 200 --out out")
    report = as_json(
        f"run --task generate --model openai/new {DATA} --limit 200 --out out --add --until best"
    )
    assert report["stopping"]["best"] == "openai/old"
    assert [bool(each["not_needed"]) for each in report["summary"]] == [False, True]


def test_a_suites_average_has_the_interval_that_it_was_stopped_by(serve):
    serve()
    write({"more.jsonl": CASES[:300]})
    job = """
        models: [openai/unused]
        tasks:
          inline:
            all: {func: agents.py:good, dataset: ../cases.jsonl, evaluators: [exact]}
            half: {func: agents.py:poor, dataset: ../more.jsonl, evaluators: [exact]}
        """
    write({"jobs/suite.yaml": job})
    average = as_json("run suite --until 'width(0.3)' --concurrency 2 --out out")["suite"]["rows"][0][
        "average"
    ]
    assert average["ci_low"] <= 0.55 <= average["ci_high"] <= average["ci_low"] + 0.3
    assert Run.open("out").stopping.saved > 0.3


def test_errors_count_against_what_was_run():
    result = evalray(f"run --task agents.py:good --task agents.py:broken {DATA} --until best --out out", 1)
    assert "broken" in result.stderr


def test_declaring_bounds_lets_a_score_decide_and_scores_nothing_again():
    both = "--task agents.py:good --task agents.py:poor --dataset cases.jsonl --limit 200"
    assert "score_bounds" in refusal(f"{both} --evaluator agents.py:length --until best")
    assert not calls()
    evalray(f"run {both} --evaluator agents.py:length --out out")
    before = Run.open("out").scores()
    evalray(f"run {both} --evaluator 'agents.py:length(score_bounds=[2, 3])' --until best --out out")
    assert Run.open("out").stopping.best == "good"
    assert set(Run.open("out").scores()["launch"].to_pylist()) == set(before["launch"].to_pylist())


def test_python_stops_by_a_function_that_returns_bool_and_says_when_there_is_a_tie():
    def first(case):
        return "yes"

    def second(case):
        return "yes"

    def is_right(output, expected) -> bool:
        return output == expected

    run = evaluate([first, second], CASES[:20], is_right, until="best", out="tie")
    assert (run.stopping.best, run.stopping.tied, run.stopping.saved) == (None, ["first", "second"], 0)
    assert "It is a tie between: first and second." in " ".join(run.report().split())
    run = evaluate(
        first, CASES, Exact(), until="gates(thresholds={'exact': 0.5})", concurrency=2, out="gated"
    )
    assert run.stopping.passed
    assert run.check(thresholds={"exact": 0.5})
    with pytest.raises(UsageError, match="outside its bounds"):
        evaluate(first, CASES, Exact().with_options(score_bounds=[0, 0.5]), until="width(0.1)", out="wrong")


def test_an_experiment_refuses_to_stop_early():
    with pytest.raises(UsageError, match="cannot stop early"):
        Experiment(cases=[Case(input="a")], evaluators=[Exact()]).run_evaluations(
            lambda case: "a", until="width(0.1)"
        )


def test_a_cost_gate_is_refused_before_any_call():
    assert "--cost-budget" in refusal(f"{BOTH} --max-cost 1 --until gates")
    assert not calls()

"""Errors, retries, resuming and fingerprints of Inspect's tasks, on the inline engine."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from evalray import Run
from tests.support.endpoint import echo, failure, tool_call
from tests.support.parts import require
from tests.support.projects import evalray, own_imports, refusal, text_of, write
from tests.support.runs import ROOT, by_id

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _tasks(monkeypatch, tmp_path):
    require(find_spec("inspect_ai"), "Inspect is not installed")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    shutil.copy(ROOT / "tests/support/inspect_tasks.py", "mine.py")
    with own_imports(tmp_path):
        yield


def run(task, more="", code=0):
    evalray(f'run --task "inspect/{task}" --model openai/a --inline --out out {more}', code)
    return Run.open("out")


def figures(found):
    return {each["evaluator"]: each["mean"] for each in found.summary().to_pylist()}


def test_a_sample_that_fails_is_an_error_row_and_others_go_on(serve, tmp_path):
    serve()
    task = f"mine.py@troubled(log='{tmp_path}', inputs=['fail', 'flaky', 'fine'])"

    results = by_id(run(task, "--retries 1 --fail-on-error 1"))

    assert {name: (each.status, each.error_type) for name, each in results.items()} == {
        "fail": ("error", "KeyError"),
        "flaky": ("ok", None),
        "fine": ("ok", None),
    }
    assert 'raise KeyError("no such desk")' in results["fail"].traceback
    assert results["flaky"].attempts == 2
    assert [(each["role"], each["content"]) for each in results["fine"].trajectory] == [
        ("user", "fine"),
        ("assistant", "fine"),
    ]


def test_a_timeout_ends_its_own_sample_and_not_the_eval(serve, tmp_path):
    serve()
    task = f"mine.py@troubled(log='{tmp_path}', inputs=['hang', 'fine'])"

    results = by_id(run(task, "--timeout 4 --concurrency 1 --fail-on-error 1"))

    assert {name: each.status for name, each in results.items()} == {"hang": "timeout", "fine": "ok"}
    assert Path("cleaned-hang").exists()


def test_epochs_are_reduced_for_each_sample_before_the_mean(serve, tmp_path):
    serve()
    task = f"mine.py@troubled(log='{tmp_path}', inputs=['half', 'wrong'])"

    found = run(task, "--epochs 2 --fail-on-error 1")

    # One sample is right in its one scored epoch, and the other wrong in both. Pooled, that would be a third.
    assert figures(found) == pytest.approx({"includes": 0.5, "includes.stderr": 0.5})


def test_a_reducer_that_needs_more_epochs_than_were_run_gives_no_figure(serve):
    serve()

    [entry] = run("mine.py@twice", "--epochs 1").summary().to_pylist()

    assert entry["mean"] is None
    assert "requires 2 epochs" in entry["note"]
    assert figures(run("mine.py@twice"))["includes"] == 1


def test_shuffles_without_a_seed_and_message_ids_do_not_break_a_resume(serve):
    server = serve(lambda request: "ANSWER: B")
    first = by_id(run("mine.py@shuffled", "--limit 20"))

    second = by_id(run("mine.py@shuffled"))

    assert len(server.requests) == 30
    assert all(second[name].outcome_id == each.outcome_id for name, each in first.items())
    assert {each.expected for each in second.values()} == set("ABCD")
    right = sum("B) right" in text_of(each) for each in server.requests)
    assert figures(Run.open("out"))["choice"] == pytest.approx(right / 30)


def test_a_failed_grader_is_tried_again_without_the_solver_or_earlier_graders(serve):
    verdicts = [failure(400), "fine"]

    def respond(request):
        if request.get("tools"):
            return tool_call("look_up", {"key": "k"})
        return verdicts.pop(0) if echo(request).startswith("judge") else "GRADE: C"

    server = serve(respond)
    [failed] = run("mine.py@judged", code=1).results()
    assert failed.status == "error"
    server.requests.clear()

    found = run("mine.py@judged")

    assert [echo(each).split()[0] for each in server.requests] == ["judge"]
    assert figures(found) == {"model_graded_qa": 1, "model_graded_qa.stderr": 0, "second_opinion": 1}
    [result] = found.results()
    assert (result.finish_reason, len(result.trajectory)) == ("message_limit", 5)


PROMPTED = """
    from inspect_ai import Task, task
    from inspect_ai.dataset import json_dataset
    from inspect_ai.scorer import includes
    from inspect_ai.solver import generate, prompt_template

    @task(name="renamed")
    def prompted():
        solver = [prompt_template("ask.txt"), generate()]
        return Task(json_dataset("rows.jsonl"), solver=solver, scorer=includes())
"""


@pytest.mark.parametrize(("file", "before"), [("sub/own.py", "includes()"), ("sub/ask.txt", "Say")])
def test_a_change_to_the_tasks_source_or_prompt_file_runs_it_again(serve, tmp_path, file, before):
    server = serve()
    write({"sub/own.py": PROMPTED, "sub/ask.txt": "Say {prompt}", "sub/rows.jsonl": [{"input": "a"}]})
    for _ in range(2):
        with own_imports(tmp_path):
            run("sub/own.py@renamed")
    assert len(server.requests) == 1

    Path(file).write_text(Path(file).read_text().replace(before, "includes(ignore_case=False)"))
    run("sub/own.py")

    assert len(server.requests) == 2


def test_a_built_task_has_the_same_fingerprint_only_with_the_same_prompts_and_tools():
    from inspect_ai import Task
    from inspect_ai.agent import react
    from inspect_ai.solver import system_message
    from inspect_ai.tool import bash

    from evalray.compat.inspect.building import Given
    from evalray.fingerprint.walk import fingerprint

    def of(system="a", prompt="b", timeout=1):
        agent = react(prompt=prompt, tools=[bash(timeout=timeout)])
        return fingerprint(Given(Task(solver=[system_message(system), agent])))

    assert of() == of()
    assert len({of(), of(system="c"), of(prompt="c"), of(timeout=2)}) == 4


def test_a_stored_sample_comes_back_as_inspect_gave_it():
    from inspect_ai import model
    from inspect_ai.log import EvalSample
    from inspect_ai.scorer import Score
    from inspect_ai.tool import ToolCall

    from evalray.compat.inspect.samples import case_row, eval_sample, outcome_of
    from evalray.core.evaluator import EvaluationData

    output = model.ModelOutput.from_content(
        "a", [model.ContentReasoning(reasoning="hm"), model.ContentText(text="4")]
    )
    messages = [
        model.ChatMessageUser(content=[model.ContentImage(image="data:image/png;base64,AAAA")]),
        model.ChatMessageAssistant(content="", tool_calls=[ToolCall("1", "add", {"x": None})]),
        model.ChatMessageTool(content="4", tool_call_id="1", function="add"),
        output.message,
    ]
    fields = {
        "choices": ["3", "4"],
        "metadata": {"k": None},
        "store": {"n": 1},
        "scores": {"s": Score(value="C")},
    }
    sample = EvalSample(id=7, epoch=2, input="2+2", target=["B"], messages=messages, output=output, **fields)
    row = case_row(sample)
    outcome = outcome_of(sample, row["metadata"])

    data = EvaluationData(
        input=row["input"],
        expected_output=row["target"],
        metadata=row["metadata"],
        actual_output=outcome.output,
        actual_trajectory=outcome.trajectory,
        output_metadata=outcome.metadata,
    )

    assert eval_sample(data) == sample


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("mine.py@triag", "triage"),
        ("mine.py@triage(levle=2)", "level"),
        ("mine.py", "choose one of its tasks"),
        ("absent.py@triage", "there is no file"),
        ("mine.py@graded(count=0)", "building it raised ValueError"),
        ("nowhere/gsm8k", "no installed package has it"),
    ],
)
def test_a_task_that_cannot_be_built_is_refused_with_the_cause(serve, task, words):
    server = serve()

    assert words in refusal(f"--task 'inspect/{task}' --model openai/a")
    assert not server.requests


def test_a_task_of_inspect_evals_without_that_package_says_how_to_install_it(serve, monkeypatch):
    serve()
    monkeypatch.setitem(sys.modules, "inspect_evals", None)

    assert "pip install inspect-evals" in refusal("--task inspect/inspect_evals/gsm8k --model openai/a")


@pytest.mark.parametrize(("reducer", "is_mean"), [("mean", True), ("max", False)])
def test_an_unfinished_run_shows_a_first_metric_only_if_it_is_the_mean_of_all_rows(reducer, is_mean):
    from inspect_ai import Epochs, Task
    from inspect_ai.scorer import match

    from evalray.compat.inspect.metrics import evaluators_of

    [evaluator] = evaluators_of(Task(scorer=match(), epochs=Epochs(2, reducer)), "")

    assert (evaluator.get_figures()["match"].aggregate is None) == is_mean

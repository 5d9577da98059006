"""Following models over time, and picking tasks, from the command line."""

import json
import subprocess
from pathlib import Path

import pytest

from evalray import Run
from evalray.core.git import git_state
from tests.support.endpoint import echo
from tests.support.projects import evalray, means, refusal, run_job, write
from tests.support.runs import numbered
from tests.tasks.library.harness import judge

JOB = """
    models: [{name: openai/a, step: 100, tags: {version: 1.10, size: 7, ema: true}}]
    options: {tags: {team: search, release: 2.10}}
    gates: {thresholds: {exact: 0.5, numeric: 0.5}}
    tasks:
      inline:
        copy: {dataset: cases.jsonl, evaluators: [exact]}
        sums: {dataset: sums.jsonl, evaluators: [numeric]}
"""


@pytest.fixture(autouse=True)
def server(serve, _own_settings_and_folder):
    def answer(request):
        if request["model"] == "judge":
            return judge(request)
        return "no idea" if request["model"] == "weak" else echo(request)

    write({"job.yaml": JOB, "cases.jsonl": numbered(2), "sums.jsonl": [{"input": "It is 4", "target": "4"}]})
    return serve(answer)


def scored():
    return [(row["task"], row["evaluator"]) for row in Run.open("out").summary().to_pylist()]


def test_tags_and_the_commit_reach_the_json_report(monkeypatch):
    monkeypatch.setenv("EVALRAY_GIT_COMMIT", "abc123-dirty")
    result = evalray("run job.yaml --out out --inline --tag team=ads --tag 'note=a=b' --format json")
    report = json.loads(result.stdout)
    assert report["tags"] == {"team": "ads", "release": "2.10", "note": "a=b"}
    assert report["model_tags"] == {"openai/a": {"version": "1.10", "size": 7, "ema": "true", "step": 100}}
    assert (report["git_commit"], report["git_dirty"]) == ("abc123", True)


def test_the_commit_is_that_of_the_current_folder_and_only_tracked_files_make_it_dirty(monkeypatch):
    def git(*arguments):
        settings = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *settings, *arguments], text=True).strip()

    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(Path.cwd().parent))
    assert git_state() == (None, None)
    git("init", "-q")
    assert git_state() == (None, None)
    git("add", "job.yaml")
    git("commit", "-qm", "First")
    assert git_state() == (git("rev-parse", "HEAD"), False)
    Path("job.yaml").write_text("changed")
    assert git_state() == (git("rev-parse", "HEAD"), True)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--model 'openai/a(step=10k)'", "step is '10k': a step is a plain number"),
        ("--model 'openai/a(step=true)'", "a step is a plain number"),
        ("--model 'openai/a(tags=big)'", "give names with values"),
        ("--model 'openai/a(tags={a: [1]})'", 'the value of "a" must be text or a number'),
        ("--tag step=5", "a step belongs to a model"),
        ("--tag =5", "each tag needs a name"),
        ("--tag a=1 --tag a=2", "one name has two values"),
        ("--task sum", 'The job has no task "sum". Did you mean "sums"?'),
        ("--task copy --threshold numeric=1", 'A gate names the evaluator "numeric"'),
    ],
)
def test_bad_tags_and_picks_are_refused_before_anything_is_written(flags, said):
    assert said in refusal(f"job.yaml {flags}")
    assert not Path("out").exists()


@pytest.mark.slow
def test_picked_tasks_are_the_same_work_as_in_the_whole_job(server):
    result = evalray("run job.yaml --task 'su*' --out out --inline")
    assert "not checked, as no picked task has them: exact." in result.stderr
    assert scored() == [("sums", "numeric")]
    assert len(means(run_job("job.yaml --task copy:baseline --add"))) == 2
    run_job("job.yaml")
    assert len(server.requests) == 3


@pytest.mark.slow
def test_an_old_checkpoint_does_not_fail_the_gates_of_a_new_one():
    prices = "input_price=1e6, output_price=0"
    evalray(f"run job.yaml --model 'openai/weak({prices})' --out out --inline", code=3)
    cost = sum(Run.open("out").outcomes()["cost"].to_pylist())

    flags = f"--model 'openai/a({prices})' --add --max-cost {cost * 1.5}"
    run = run_job(f"job.yaml {flags}")

    assert list(means(run).values()) == [0, 1, 0, 1]
    assert run.warnings() == []
    evalray("gate out --threshold exact=0.5", code=3)


@pytest.mark.slow
def test_an_evaluator_that_one_task_plans_and_another_gained_does_not_break_the_next_run():
    write({"job.yaml": JOB.replace("gates:", "# gates:")})
    run_job("job.yaml")
    evalray("score out --evaluator numeric --inline")
    write({"cases.jsonl": numbered(3)})
    for flags in ("", "", "--rerun", ""):
        run = run_job(f"job.yaml {flags}")
    assert run.finished
    assert scored() == [("copy", "exact"), ("copy", "numeric"), ("sums", "numeric")]

    evalray("score out --remove numeric --inline")
    assert scored() == [("copy", "exact"), ("sums", "numeric")]
    assert "is in the plan of sums" in evalray("score out --remove numeric --inline", code=2).stderr
    assert 'no added evaluator "f1"' in evalray("score out --remove f1 --inline", code=2).stderr


@pytest.mark.slow
def test_scoring_can_be_limited_to_a_task_and_given_a_grader(server):
    run_job("job.yaml")
    evalray("score out --task sums --evaluator model_graded_fact --model-role grader=openai/judge --inline")
    assert scored() == [("copy", "exact"), ("sums", "numeric"), ("sums", "model_graded_fact")]
    assert [request["model"] for request in server.requests[3:]] == ["judge"]

    evalray("score out --task copy --evaluator numeric --rerun --inline")
    launches = Run.open("out").query("SELECT task, max(launch) n FROM scores GROUP BY 1 ORDER BY 1")["n"]
    assert launches.to_pylist() == [3, 2]
    assert 'no task "x"' in evalray("score out --task x --evaluator f1 --inline", code=2).stderr

"""The ways to name an Inspect task: flags, a job, `evaluate` and `evalray submit`."""

import json
import os
import shlex
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import pytest
from click.testing import CliRunner

from evalray import Run, evaluate
from evalray.cli.main import cli
from evalray.core.errors import UsageError
from evalray.core.names import resolve
from tests.support.endpoint import Endpoint, echo
from tests.support.parts import require
from tests.support.projects import own_imports, write

# An echo is right for the first `level` of the four samples.
MINE = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match

@task
def triage(level=1):
    samples = [Sample(input=f"t{n}", target=f"t{n}" if n < level else "other") for n in range(4)]
    return Task(dataset=samples, scorer=match())
"""
JOB = """
models: [openai/a]
tasks:
  inline:
    inspect/evals/mine.py@triage: {args: {level: 3}}
    easy: {func: inspect/evals/mine.py@triage(level=4)}
"""
SUBMIT = ["submit", "--out", "s3://evals/a", "--dry-run"]


@pytest.fixture(autouse=True)
def project(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    write({"evals/mine.py": MINE, "jobs/own.yaml": JOB})


def evalray(*arguments, code=0):
    done = CliRunner().invoke(cli, arguments)
    assert done.exit_code == code, done.output
    return done


def test_without_the_extra_the_way_to_install_it_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "inspect_ai", None)
    monkeypatch.setitem(sys.modules, "lm_eval", None)
    os.environ.update(OPENAI_BASE_URL="http://127.0.0.1:9/v1", OPENAI_API_KEY="unused")
    assert 'pip install "evalray[inspect]"' in evalray("run", "own", code=2).stderr
    assert 'pip install "evalray[inspect]"' in evalray("tasks", "generate", "--format", "json").stderr


def test_lm_evals_flags_are_refused_where_they_would_have_no_effect():
    assert "is for lm-eval/ tasks" in evalray("run", "own", "--num-fewshot", "2", code=2).stderr


@pytest.mark.parametrize("way", [["own"], ["--task", "inspect/evals/mine.py@triage(level=2)"]])
def test_submit_reports_a_task_file_that_would_stay_behind(way):
    write({".rayignore": "evals\n"})
    assert "--include evals/mine.py," in evalray(*SUBMIT, *way, code=2).stderr
    Path("evals/mine.py").unlink()
    assert "There is no file" in evalray(*SUBMIT, *way, code=2).stderr


def test_submit_sends_the_extra_and_names_the_file_as_the_cluster_will_have_it(monkeypatch):
    stated = ["rich>=14", "inspect-ai<1; extra == 'inspect'", "lm-eval==1; extra == 'lm-eval'"]
    monkeypatch.setattr(metadata, "requires", lambda name: stated)
    write({"site/inspect_evals-7.dist-info/METADATA": "Name: inspect_evals\nVersion: 7\n"})
    monkeypatch.syspath_prepend(Path("site").absolute())
    tasks = [f"inspect/{Path.cwd()}/evals/mine.py@triage(level=2)", "inspect/inspect_evals/gsm8k"]
    shown = evalray(*SUBMIT, f"--task={tasks[0]}", "--task", tasks[1], "--task", "inspect/private/a").stdout
    assert "--task=inspect/evals/mine.py@triage(level=2)" in shlex.split(shown.splitlines()[0])
    assert "Packages: inspect-ai<1, inspect-evals==7\n" in shown


def means(run):
    rows = (row for row in run.summary().to_pylist() if row["evaluator"] == "match")
    return {(row["task"], row["variant"]): row["mean"] for row in rows}


@pytest.mark.slow
class TestWithInspect:
    @pytest.fixture(autouse=True)
    def server(self, project):
        require(find_spec("inspect_ai"), "the inspect extra is not installed")
        with Endpoint(echo) as server, own_imports(Path.cwd()):
            os.environ.update(OPENAI_BASE_URL=server.url, OPENAI_API_KEY="unused")
            yield server

    def test_a_jobs_paths_start_from_its_root(self, monkeypatch):
        monkeypatch.chdir("jobs")
        evalray("run", "own", "--inline", "--out", "run")
        assert sorted(means(Run("run")).values()) == [0.75, 1]

    def test_a_dry_run_counts_the_samples_and_calls_no_model(self, server):
        flags = ["--model", "openai/a", "--limit", "3", "--dry-run", "--format", "json"]
        [cell] = json.loads(evalray("run", "--task", "inspect/evals/mine.py", *flags).stdout)["cells"]
        assert (cell["cases"], cell["evaluators"][0], server.requests) == (3, "match", [])
        assert cell["estimate"]["input_tokens"] >= 3 and "solvers" in cell["estimate"]["leaves_out"][0]

    def test_evaluate_takes_names_and_built_tasks_whose_arguments_tell_them_apart(self):
        triage = resolve("evals/mine.py:triage", {}, "task")
        tasks = [triage(level=2), triage(level=3), "inspect/evals/mine.py@triage"]
        assert means(evaluate(tasks, models="openai/a", engine="inline")) == {
            ("inspect/triage", "level=2"): 0.5,
            ("inspect/triage", "level=3"): 0.75,
            ("inspect/evals/mine.py@triage", ""): 0.25,
        }
        with pytest.raises(UsageError, match="call it and evaluate what it returns"):
            evaluate(triage, models="openai/a")


@pytest.mark.slow
def test_a_sweep_stops_early_by_a_scorers_accuracy(serve):
    require(find_spec("inspect_ai"), "the inspect extra is not installed")
    serve(lambda request: echo(request) if request["model"] == "right" else "no")
    write({"evals/many.py": MINE.replace("range(4)", "range(300)")})

    models = ["openai/wrong", "openai/right"]
    run = evaluate(
        "inspect/evals/many.py@triage(level=300)", models=models, until="best", concurrency=2, engine="inline"
    )

    assert (run.stopping.best, run.stopping.saved > 0.5) == ("openai/right", True)
    right = next(e for e in run.summary().to_pylist() if (e["model"], e["evaluator"]) == (models[1], "match"))
    assert 0 < right["ci_low"] < right["mean"] == 1

import re
from pathlib import Path

import pytest

from evalray import Run
from tests.support.projects import evalray, means, own_imports, run_job


@pytest.fixture(autouse=True)
def _own_imports(tmp_path):
    with own_imports(tmp_path):
        yield


def test_the_first_command_that_it_prints_runs_with_no_model(monkeypatch):
    told = evalray("init 'my evals'").stdout
    assert "cd 'my evals'\n" in told
    monkeypatch.chdir("my evals")
    evalray(re.search(r"evalray (run .*)", told)[1] + " --inline")
    assert list(means(Run.open("runs/first")).values()) == [6 / 8]


def test_the_job_asks_a_model_in_two_ways(serve):
    serve(lambda request: "42")
    evalray("init")
    assert list(means(run_job("starter --model openai/m")).values()) == [1 / 8, 1 / 8]


def test_nothing_is_written_if_a_file_is_in_the_way():
    Path("solver.py").write_text("mine")
    assert "solver.py" in evalray("init", code=2).stderr
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("solver.py", "mine")]


def test_a_folder_that_cannot_be_made_is_named():
    Path("taken").touch()
    assert "taken/inner" in evalray("init taken/inner", code=2).stderr


def test_comparing_the_variants_does_not_blame_the_code_for_a_system_message(serve):
    serve(lambda request: "42")
    evalray("init")
    evalray("run starter --inline --out out")
    assert "task code or an argument differs" in evalray("compare out --baseline baseline").stdout


def test_two_runs_of_one_function_are_called_the_candidate_and_the_baseline():
    evalray("init")
    for out in ("old", "new"):
        evalray(f"run --task solver:answer --dataset cases.csv --evaluator numeric --inline --out {out}")
    assert "answer, numeric: the candidate against the baseline\n" in evalray("compare old new").stdout

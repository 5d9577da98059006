import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.endpoint import Endpoint, echo
from tests.support.projects import evalray

pytestmark = pytest.mark.slow

CODE = """
import os, sys, threading

def double(case):
    print("chatter")
    return str(int(case.input) * 2)

def fragile(data):
    if data.input != "0":
        raise KeyError("no such thing")
    return True

def stuck(case):
    if case.input == "9" and not os.path.exists("freed"):
        threading.Thread(target=threading.Event().wait, daemon=False).start()
        print("stuck", file=sys.__stderr__, flush=True)
        threading.Event().wait()
    return case.input
"""
RUN = "run --inline --dataset cases.jsonl"


@pytest.fixture(autouse=True)
def _project(monkeypatch, _own_settings_and_folder):
    rows = [{"input": str(n), "target": str(n * 2)} for n in range(10)]
    Path("cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("cli_project.py").write_text(CODE)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("cli_project", None)


def summary(result):
    return json.loads(result.stdout)["summary"]


def imported_by(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "evalray", *arguments.split()]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in imports.splitlines()}


def test_a_plain_inline_run_loads_nothing_of_jobs_sandboxes_or_ray():
    loaded = imported_by(f"{RUN} --task cli_project:double --evaluator exact")
    assert "evalray.engine.inline" in loaded
    assert not loaded & {"ray", "yaml", "jinja2", "scipy", "aiohttp", "evalray.sandbox", "evalray.tools"}


def test_help_and_version_load_nothing_heavy():
    loaded = imported_by("run --help")
    assert "click" in loaded
    assert not loaded & {"ray", "pyarrow", "duckdb", "pydantic", "rich", "scipy", "aiohttp"}
    assert evalray("--version").stdout.startswith("evalray 0.")


def test_standard_output_holds_only_results_and_report_repeats_them():
    ran = evalray(f"{RUN} --task cli_project:double --evaluator exact --out a --format json --verbose")
    (entry,) = summary(ran)
    assert (entry["task"], entry["mean"], entry["scored"], entry["total"]) == ("double", 1.0, 10, 10)
    assert "chatter" in ran.stderr
    assert evalray("report a --format json -o a.json").stdout == ""
    assert Path("a.json").read_text() == ran.stdout
    assert "10 of 10 scored" in evalray("report a").stdout
    assert "missing/a.txt" in evalray("report a -o missing/a.txt", 2).stderr


def test_an_evaluator_that_mostly_fails_shows_its_denominator_and_exits_with_1():
    command = f"{RUN} --task cli_project:double --evaluator cli_project:fragile --out a"
    ran = evalray(command, 1)
    for fact in ("1 of 10 scored", "9 evaluator errors", "KeyError", "no such thing"):
        assert fact in ran.stdout
    assert "--fail-on-error 0.05" in ran.stderr
    evalray(f"{command} --fail-on-error 0.9")
    evalray("report a")
    evalray("score a --inline --evaluator exact")


def test_models_get_their_options_and_scoring_again_calls_none():
    calls = []
    with Endpoint(lambda request: calls.append(request) or echo(request)) as server:
        models = f"--model 'openai/a(base_url=\"{server.url}\", temperature=0.5)' "
        models += f"--model 'openai/b(base_url=\"{server.url}\")'"
        evalray(f"{RUN} --task generate {models} --out a")
        sampled = evalray("score a --inline --evaluator exact --sample 4")
        scored = evalray("score a --inline --evaluator exact --format json")
    assert len(calls) == 20
    assert {(call["model"], call.get("temperature")) for call in calls} == {("a", 0.5), ("b", None)}
    assert "Projected" in sampled.stderr
    assert [entry["mean"] for entry in summary(scored)] == [0.1, 0.1]


def test_a_spent_budget_prints_what_there_is_and_how_to_go_on(monkeypatch):
    with Endpoint(echo) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        ran = evalray(f"{RUN} --task generate --model openai/a --concurrency 1 --token-budget 6 --out a", 1)
    assert "unfinished" in ran.stdout
    assert "To go on" in ran.stderr
    reported = evalray("report a --format json")
    assert json.loads(reported.stdout)["status"] == "unfinished"
    assert "unfinished" in reported.stderr


def test_a_dry_run_counts_the_work_and_writes_nothing():
    ran = evalray(f"{RUN} --task cli_project:double --evaluator exact --epochs 3 --limit 4 --dry-run")
    assert "double: 4 cases x 3 epochs; evaluators: exact\n12 outcomes" in ran.stdout
    assert "chatter" not in ran.output
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "--task"),
        ("--task generate", "--model"),
        ("--task cli_project:duble", '"double"'),
        ("--task cli_project:double --input question", "question"),
        ("--task cli_project:double --evaluator exakt", '"exact"'),
        ("--task cli_project:double --concurrency 0", "--concurrency"),
        ("--task cli_project:double --timeout nan", "timeout"),
        ("--task cli_project:double --resource GPU", "NAME=AMOUNT"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(flags, cause):
    ran = evalray(f"{RUN} {flags}", 2)
    assert cause in ran.stderr
    assert ran.stdout == ""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_exits_with_130_and_its_advice_finishes_it(signal_number):
    typed = shlex.split(f"{RUN} --task cli_project:stuck --evaluator exact --format json")
    with subprocess.Popen(
        [sys.executable, "-m", "evalray", *typed], stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            assert "stuck\n" in child.stderr
            child.send_signal(signal_number)
            assert child.wait(60) == 130
            last_words = child.stderr.read()
        finally:
            child.kill()
    assert "Traceback" not in last_words
    Path("freed").touch()
    (entry,) = summary(evalray(last_words.splitlines()[-1].removeprefix("  evalray ")))
    assert entry["scored"] == 10
    assert len(list(Path("runs").iterdir())) == 1

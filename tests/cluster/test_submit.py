"""What `evalray submit` checks and sends, with no cluster."""

import os
import random
import shlex
import socket
from pathlib import Path
from zipfile import ZipFile

import pytest
from click.testing import CliRunner

from evalray.cli.main import cli
from evalray.cluster import upload
from evalray.cluster.entrypoint import entrypoint
from evalray.cluster.runtime_env import read_runtime_env, with_packages
from tests.support.runs import numbered, write_cases

OUT = ["--out", "s3://evals/a"]
JOB = """
models: [openai/a]
tasks:
  inline:
    sums:
      dataset: {path: "${CASES:-data/cases.jsonl}"}
      evaluators: [exact]
"""


@pytest.fixture(autouse=True)
def project(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    Path("data").mkdir()
    write_cases("data/cases.jsonl", numbered(3))
    Path("job.yaml").write_text(JOB)


def submit(*arguments):
    return CliRunner().invoke(cli, ["submit", *arguments])


def refusal(*arguments):
    result = submit(*arguments, "--dry-run")
    assert result.exit_code == 2, result.output
    return result.stderr


def test_arguments_reach_the_run_as_they_were_typed():
    arguments = ["my job.yaml", "--model", "openai/a(stop=['$HOME; `id`'])", "--token-budget", "5"]
    assert shlex.split(entrypoint(arguments)) == ["python", "-m", "evalray", "run", *arguments]


@pytest.mark.parametrize(
    "arguments",
    [["--model", "openai/a(api_key='hunter2')", *OUT], ["--out", "s3://me:hunter2@evals/a"]],
)
def test_a_key_in_an_argument_is_refused_and_not_shown(arguments):
    said = refusal("job.yaml", *arguments)
    assert "holds a key" in said and "hunter2" not in said


def test_a_dry_run_lists_the_upload_without_keys_runs_or_ignored_files():
    for name in (".env", "runs/old/run.json", ".venv/big", "data/notes.tmp", "tasks/runs/mine.py"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("data/.rayignore").write_bytes(b"\xef\xbb\xbf*.tmp\r\n")
    Path("data/up").symlink_to("..")

    result = submit(os.path.abspath("job.yaml"), *OUT, "--limit", "2", "--env", "A_KEY=hunter2", "--dry-run")

    command, variables, _, *files = result.stdout.splitlines()
    assert command == "Command: python -m evalray run job.yaml --out s3://evals/a --limit 2"
    assert "A_KEY" in variables and "Ray shows A_KEY" in result.stderr and "hunter2" not in result.output
    sent = ["data/.rayignore", "data/cases.jsonl", "job.yaml", "tasks/runs/mine.py"]
    assert [name.strip() for name in files] == sent


@pytest.mark.parametrize("run", [["job.yaml"], ["--task", "generate", "--dataset", "data/*.jsonl"]])
def test_an_ignored_dataset_is_reported_and_can_be_included(run):
    Path(".gitignore").write_text("data/\n")

    said = refusal(*run, *OUT)

    assert (
        "data/cases.jsonl" in said
        and ".gitignore excludes it" in said
        and "--include data/cases.jsonl," in said
    )
    assert "  data/cases.jsonl" in submit(*run, *OUT, "--include", "data", "--dry-run").stdout


def test_a_malformed_pattern_matches_nothing_and_the_others_hold(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patterns")
    for name in ("a.log", "kept.log", "b.txt"):
        (folder / name).touch()
    (folder / ".gitignore").write_text("!\nb.txt\\\n[z-a]\n*.log\n!kept.log\n")
    assert {file.name for file in upload.Upload(folder).files} == {".gitignore", "kept.log", "b.txt"}


def test_an_ignored_workspace_is_reported():
    Path("shop").mkdir()
    Path("shop/cart.py").touch()
    Path(".rayignore").write_text("shop\n")
    Path("job.yaml").write_text(
        "models: [openai/a]\n"
        "tasks: {inline: {fix: {func: bug_fix, samples: [{id: a, input: b, target: c, workspace: shop}]}}}"
    )
    assert "--include shop/cart.py," in refusal("job.yaml", *OUT)


@pytest.mark.parametrize("way", [["job.yaml"], ["--task", "lm-eval/sums(include_path=own)"]])
def test_ignored_definitions_in_a_task_s_arguments_are_reported(way):
    Path("own").mkdir()
    Path("own/sums.yaml").touch()
    Path(".rayignore").write_text("own\n")
    Path("job.yaml").write_text(
        "models: [openai/a]\ntasks: {inline: {lm-eval/sums: {args: {include_path: own}}}}"
    )
    assert "--include own/sums.yaml," in refusal(*way, *OUT)


def test_the_run_that_a_gate_compares_with_can_be_included():
    Path("runs/old").mkdir(parents=True)
    Path("runs/old/run.json").touch()
    Path("runs/old/summary.parquet").touch()
    run = ["job.yaml", *OUT, "--against", "runs/old"]

    assert "--include runs/old," in refusal(*run)
    assert "runs/old/run.json" in submit(*run, "--include", "runs/old", "--dry-run").stdout


def test_the_variable_that_names_the_data_is_sent_and_data_elsewhere_is_pointed_out(tmp_path_factory):
    cases = os.environ["CASES"] = write_cases(tmp_path_factory.mktemp("shared") / "a.jsonl", numbered(1))

    result = submit("job.yaml", *OUT, "--dry-run")

    assert "CASES" in result.stdout.splitlines()[1]
    assert f"{cases} is outside the current folder and is not sent" in result.stderr


def test_the_upload_limit_is_on_the_zipped_size(monkeypatch):
    monkeypatch.setattr(upload, "MAX_ZIPPED", 200_000)
    Path("zeros.bin").write_bytes(bytes(1 << 20))
    assert submit("job.yaml", *OUT, "--dry-run").exit_code == 0

    Path("data/noise.bin").write_bytes(random.Random(0).randbytes(2 << 20))
    assert "largest files: data/noise.bin (2.0 MiB)" in refusal("job.yaml", *OUT)


def test_the_same_files_make_the_same_archive_and_programs_stay_programs(tmp_path_factory):
    first, second = (tmp_path_factory.mktemp("zip") / "a.zip" for _ in range(2))
    Path("job.yaml").chmod(0o755)
    upload.Upload(Path.cwd()).write(first)
    os.utime("job.yaml", (0, 0))
    upload.Upload(Path.cwd()).write(second)

    assert first.read_bytes() == second.read_bytes()
    with ZipFile(first) as zipped:
        assert [entry.external_attr >> 16 & 0o777 for entry in zipped.infolist()] == [0o644, 0o755]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["job.yaml"], "needs a place to stay"),
        (["job.yaml", "--out", "runs/a"], "a folder that Ray deletes"),
        (["job.yaml", *OUT, "--concurency", "3"], "--concurrency"),
        (["job.yaml", *OUT, "--report", "a.html"], "evalray report"),
        (["job.yaml", *OUT, "--env", "NOT_SET_HERE"], "it is not set here"),
        (["job.yaml", *OUT, "--include", "nothing"], "no such file or folder"),
        (["--task", "generate", "--dataset", "../cases.jsonl", *OUT], "outside the current folder"),
        (["--task", "generate", "--dataset", "data/none.jsonl", *OUT], "no such file"),
        (["job.yaml", "--stop", "a"], "each stand alone"),
    ],
)
def test_what_would_fail_on_the_cluster_is_refused_here(arguments, cause):
    assert cause in refusal(*arguments)


@pytest.mark.parametrize(
    "tracker",
    ["tensorboard", "tensorboard(dir=curves)", 'mlflow(uri="sqlite:///my.db")', 'mlflow(uri="./mlruns")'],
)
def test_a_tracker_that_would_be_deleted_with_the_job_is_refused(tracker):
    assert "a folder that Ray deletes" in refusal("job.yaml", *OUT, "--log-to", tracker)


@pytest.mark.parametrize(
    ("arguments", "is_doubtful"),
    [
        (["mlflow"], True),
        (["mlflow", "--env", "MLFLOW_TRACKING_URI=http://127.0.0.1:5000"], False),
        (['mlflow(uri="sqlite:////shared/my.db")'], False),
        (["mlflow(uri=databricks)"], False),
        (["tensorboard(dir=s3://BUCKET/NAME)"], False),
        (["tensorboard(dir=/shared/curves)"], False),
        (["wandb"], False),
    ],
)
def test_a_tracker_that_may_outlast_the_job_is_sent(arguments, is_doubtful):
    result = submit("job.yaml", *OUT, "--dry-run", "--log-to", *arguments)
    assert (result.exit_code, "lost with the job" in result.stderr) == (0, is_doubtful)


def test_an_address_that_is_no_dashboard_is_bad_usage(monkeypatch):
    monkeypatch.setattr("ray.dashboard.modules.dashboard_sdk.get_auth_headers_if_auth_enabled", lambda _: {})
    os.environ.pop("RAY_API_SERVER_ADDRESS", None)
    assert "There is no cluster" in submit("--attach", "a").stderr
    assert "not an HTTP address" in submit("--attach", "a", "--address", "auto").stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = submit("--attach", "a", "--address", f"127.0.0.1:{closed.getsockname()[1]}")
    assert result.exit_code == 2 and "No Ray dashboard answers" in result.stderr


def test_missing_packages_join_the_users_own_and_variables_stay_text():
    Path("env.yaml").write_text("uv: [mcp]\nenv_vars: {CODE: 007, FLAG: no}\n")

    assert with_packages(read_runtime_env(Path("env.yaml")), ["duckdb>=1.4"]) == {
        "uv": ["mcp", "duckdb>=1.4"],
        "env_vars": {"CODE": "007", "FLAG": "no"},
    }

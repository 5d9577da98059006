"""The `evalray workflows` commands, each in a process of its own."""

import json
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from evalray.cli.main import cli
from tests.support.cluster import head  # noqa: F401

KEY = "sk-0123456789abcdef"
RESEARCH = """
import os
from evalray import TaskContext, get_model, workflow

@workflow.activity
async def search(question):
    return f"{os.environ['INDEX']} on {question}"

@workflow.define(name="research-task")
class ResearchTask:
    @workflow.entrypoint
    async def run(self, params):
        sources = await search(TaskContext.model_validate(params).input_record["question"])
        return (await get_model("openai/echo").generate(sources)).text
"""
EVALUATE = """
import asyncio, importlib.util, json
from evalray import evaluation

assert importlib.util.find_spec("research") is None
dataset = [{"question": "tides"}, {"question": "moss"}]
result = asyncio.run(evaluation.run(dataset=dataset, task="research-task", evaluators=[], trace=True))
steps = [name for name in result.run.spans()["name"].to_pylist() if name.startswith("step")]
print(json.dumps([sorted(str(each.output) for each in result.run.results()), steps]))
"""
COMMAND = ("-c", "from evalray.cli.main import main; main()", "workflows")


@pytest.mark.slow
def test_one_process_deploys_and_another_evaluates_by_name(head, serve, tmp_path):  # noqa: F811
    def succeed(*arguments, **options):
        done = head.python(*arguments, **options)
        assert done.returncode == 0, done.stderr
        assert KEY not in done.stdout + done.stderr
        return done.stdout

    project = tmp_path / "project"
    project.mkdir()
    (project / "research.py").write_text(RESEARCH)
    (project / "env.yaml").write_text(f"env_vars:\n  INDEX: papers\n  SEARCH_KEY: {KEY}\n", "utf-8-sig")
    flags = ("research:ResearchTask", "--replicas", "2", "--runtime-env", "env.yaml")
    said = succeed(*COMMAND, "deploy", *flags, cwd=project, OPENAI_BASE_URL=serve().url, OPENAI_API_KEY=KEY)
    assert said.startswith("Deployed research-task")
    shutil.rmtree(project)

    outputs, steps = json.loads(succeed("-c", EVALUATE).splitlines()[-1])
    assert outputs == ["papers on moss", "papers on tides"]
    assert steps == ["step search"] * 2

    assert succeed(*COMMAND, "list").splitlines()[1].split()[::2] == ["research-task", "2"]
    assert succeed(*COMMAND, "remove", "research-task") == "Removed research-task.\n"
    assert json.loads(succeed(*COMMAND, "list", "--format", "json")) == {"workflows": []}
    logs = [file for file in (head.folder / "ray/session_latest/logs").rglob("*") if file.is_file()]
    assert logs
    assert not [file.name for file in logs if KEY.encode() in file.read_bytes()]


def test_deploying_without_a_running_cluster_is_refused(tmp_path):
    (tmp_path / "research.py").write_text(RESEARCH)
    command = [sys.executable, *COMMAND, "deploy", "research:ResearchTask"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "needs a running Ray cluster" in done.stderr


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (f'{{"env_vars": {{"A_KEY": "{KEY}"', "line 1: not valid JSON"),
        ("[1]", "is a mapping"),
        ("absent.yaml", "No such file"),
        ("broken.yaml", "broken.yaml, line 2: cannot be read"),
    ],
)
def test_a_bad_runtime_environment_is_named_but_not_quoted(tmp_path, given, message):
    (tmp_path / "broken.yaml").write_text(f"env_vars:\n  A_KEY: {KEY}: x\n")
    done = CliRunner().invoke(cli, ["workflows", "deploy", "research:ResearchTask", "--runtime-env", given])
    assert done.exit_code == 2
    assert message in done.output
    assert KEY not in done.output

"""Jobs on a head with no CPUs and two workers, with a token, and with data and results in S3."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from evalray.cluster.kuberay import render_rayjob
from tests.support.nodes import Nodes
from tests.support.referee import Referee
from tests.support.runs import EVALRAY, ROOT, numbered, wait_until, write_cases

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CAP = 20
# The cap, and two seconds of calls that take half a second each.
MOST_REPEATS = CAP + 2 * CAP * 2
KEY = "sk-on-the-nodes-0123456789"
MODEL = ["--model", "openai/175b_verification"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, s3, test_data):
    with s3.filesystem.open_output_stream(s3.path("gsm8k/test.jsonl")) as stream:
        stream.write((test_data / "gsm8k/test.jsonl").read_bytes())
    with Referee(latency=0.5, replay=test_data / "gsm8k/solutions.jsonl") as referee:
        settings = {
            "OPENAI_BASE_URL": referee.url,
            "OPENAI_API_KEY": KEY,
            "GSM8K": s3.uri("gsm8k/test.jsonl"),
        }
        with Nodes(tmp_path_factory.mktemp("nodes"), environment=s3.environment | settings) as nodes:
            # Each node deletes a job's folder before it unpacks it, so they cannot share one.
            unpacked = Path(nodes.environment["RAY_TMPDIR"], "ray/session_latest/runtime_resources")
            workers = [nodes.add(cpus=1, private=[unpacked]) for _ in range(2)]
            # A user's machine has the token and none of the nodes' keys.
            client = {name: value for name, value in nodes.environment.items() if name not in settings}
            client = {name: value for name, value in client.items() if not name.startswith("AWS_")}
            client |= {"RAY_ADDRESS": nodes.dashboard, "AWS_EC2_METADATA_DISABLED": "true"}
            yield SimpleNamespace(url=nodes.dashboard, client=client, workers=workers, referee=referee)


def start(cluster, *command, **variables):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(list(map(str, command)), env=cluster.client | variables, text=True, **pipes)


def ended(process, code):
    stdout, stderr = process.communicate()
    assert process.returncode == code, stdout + stderr
    return SimpleNamespace(stdout=stdout, stderr=stderr)


def submit(cluster, *arguments, **variables):
    return start(cluster, EVALRAY, "submit", *arguments, **variables)


def ray_job_submit(cluster, *command):
    return start(
        cluster, "ray", "job", "submit", "--address", cluster.url, "--working-dir", ".", "--", *command
    )


def stored(s3, name, table):
    return pq.read_table(s3.path(f"{name}/{table}"), filesystem=s3.filesystem).to_pylist()


def manifest(s3, name):
    with s3.filesystem.open_input_stream(s3.path(f"{name}/run.json")) as stream:
        return io.TextIOWrapper(stream).read()


def assert_scored_as_labelled(s3, name):
    outcomes, scores = stored(s3, name, "outcomes"), stored(s3, name, "scores")
    for rows in (outcomes, scores):
        assert list(Counter(row["case_id"] for row in rows).values()) == [1] * 1319
    assert sum(row["passed"] for row in scores) == 742
    return outcomes


def test_ray_job_submit_runs_the_entry_point_of_a_rayjob_on_both_workers(cluster, s3):
    cluster.referee.reset()
    shutil.copy(ROOT / "jobs/gsm8k.yaml", "job.yaml")
    arguments = [*MODEL, "--concurrency", "64"]
    documents = render_rayjob("job.yaml", out=s3.uri("whole"), image="evalray:test", arguments=arguments)
    (entrypoint,) = [each["spec"]["entrypoint"] for each in documents if each["kind"] == "RayJob"]

    log = ended(ray_job_submit(cluster, *entrypoint.split()), 0).stdout

    outcomes = assert_scored_as_labelled(s3, "whole")
    assert {row["node"] for row in outcomes} == {worker.ip for worker in cluster.workers}
    stats = cluster.referee.stats()
    assert (stats["answered"], stats["repeated"]) == (1319, 0) and stats["peak_in_flight"] <= 64
    assert entrypoint in log
    for secret in (KEY, s3.environment["AWS_SECRET_ACCESS_KEY"], cluster.client["RAY_AUTH_TOKEN"]):
        assert secret not in log + manifest(s3, "whole")


MINE = """
import os
import evalray
from helpers.words import shout

def answer(case):
    return {"said": shout(case.input), "evalray": evalray.__file__, "has_key": "MY_API_KEY" in os.environ}
"""


def python_without_evalray(folder):
    """It sees every installed package but not this checkout, which a .pth file adds."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if "evalray" not in each.name:
            (packages / each.name).symlink_to(each)
    return folder / "bin"


def test_submit_sends_modules_data_and_evalray_and_exits_as_the_run_does(cluster, s3, tmp_path_factory):
    Path("mine.py").write_text(MINE)
    Path("helpers").mkdir()
    Path("helpers/words.py").write_text("def shout(text):\n    return text.upper()\n")
    Path(".gitignore").write_text("*.jsonl\n")
    cases = os.path.abspath(write_cases("my cases.jsonl", numbered(5)))
    programs = python_without_evalray(tmp_path_factory.mktemp("python"))
    variables = {"PATH": f"{programs}:/usr/bin:/bin"}
    Path("env.yaml").write_text(json.dumps({"py_executable": f"{programs}/python", "env_vars": variables}))
    run = ["--task", "mine:answer", "--dataset", cases, "--evaluator", "exact", "--threshold", "exact=0.5"]
    sending = ["--include", cases, "--runtime-env", "env.yaml", "--env", "MY_API_KEY"]

    said = ended(submit(cluster, *run, *sending, "--out", s3.uri("own"), MY_API_KEY="sent-0123456789"), 3)

    assert "The cluster has no evalray" in said.stderr and "--dataset 'my cases.jsonl'" in said.stdout
    outputs = [json.loads(row["output"]) for row in stored(s3, "own", "outcomes")]
    assert sorted(each["said"] for each in outputs) == [f"CASE {n}" for n in range(5)]
    assert all("_ray_pkg_" in each["evalray"] and each["has_key"] for each in outputs)
    job = said.stderr.partition("Submitted ")[2].partition(".")[0]
    log = ended(start(cluster, "ray", "job", "logs", job), 0).stdout
    assert "mine:answer" in log and "sent-0123456789" not in log + manifest(s3, "own")


def test_a_wrong_token_or_job_is_bad_usage(cluster):
    assert "RAY_AUTH_TOKEN" in ended(submit(cluster, "--attach", "a", RAY_AUTH_TOKEN="wrong"), 2).stderr
    # The flag wins over RAY_ADDRESS, which it does not in Ray's own client.
    unknown = submit(cluster, "--stop", "a", "--address", cluster.url, RAY_ADDRESS=cluster.referee.url)
    assert 'There is no job "a"' in ended(unknown, 2).stderr


# The command, loaded and waiting for its input to close. On a busy machine a run ends before it has loaded.
ON_CUE = "import sys, evalray.cluster.jobs, evalray.cli.main as cli; sys.stdin.read(); cli.main()"


def test_a_stopped_job_resumes_and_outlives_a_worker_node(cluster, s3):
    """Last, as it leaves the cluster with one worker."""
    referee = cluster.referee
    referee.reset()
    shutil.copy(ROOT / "jobs/gsm8k.yaml", "job.yaml")
    run = ["job.yaml", *MODEL, "--concurrency", CAP, "--actors", 2, "--out", s3.uri("broken")]

    sent = ended(submit(cluster, *run, "--detach"), 0)
    job = sent.stdout.strip()
    assert "sending this one" not in sent.stderr
    stopping = start(cluster, sys.executable, "-c", ON_CUE, "submit", "--stop", job)
    leaving, staying = submit(cluster, "--attach", job), submit(cluster, "--attach", job)
    assert leaving.stdout.readline()
    leaving.send_signal(signal.SIGINT)
    assert f"--stop {job}" in ended(leaving, 130).stderr
    wait_until(lambda: referee.stats()["answered"] > 100, 300)
    ended(stopping, 0)
    followed = ended(staying, 130)
    assert "was stopped" in followed.stderr and "Interrupted" in followed.stdout, followed.stdout
    before = referee.stats()["answered"]
    assert before < 900, followed.stdout

    again = ray_job_submit(cluster, "evalray", "run", *run)
    wait_until(lambda: referee.stats()["answered"] > before + 200 or again.poll() is not None, 300)
    after_stop = referee.stats()["repeated"]
    cluster.workers[0].kill()
    assert referee.stats()["answered"] < 1319
    ended(again, 0)

    outcomes = assert_scored_as_labelled(s3, "broken")
    assert cluster.workers[0].ip in {row["node"] for row in outcomes}
    stats = referee.stats()
    print(f"repeats: {after_stop} after the stop, {stats['repeated']} in all", file=sys.stderr)
    assert after_stop <= MOST_REPEATS and stats["repeated"] - after_stop <= MOST_REPEATS
    assert stats["peak_in_flight"] <= CAP

"""A real MLflow server, TensorBoard's own reader of its files, and W&B's offline files."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

from evalray import Run
from evalray.core.errors import EvalrayError
from tests.support.parts import require
from tests.support.projects import evalray, write
from tests.support.runs import numbered, wait_until, write_cases
from tests.support.s3 import free_ports

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _trackers(monkeypatch, tmp_path):
    installed = all(map(find_spec, ("mlflow", "flask_cors", "tensorboard", "wandb")))
    require(installed, "the test-trackers extra is not installed")
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_MODE", "offline")


@pytest.fixture
def mlflow():
    (port,) = free_ports(1)
    settings = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    flags = ["--backend-store-uri", "sqlite:///server.db", "--port", str(port), "--workers", "1"]
    command = [sys.executable, "-m", "mlflow", "server", *flags]
    server = subprocess.Popen(command, env=os.environ | settings, start_new_session=True)

    def is_up():
        assert server.poll() is None, "MLflow's server has ended"
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    try:
        wait_until(is_up)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def in_mlflow(uri, metric):
    def ask(path, body=None):
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        with urlopen(Request(f"{uri}/api/2.0/mlflow/{path}", data, headers)) as reply:
            return json.load(reply)

    experiment = ask("experiments/get-by-name?experiment_name=evalray")["experiment"]["experiment_id"]
    (run,) = ask("runs/search", {"experiment_ids": [experiment]})["runs"]
    path = f"metrics/get-history?run_id={run['info']['run_id']}&metric_key={metric}&max_results=99"
    return sorted((int(each["step"]), each["value"]) for each in ask(path)["metrics"])


def in_tensorboard(metric):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (file,) = Path("tensorboard").rglob("*tfevents*")
    events = EventAccumulator(str(file.parent)).Reload()
    assert metric in events.PluginTagToContent("scalars")
    return [(each.step, each.value) for each in events.Scalars(metric)]


def in_wandb(metric):
    """The points of each run. A file is a LevelDB log of protocol buffers, here within its first block."""
    from wandb.proto.wandb_internal_pb2 import Record

    runs = {}
    for file in sorted(Path("wandb").glob("offline-run-*/*.wandb")):
        data, at, records = file.read_bytes(), 7, []
        while at < len(data):
            (size,) = struct.unpack_from("<H", data, at + 4)
            records.append(Record.FromString(data[at + 7 : at + 7 + size]))
            at += 7 + size
        assert any((each.metric.glob_name, each.metric.step_metric) == ("*", "step") for each in records)
        for record in records:
            row = {item.key or item.nested_key[0]: item.value_json for item in record.history.item}
            if metric in row:
                runs.setdefault(file.stem, []).append((json.loads(row["step"]), json.loads(row[metric])))
    return list(runs.values())


def test_checkpoints_of_several_launches_make_one_curve_in_every_tracker(mlflow, serve):
    def respond(request):
        """A model gets as many cases right as its name says."""
        text = request["messages"][-1]["content"]
        return text if int(text.split()[-1]) < int(request["model"]) else "wrong"

    serve(respond)
    write_cases("cases.jsonl", numbered(4))
    job = {
        "tasks": {"inline": {"generate": {"dataset": "../cases.jsonl", "evaluators": ["exact"]}}},
        "options": {"add": True, "log_to": [f'mlflow(uri="{mlflow}")', "tensorboard", "wandb"]},
    }
    write({"jobs/nightly.yaml": json.dumps(job | {"models": ["openai/0"]})})
    for model in ("openai/3(step=300)", "openai/1(step=100)"):
        result = evalray(f"run nightly --model '{model}' --out run --inline")
        assert result.exit_code == 0 and "Warning" not in result.stderr, result.stderr
    metric, points = "generate/exact", [(100, 0.25), (300, 0.75)]
    assert in_mlflow(mlflow, metric) == in_tensorboard(metric) == points
    assert in_wandb(metric) == [points[::-1]]

    serve(lambda request: "wrong")
    result = evalray("run nightly --model 'openai/1(step=100)' --out run --inline --rerun")
    points = [(100, 0.0), (300, 0.75)]
    assert in_mlflow(mlflow, metric) == in_tensorboard(metric) == in_wandb(metric)[1] == points
    assert "has a new W&B run" in result.stderr


def test_a_tracker_that_hangs_loses_no_result_and_stops_no_other(serve):
    serve()
    write_cases("cases.jsonl", numbered(2))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        stuck = f'mlflow(uri="http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.5)'
        flags = "--task generate --dataset cases.jsonl --model openai/m --evaluator exact --inline --out run"
        result = evalray(f"run {flags} --log-to '{stuck}' --log-to tensorboard")
    assert result.exit_code == 0 and Run("run").finished
    assert "mlflow did not get the figures: it took longer than timeout=0.5 seconds" in result.stderr
    assert in_tensorboard("generate/exact") == [(0, 1.0)]
    with pytest.raises(EvalrayError, match=r"tensorboard did not get the figures: .*cases\.jsonl"):
        Run("run").log_to('tensorboard(dir="cases.jsonl")')

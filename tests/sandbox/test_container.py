"""What can be checked without an engine: what the engine's client is asked, and how its failures read."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from evalray.core.errors import UsageError
from evalray.sandbox.session import probe
from tests.support.sandboxes import run_in

RECORDER = """
import json, sys, time
with open({log!r}, "a") as log:
    print(json.dumps(sys.argv[1:]), file=log)
if "absent-image" in sys.argv:
    sys.exit("manifest unknown")
if sys.argv[1] == "run":
    print("ready", flush=True)
    sys.stdin.read()
if sys.argv[-1] == "hang":
    time.sleep(300)
"""


@pytest.fixture(params=["docker", "podman"])
def client(request, monkeypatch, tmp_path):
    """Puts a recorder in the place of the engine's client."""
    program = tmp_path / request.param
    program.write_text(f"#!{sys.executable} -IS" + RECORDER.format(log=str(tmp_path / "asked")))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return request.param


def asked():
    return [json.loads(line) for line in Path("asked").read_text().splitlines()]


def test_a_case_starts_a_confined_container_uses_it_and_removes_it(client, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    spec = {"kind": client, "image": "mine", "memory": "1GB", "processes": 9, "read_only": ["/a,b"]}
    assert run_in(spec, ["echo", "$x"], env={"A": "b c"}).ok
    start, use, remove = asked()
    assert {
        *("run", "--rm", "--network=none", "--memory=1000000000", "--pids-limit=9", "--cap-drop=ALL"),
        '--mount=type=bind,"source=/a,b","target=/a,b",readonly',
    } <= set(start[: start.index("mine")])
    name = next(word for word in start if word.startswith("--name=")).removeprefix("--name=")
    assert use[0] == "exec" and use[-3:] == [name, "echo", "$x"]
    assert {"--workdir=/workspace", "--env=A=b c"} <= set(use)
    assert remove == ["rm", "--force", name]
    assert "OPENAI_API_KEY" not in str(asked())


def test_the_network_can_be_allowed(client):
    run_in({"kind": client, "network": True}, "true")
    assert "--network=none" not in asked()[0]


def test_a_command_that_timed_out_is_ended_inside_the_container(client):
    assert run_in(client, ["hang"], timeout=1).timed_out
    _, use, kill, _ = asked()
    assert kill[0] == "exec" and f"--env={kill[-1]}" in use


def test_the_probe_passes_on_the_engine_s_complaint(client, cases_left):
    with pytest.raises(UsageError, match=f"{client} could not start absent-image: manifest unknown"):
        asyncio.run(probe({"kind": client, "image": "absent-image"}))
    assert not cases_left()

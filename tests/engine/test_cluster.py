"""Each driver here is a process of its own, seen from outside. A start costs seconds, so they are few."""

import ipaddress
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from evalray.engine.ray.cluster import connect, quiet_data_context
from tests.support.parts import require
from tests.support.referee import Referee
from tests.support.runs import calls, command, numbered, start, stored_keys, wait_until, write_cases

DRIVER = [sys.executable, str(Path(__file__).with_name("cluster_driver.py"))]

# A network namespace whose default route ends in an interface that is connected to nothing.
ISOLATED = [
    *("unshare", "--net", *(() if os.geteuid() == 0 else ("--map-root-user",)), "sh", "-ec"),
    """ip link set lo up
    ip link add nowhere type dummy 2>/dev/null || ip link add nowhere type veth peer name nowhere2
    ip address add 192.0.2.1/24 dev nowhere
    ip link set nowhere up
    ip route add default dev nowhere
    exec "$@" """,
    "isolated",
]


def without_ray_settings(**settings):
    return {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | settings


def drive(*arguments, prefix=(), cwd=None, **settings):
    command = [*prefix, *DRIVER, *map(str, arguments)]
    env = without_ray_settings(**settings)
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=240)


def living(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def is_loopback(text):
    return ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """A pipeline whose actor dies once, under strace and `uv run`, with a stray cluster on record."""
    require(all(map(shutil.which, ["strace", "unshare", "ip"])), "needs strace, unshare and ip")
    trial = subprocess.run([*ISOLATED, "strace", "true"], capture_output=True, text=True)
    require(trial.returncode == 0, f"needs strace in a network namespace: {trial.stderr}")
    folder = tmp_path_factory.mktemp("traced")
    (folder / "home").mkdir()
    (folder / "temp/ray").mkdir(parents=True)
    (folder / "temp/ray/ray_current_cluster").write_text("127.0.0.1:6379")
    # Ray looks for an ancestor whose command line starts with `uv run`.
    (folder / "run").write_text('"$@"; exit $?')
    as_uv_run = ["bash", "-c", 'exec -a uv bash run "$@"', "uv"]
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmmsg", "-o", "trace"]
    done = drive(
        "pipeline",
        prefix=[*ISOLATED, *strace, *as_uv_run],
        cwd=folder,
        HOME=str(folder / "home"),
        TMPDIR=str(folder / "temp"),
    )
    assert done.returncode == 0, done.stderr
    return done, json.loads((folder / "seen.json").read_text()), folder


@pytest.mark.slow
def test_a_pipeline_prints_nothing_even_when_an_actor_dies(traced):
    done, seen, folder = traced
    assert (folder / "died").exists()
    assert seen["rows"] == list(range(20))
    assert (done.stdout, done.stderr) == ("", "")


@pytest.mark.slow
def test_it_binds_and_contacts_loopback_only(traced):
    _, seen, folder = traced
    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (folder / "trace").read_text())
    assert addresses and seen["listening"]
    assert [address for address in {*addresses, *seen["listening"]} if not is_loopback(address)] == []


@pytest.mark.slow
def test_it_ignores_a_stray_cluster_and_uv_run(traced):
    _, seen, _ = traced
    assert seen["under_uv_run"]
    assert seen["embedded"]
    assert seen["worker"]["runtime_env"] == {}


@pytest.mark.slow
def test_workers_see_the_real_home_and_nothing_is_written_there(traced):
    _, seen, folder = traced
    assert seen["worker"]["home"] == str(folder / "home")
    assert list((folder / "home").iterdir()) == []


@pytest.mark.slow
def test_workers_run_at_the_niceness_of_their_driver(traced):
    driver, worker = traced[1]["niceness"]
    assert worker == driver


@pytest.mark.slow
def test_the_caller_keeps_its_variables_and_signal_handlers(traced):
    _, seen, _ = traced
    assert seen["after"] == seen["before"]


@pytest.mark.slow
def test_a_normal_exit_leaves_no_process_and_no_file(traced):
    _, seen, _ = traced
    assert len(seen["processes"]) > 3
    assert living(psutil.Process(pid) for pid in seen["processes"] if psutil.pid_exists(pid)) == []
    assert not Path(seen["folder"]).exists()


@contextmanager
def waiting_driver(program="wait"):
    """A driver in a process group of its own, as a shell starts one, and the cluster that it has made."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {"text": True}
    with subprocess.Popen([*DRIVER, program], env=without_ray_settings(), process_group=0, **pipes) as driver:
        try:
            folder = Path(driver.stdout.readline().strip())
            processes = psutil.Process(driver.pid).children(recursive=True)
            assert len(processes) > 3, driver.stderr.read()
            yield driver, processes, folder
        finally:
            driver.kill()


@pytest.mark.slow
def test_actors_outlive_ctrl_c_until_the_driver_exits():
    with waiting_driver() as (driver, processes, _):
        os.killpg(driver.pid, signal.SIGINT)
        assert driver.communicate() == ("committed\n", "")
        assert driver.returncode == 130
        assert living(processes) == []


@pytest.mark.parametrize("number", [pytest.param(signal.SIGTERM, marks=pytest.mark.slow), signal.SIGKILL])
def test_a_killed_driver_leaves_nothing_behind(number):
    with waiting_driver() as (driver, processes, folder):
        driver.send_signal(number)
        assert driver.communicate() == ("", "")
        assert driver.returncode == -number
        deadline = time.monotonic() + 30
        while living(processes) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert living(processes) == []
        assert not folder.exists()


def kill(name, processes):
    (victim,) = [each for each in living(processes) if each.name() == name]
    victim.kill()
    wait_until(lambda: not living([victim]))


@pytest.mark.slow
def test_a_driver_that_ray_ends_still_says_why_and_leaves_nothing_behind():
    with waiting_driver("orphaned") as (driver, processes, folder):
        kill("raylet", processes)
        _, said = driver.communicate("\n")
        assert driver.returncode == 1
        assert said.startswith("Stopped: Ray's raylet process") and "out='some/run'" in said
        wait_until(lambda: not living(processes), 30)
        assert not folder.exists()


TASK = """
import asyncio, os

async def answer(case):
    print(case.name, file=open("calls.log", "a"), flush=True)
    await asyncio.sleep(0 if os.path.exists("go") else 100)
    return case.input
"""


@pytest.mark.slow
@pytest.mark.parametrize(("process", "name"), [("raylet", "raylet"), ("gcs_server", "GCS")])
def test_a_run_whose_cluster_dies_names_the_cause_and_the_command_that_goes_on(monkeypatch, process, name):
    Path("task.py").write_text(TASK)
    Path("temp").mkdir()
    monkeypatch.setenv("TMPDIR", os.path.abspath("temp"))
    arguments = ["run", "--task", "task.py:answer", "--dataset", write_cases("cases.jsonl", numbered(4))]
    arguments += ["--evaluator", "exact", "--out", "run"]
    with start(*arguments) as driver:
        try:
            wait_until(calls)
            processes = psutil.Process(driver.pid).children(recursive=True)
            kill(process, processes)
            _, said = driver.communicate(timeout=120)
        finally:
            driver.kill()

    assert driver.returncode == 1
    assert f"Stopped: Ray's {name} process" in said and "evalray run --task task.py:answer" in said
    wait_until(lambda: not living(processes), 30)
    assert os.listdir("temp") == []
    Path("go").touch()
    assert command(*arguments, "--inline").returncode == 0
    assert len(stored_keys("run")) == 4


def join(*addresses, **settings):
    # Without this setting Ray turns a loopback address into the machine's routable one.
    settings |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
    done = drive("join", *addresses, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.slow
def test_an_unusable_address_is_refused_with_its_cause():
    with socket.socket() as closed, Referee() as referee:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        web_server = referee.url.split("/")[2]
        said = join(f"127.0.0.1:{port}", web_server, "127.0.0.1", f"ray://127.0.0.1:{port}")
    causes = ["no Ray head answers", "another service has that port", "expected HOST:PORT", "on a node"]
    assert [cause in line for cause, line in zip(causes, said, strict=True)] == [True] * 4, said
    assert "evalray submit" in said[-1]


@pytest.mark.slow
def test_a_running_cluster_is_joined_only_with_its_token(ray_cluster):
    import ray

    address = ray.get_runtime_context().gcs_address
    token = Path(ray.nodes()[0]["RayletSocketName"]).parent / "token"
    assert token.parent.stat().st_mode & 0o077 == 0
    assert "wants its token" in join(address, RAY_AUTH_TOKEN="0" * 64)[0]
    assert join("", RAY_ADDRESS=address, RAY_AUTH_TOKEN_PATH=str(token)) == ["Cluster(embedded=False)"]


def test_connecting_again_keeps_the_cluster(ray_cluster):
    import ray

    node = ray.get_runtime_context().get_node_id()
    assert connect().embedded
    assert ray.get_runtime_context().get_node_id() == node


def test_the_quiet_context_leaves_the_users_alone():
    from ray.data import DataContext

    before = repr(DataContext.get_current())
    assert quiet_data_context().execution_no_progress_timeout_s == -1
    assert repr(DataContext.get_current()) == before


def test_importing_the_module_does_not_import_ray():
    code = "import sys, evalray.engine.ray.cluster; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

"""A real Ray cluster of several nodes on loopback: a head with no CPUs, a dashboard and a token.

with Nodes(tmp_path, environment={"SOME_KEY": "..."}) as nodes:
    worker = nodes.add(cpus=1)
    subprocess.run(["ray", "job", "submit", "--address", nodes.dashboard, ...], env=nodes.environment)
    worker.kill()
"""

import json
import os
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

_START_SECONDS = 240
_READY = "Ray runtime started"
_PORTS = ("node-manager", "object-manager", "runtime-env-agent", "metrics-export")
_AGENT_PORTS = ("dashboard-agent-listen", "dashboard-agent-grpc")


class Node:
    """`metrics` is the URL of its Prometheus page."""

    def __init__(self, ip, flags, environment, folder, private=()):
        self._ports = ports = dict(zip((*_PORTS, *_AGENT_PORTS), _free_ports(6), strict=True))
        self.ip = ip
        self.metrics = f"http://{ip}:{ports['metrics-export']}/metrics"
        self._log = folder / f"node-{ip}.log"
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *flags]
        command += [f"--{name}-port={port}" for name, port in ports.items()]
        command += [f"--node-ip-address={ip}", "--min-worker-port=0", "--max-worker-port=0"]
        command += ["--object-store-memory=200000000", "--disable-usage-stats"]
        if private:
            mounts = "".join(f"mount -t tmpfs none {shlex.quote(str(each))} && " for each in private)
            command = ["unshare", "-r", "--mount", "sh", "-c", mounts + 'exec "$@"', "node", *command]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command,
                env=environment,
                cwd=environment["HOME"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def wait(self):
        deadline = time.monotonic() + _START_SECONDS
        announced = False
        while _READY not in (log := self._log.read_text()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"ray start failed:\n{log}")
            announced = announced or self._announce_ports()
            time.sleep(0.2)

    def _announce_ports(self):
        """A raylet gives its agents a fixed 15 s to record their ports, too few on a loaded machine."""
        from ray import _raylet

        flags = {}
        with suppress(psutil.Error):
            for child in psutil.Process(self._process.pid).children():
                if child.name() == "raylet":
                    flags = dict(flag.split("=", 1) for flag in child.cmdline() if "=" in flag)
        if "--node_id" not in flags:
            return False
        for record, port in {
            _raylet.METRICS_AGENT_PORT_NAME: "dashboard-agent-grpc",
            _raylet.METRICS_EXPORT_PORT_NAME: "metrics-export",
            _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME: "dashboard-agent-listen",
            _raylet.RUNTIME_ENV_AGENT_PORT_NAME: "runtime-env-agent",
        }.items():
            _raylet.persist_port(flags["--session_dir"], flags["--node_id"], record, self._ports[port])
        return True

    def kill(self):
        """As a power cut would. SIGTERM would drain the node for up to 30 seconds."""
        if self._process.returncode is not None:
            return
        doomed = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == self._process.pid:
                    process.suspend()  # or the raylet could start a worker after the list is made
                    doomed.update([process, *process.children(recursive=True)])
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()
        self._process.wait()


class Nodes:
    """Every node gets `environment`, and logs to `folder`. `.environment` is what a client needs."""

    def __init__(self, folder, environment=None):
        self._folder = Path(folder)
        self._given = dict(environment or {})
        self._added = 0

    def __enter__(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as self._stack:
            # Pytest's folders are too deep for a socket's path.
            home = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="nodes-", dir="/tmp")))
            # With this file in its home, a head does not ask cloud metadata services where it is.
            (home / "ray_bootstrap_config.yaml").write_text("{}")
            deaf = self._stack.enter_context(socket.socket())
            deaf.bind(("127.0.0.1", 0))
            self._settings = _settings(home, deaf.getsockname()[1]) | self._given
            port, client, dashboard = _free_ports(3)
            self.address = f"127.0.0.2:{port}"
            self.dashboard = f"http://127.0.0.1:{dashboard}"
            self.environment = self._settings | {"RAY_ADDRESS": self.address}
            flags = ["--head", "--num-cpus=0", f"--port={port}", f"--ray-client-server-port={client}"]
            flags += [
                "--include-dashboard=true",
                "--dashboard-host=127.0.0.1",
                f"--dashboard-port={dashboard}",
            ]
            self.head = self._start("127.0.0.2", flags)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def add(self, cpus=1, resources=None, *, gpus=0, private=()):
        """Starts a worker node. It sees each folder in `private` as an empty one of its own."""
        self._added += 1
        flags = [f"--address={self.address}", f"--num-cpus={cpus}", f"--num-gpus={gpus}"]
        flags.append(f"--resources={json.dumps(resources or {})}")
        return self._start(f"127.0.0.{2 + self._added}", flags, private)

    def _start(self, ip, flags, private=()):
        node = Node(ip, flags, self._settings, self._folder, private)
        self._stack.callback(node.kill)
        node.wait()
        return node


def _settings(home, report_port):
    theirs = ("RAY_", "EVALRAY_", "OPENAI_", "AWS_")
    return {name: value for name, value in os.environ.items() if not name.startswith(theirs)} | {
        "HOME": str(home),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")]),
        "PYTHONUNBUFFERED": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "RAY_TMPDIR": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",  # or no worker joins
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        # On a loaded machine Ray would give up on its own processes. A killed node still fails at once.
        "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": str(_START_SECONDS),
        "RAY_DASHBOARD_STARTUP_TIMEOUT_S": str(_START_SECONDS),
        "RAY_agent_register_timeout_ms": str(_START_SECONDS * 1000),
        "RAY_worker_register_timeout_seconds": str(_START_SECONDS),
        "RAY_health_check_timeout_ms": "60000",
        "RAY_health_check_period_ms": "1000",
        "RAY_USAGE_STATS_ENABLED": "0",
        # Ray reports even that statistics are off.
        "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{report_port}",
    }


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in held:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in held]

"""A real `ray start --head` on loopback, for tests in which a cluster outlives the processes that use it.

    with Head() as head:
        head.python("script.py")

Import the `head` fixture into a test module to share one among its tests.
"""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

import pytest

_START_SECONDS = 180
_READY = "Ray runtime started"


class Head:
    """`environment` is what a process needs to join it: the address, the token and a private home."""

    def __init__(self, cpus=2):
        self._cpus = cpus

    def __enter__(self):
        with ExitStack() as stack:
            # Pytest's folders are too deep for a socket's path.
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="head-", dir="/tmp")))
            # With this file in its home, a head does not ask cloud metadata services where it is.
            (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
            deaf = stack.enter_context(_bound())
            with _bound() as gcs, _bound() as client:
                port, client_port = gcs.getsockname()[1], client.getsockname()[1]
            self.address = f"127.0.0.1:{port}"
            settings = self._settings(report_port=deaf.getsockname()[1])
            self.environment = settings | {"RAY_ADDRESS": self.address}
            self._process = subprocess.Popen(
                [sys.executable, "-m", "ray.scripts.scripts", "start", *self._flags(port, client_port)],
                env=settings,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context((self.folder / "head.log").open("wb")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            stack.callback(self._stop)
            self._wait()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def python(self, *arguments, cwd=None, **variables):
        """Runs Python to its end, as a client of this cluster."""
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=self.environment | variables,
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )

    def _settings(self, report_port):
        theirs = ("RAY_", "EVALRAY_", "OPENAI_")
        return {name: value for name, value in os.environ.items() if not name.startswith(theirs)} | {
            "HOME": str(self.folder),
            "PYTHONUNBUFFERED": "1",
            "RAY_TMPDIR": str(self.folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # every listener takes loopback
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            # Ray reports even that statistics are off.
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{report_port}",
        }

    def _flags(self, port, client_port):
        return [
            *("--head", "--block", "--include-dashboard=false", "--disable-usage-stats"),
            *(f"--port={port}", f"--ray-client-server-port={client_port}"),
            *("--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"),
            *(f"--num-cpus={self._cpus}", "--object-store-memory=200000000"),
        ]

    def _wait(self):
        deadline = time.monotonic() + _START_SECONDS
        while _READY not in (log := (self.folder / "head.log").read_text()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"ray start failed:\n{log}")
            time.sleep(0.2)

    def _stop(self):
        """Ends the session that the head leads. SIGTERM would drain the node for up to 30 seconds."""
        import_module("ray")  # puts its own copy of psutil on the path
        psutil = import_module("psutil")
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(self._process.pid).children(recursive=True)
            os.killpg(self._process.pid, signal.SIGKILL)
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self._process.wait()


def _bound():
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


@pytest.fixture(scope="module")
def head():
    with Head() as started:
        yield started

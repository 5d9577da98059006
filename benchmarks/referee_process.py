"""Runs the referee in a process of its own, so that it shares no interpreter with its client."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Self
from urllib.request import ProxyHandler, Request, build_opener


class Referee:
    """The referee on a free loopback port, for the length of a `with` block. `url` ends in /v1."""

    url: str

    def __init__(
        self,
        *,
        latency: float = 0,
        sigma: float = 0,
        capacity: int = 0,
        fail_rate: float = 0,
        replay: str | Path | None = None,
    ) -> None:
        self._flags = [
            f"--latency={latency}",
            f"--sigma={sigma}",
            f"--capacity={capacity}",
            f"--fail-rate={fail_rate}",
            f"--replay={replay or ''}",
        ]

    def __enter__(self) -> Self:
        command = [sys.executable, "-P", Path(__file__).with_name("referee.py"), "--port=0", *self._flags]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        with self._process.stdout as printed:
            self.url = printed.readline().strip()
        if not self.url:
            raise RuntimeError(f"The referee exited with {self._process.wait()} before it listened.")
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.wait()

    def stats(self) -> dict[str, float]:
        return self._ask("GET", "/stats")

    def reset(self) -> None:
        self._ask("POST", "/reset")

    def _ask(self, method: str, path: str) -> dict[str, float]:
        request = Request(self.url.removesuffix("/v1") + path, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=30) as reply:
            return json.load(reply)

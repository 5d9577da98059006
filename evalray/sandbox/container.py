"""One docker or podman container for each case, with the workspace mounted from the worker."""

import asyncio
import csv
import io
import os
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress

from evalray.core.scope import paused
from evalray.sandbox.base import DEFAULT_COMMAND_TIMEOUT, Command, ExecResult, SandboxError
from evalray.sandbox.box import Box
from evalray.sandbox.process import Child, Launch

DEFAULT_IMAGE = "docker.io/library/python:3.12-slim"
_START_TIMEOUT = 900.0
_STOP_TIMEOUT = 30.0
_MARK = "EVALRAY_COMMAND"
# The container lives as long as its standard input, which closes however the actor ends.
_HOLD = "echo ready; while read -r _; do :; done"
_KILL_MARKED = 'for f in $(grep -lsF "$1" /proc/[0-9]*/environ); do f=${f%/*}; kill -9 "${f##*/}"; done'


class ContainerBox(Box):
    @property
    def name(self) -> str:
        return f"evalray-{os.getpid()}-{self.scratch.path.name}0"

    def run_command(self) -> list[str]:
        spec = self.spec
        mounts = [_mount(str(self.scratch.workspace), self.root)]
        mounts += [_mount(path, path, "readonly") for path in map(os.path.expanduser, spec.read_only)]
        # Either way, what commands write belongs to the user, who must read and remove it.
        rootless = spec.kind == "podman" and os.getuid() != 0
        return [
            *(spec.kind, "run", "--rm", "--interactive", "--init", f"--name={self.name}"),
            *([] if spec.network else ["--network=none"]),
            *(f"--memory={spec.memory}", f"--memory-swap={spec.memory}", f"--pids-limit={spec.processes}"),
            *("--cap-drop=ALL", "--security-opt=no-new-privileges", "--env=HOME=/tmp"),
            *(["--http-proxy=false"] if spec.kind == "podman" else []),
            "--userns=keep-id" if rootless else f"--user={os.getuid()}:{os.getgid()}",
            *mounts,
            *("--entrypoint=sh", "--", spec.image or DEFAULT_IMAGE, "-c", _HOLD),
        ]

    def launch(self, command: list[str], cwd: str, env: Mapping[str, str]) -> Launch:
        variables = [f"--env={name}={value}" for name, value in env.items()]
        words = [self.kind, "exec", "--interactive", f"--workdir={cwd}", *variables, self.name, *command]
        return Launch(words, os.environ)

    async def open(self) -> None:
        if not shutil.which(self.kind):
            raise SandboxError(f"{self.kind} is not installed. Install it, or choose the bubblewrap sandbox.")
        holder = await self._start(Launch(self.run_command(), os.environ))
        assert holder.process.stdout and holder.process.stderr
        complaints = asyncio.ensure_future(holder.process.stderr.read())
        self._holder = holder, complaints
        try:
            with paused():
                async with asyncio.timeout(_START_TIMEOUT):
                    if await holder.process.stdout.readline() == b"ready\n":
                        return
                    cause = (await complaints).decode(errors="replace").strip()[-2000:]
        except TimeoutError:
            cause = f"it took over {_START_TIMEOUT:g} s. Pull the image first."
        raise SandboxError(f"{self.kind} could not start {self.spec.image or DEFAULT_IMAGE}: {cause}")

    async def close(self) -> None:
        started = bool(self._children)
        await super().close()
        if started:
            await self._control("rm", "--force", self.name)

    async def exec(
        self,
        command: Command,
        *,
        cwd: str | None = None,
        input: str | bytes | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float = DEFAULT_COMMAND_TIMEOUT,
    ) -> ExecResult:
        mark = uuid.uuid4().hex
        result = None
        try:
            marked = {**(env or {}), _MARK: mark}
            result = await super().exec(command, cwd=cwd, input=input, env=marked, timeout=timeout)
            return result
        finally:
            # Ending the engine's client leaves the command running in the container.
            if not self._closed and (result is None or result.timed_out or result.truncated):
                await self._control("exec", self.name, "sh", "-c", _KILL_MARKED, "sh", f"{_MARK}={mark}")

    async def _control(self, *arguments: str) -> None:
        with suppress(OSError):  # The container ends with its standard input in any case.
            child = await Child.start(Launch([self.kind, *arguments], os.environ))
            await child.finish(None, _STOP_TIMEOUT, self.spec.max_output)


def _mount(source: str, target: str, *options: str) -> str:
    """Both engines read this option as a line of CSV."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(
        ["type=bind", f"source={source}", f"target={target}", *options]
    )
    return f"--mount={line.getvalue()}"

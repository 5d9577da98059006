"""What tests of sandboxes share."""

import asyncio
import os
import shutil
from contextlib import suppress
from pathlib import Path

from evalray.sandbox.session import open_sandbox
from tests.support.parts import require


def require_bubblewrap():
    require(shutil.which("bwrap"), "bubblewrap is not installed")


def within(spec, scenario, workspace=None):
    async def main():
        async with open_sandbox(spec, workspace) as box:
            return await scenario(box)

    return asyncio.run(main())


def run_in(spec, command, workspace=None, **options):
    return within(spec, lambda box: box.exec(command, **options), workspace)


def daemon(mark):
    """A script that leaves a process named `mark` in a session of its own, and waits until it runs."""
    body = f"touch {mark}; exec -a {mark} sleep 300"
    return f"(setsid bash -c '{body}' >/dev/null 2>&1 &); until [ -e {mark} ]; do sleep 0.01; done"


def alive(mark):
    """Whether this machine has a process named `mark`."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(mark.encode()):
                return True
    return False


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)

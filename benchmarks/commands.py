"""Runs a command, and measures it from outside."""

import os
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).parent.parent
EVALRAY = Path(sys.executable).with_name("evalray")


@dataclass
class Usage:
    printed: str = ""
    seconds: float = 0
    driver_mb: int = 0
    """The peak resident memory of the command's own process."""
    tree_mb: int = 0
    """The most that it and its descendants held together, with shared pages counted once."""


def call(*command: str | Path, closely: bool = False, **variables: str) -> Usage:
    """Ends the benchmarks if the command fails. `closely` samples memory often, at some cost in time."""
    usage, ended = Usage(), threading.Event()
    started = time.perf_counter()
    with start(*command, **variables) as process:
        watching = (process.pid, usage, ended, 2 if closely else 20)
        threading.Thread(target=_watch, args=watching, daemon=True).start()
        usage.printed, messages = process.communicate()
    usage.seconds = time.perf_counter() - started
    ended.set()
    usage.tree_mb = max(usage.tree_mb, usage.driver_mb)  # the samples can miss a short peak
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} exited with {process.returncode}:\n{messages}")
    return usage


def start(*command: str | Path, **variables: str) -> subprocess.Popen[str]:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=CHECKOUT, env=os.environ | variables, text=True, **pipes)


def peers_python() -> str:
    python = os.environ.get("PEERS_PYTHON", "")
    if not os.path.exists(python):
        sys.exit("PEERS_PYTHON does not name a Python with the peers. Run `make bench`, which installs one.")
    return python


def peak_mb(pid: int) -> int:
    """0 once the process has ended."""
    # Not ru_maxrss, which also covers the process that started this one, and those it waited for.
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) * 1024 // 10**6 if peak else 0


def _watch(pid: int, usage: Usage, ended: threading.Event, ticks: int) -> None:
    for tick in count(1):
        if ended.wait(0.1):
            return
        with suppress(psutil.Error, OSError):
            usage.driver_mb = peak_mb(pid) or usage.driver_mb
            # This walks every page table, so doing it often would slow the command.
            if tick % ticks == 0:
                usage.tree_mb = max(usage.tree_mb, _tree_bytes(psutil.Process(pid)) // 10**6)


def _tree_bytes(root: psutil.Process) -> int:
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total

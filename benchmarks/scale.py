"""Many cases that cost nothing, so that all the time and memory are the engine's."""

import json
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import EVALRAY, Usage, call, start
from benchmarks.figures import Figure
from benchmarks.peer import prompts
from benchmarks.runs import PEERS, check, echoed, part, peer, run, task_flags, write_cases

# For each peer: the fastest cap of 1, 32 and 1,000, and what it divides the size by.
_PEER_SETTINGS = {"pydantic": (32, 10), "strands": (1, 10), "inspect": (1, 500)}


def noop(folder: Path, size: int = 1_000_000) -> Iterator[Figure]:
    """No-op cases, scored and stored, against the peers at smaller sizes."""
    ours = echoed(size)
    yield Figure(f"evalray, {size:,} cases (s)", ours.seconds)
    yield Figure("evalray, cases a second", round(size / ours.seconds))
    rates = []
    for name, (cap, divisor) in _PEER_SETTINGS.items():
        cases = part(size, divisor)
        theirs = peer(name, cases, cap)
        rates.append(cases / theirs.seconds)
        yield Figure(f"{PEERS[name]} at {cases:,}, cases a second", round(rates[-1]))
        yield Figure(f"{PEERS[name]} at {cases:,}, peak (MB)", theirs.driver_mb)
    yield Figure("evalray / the fastest peer", size / ours.seconds / max(rates), at_least=8)


def memory(folder: Path, size: int = 1_000_000) -> Iterator[Figure]:
    """Memory and time of no-op cases, against a tenth as many."""
    return growth({cases: echoed(cases) for cases in (part(size, 10), size)})


def ten_million(folder: Path, size: int = 10_000_000) -> Iterator[Figure]:
    """Time and memory over all processes of no-op cases, against a tenth as many."""
    small, large = echoed(part(size, 10)), echoed(size)
    yield from _usage(part(size, 10), small)
    yield from _usage(size, large)
    yield Figure("large / small, time", large.seconds / small.seconds, at_most=11)
    yield Figure("large / small, all processes", large.tree_mb / small.tree_mb, at_most=1.25)


def reading(folder: Path, size: int = 1_000_000) -> Iterator[Figure]:
    """The pass that checks and copies a dataset: in Ray's read tasks on one core and on two, and without."""
    write_cases(folder / "cases.jsonl", prompts(size))
    printed = call(sys.executable, "-m", "benchmarks.programs", "check_dataset", str(size), folder).printed
    alone, one, two = map(float, printed.split())
    yield Figure("the driver alone (s)", alone)
    yield Figure("read tasks on one core (s)", one)
    yield Figure("read tasks on two cores (s)", two)
    yield Figure("two cores / one, rate", one / two, at_least=1.5)
    yield Figure("two cores / the driver alone, rate", alone / two, at_least=1.25)


def resume(folder: Path, size: int = 1_000_000) -> Iterator[Figure]:
    """The resume of a no-op run that SIGTERM stopped with 1% left, against a whole run."""
    startup, whole = echoed(1).seconds, echoed(size).seconds
    yield Figure("start-up: a run of one case (s)", startup)
    yield Figure("whole run (s)", whole)
    flags, out = task_flags(folder, "benchmarks.tasks:echo_until_held", size), folder / "run"
    sign = folder / "held" / "sign"
    sign.parent.mkdir()
    # The resume gets the same variables, since a task runs again when one that it read has changed.
    hold = {"HOLD_FROM": str(size - part(size, 100)), "HOLD_FOLDER": str(sign.parent)}
    with start(EVALRAY, "run", *flags, "--out", out, **hold) as first:
        while not sign.exists() and first.poll() is None:
            time.sleep(0.2)
        time.sleep(5)  # for the earlier cases to be scored
        first.terminate()
        _, messages = first.communicate()
    if first.returncode != 130:
        sys.exit(f"The run to interrupt exited with {first.returncode}:\n{messages}")
    [entry] = json.loads(call(EVALRAY, "report", out, "--format", "json").printed)["summary"]
    yield Figure("cases left to run", size - entry["completed"])
    yield Figure("cases left to score", size - entry["scored"])
    shutil.rmtree(sign.parent)
    resumed = run(out, size, *flags, **hold)
    yield Figure("resume (s)", resumed.seconds)
    yield Figure("resume, driver's peak (MB)", resumed.driver_mb)
    yield Figure("resume / whole run, beyond start-up", _share(resumed.seconds, whole, startup), at_most=0.25)


def doors(folder: Path, size: int = 100_000) -> Iterator[Figure]:
    """No-op cases from a list through Experiment and evaluation.run, against the command line."""
    startup, command = echoed(1).seconds, echoed(size).seconds
    yield Figure("command line (s)", command)
    for door, program in {"Experiment": "experiment", "evaluation.run": "evaluation_run"}.items():
        seconds = call(sys.executable, "-m", "benchmarks.programs", program, str(size), folder / door).seconds
        check(folder / door, size)
        yield Figure(f"{door} (s)", seconds)
        yield Figure(f"{door} / command line, rate", command / seconds, at_least=0.5)
        # The ratio that a larger run tends to.
        yield Figure("the same, beyond start-up", _share(command, seconds, startup), at_least=0.5)


def _share(seconds: float, whole: float, startup: float) -> float:
    if whole <= startup:
        sys.exit("The work was too short to tell from start-up. Raise --size.")
    return (seconds - startup) / (whole - startup)


def _usage(size: int, usage: Usage) -> Iterator[Figure]:
    yield Figure(f"{size:,} cases (s)", usage.seconds)
    yield Figure(f"{size:,} cases, driver's peak (MB)", usage.driver_mb)
    yield Figure(f"{size:,} cases, all processes (MB)", usage.tree_mb)


def growth(runs: dict[int, Usage]) -> Iterator[Figure]:
    for size, usage in runs.items():
        yield from _usage(size, usage)
    small, large = runs[min(runs)], runs[max(runs)]
    yield Figure("large / small, driver's peak", large.driver_mb / small.driver_mb, at_most=1.25)
    yield Figure("large / small, time", large.seconds / small.seconds, at_most=10)

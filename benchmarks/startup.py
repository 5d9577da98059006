"""What starting costs, and the work from which Ray's actors earn it back."""

import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq

from benchmarks.commands import EVALRAY, Usage, call
from benchmarks.figures import Figure
from benchmarks.runs import PEERS, echoed, peer, run, task_flags

_ROUNDS = 5


def one_inline(folder: Path, size: int = 1) -> Iterator[Figure]:
    """One no-op case with --inline against the peers, and --help. Medians of five."""
    flags = task_flags(folder, "benchmarks.tasks:echo", size)
    seconds = _medians(
        lambda turn: {
            "evalray --help": call(EVALRAY, "--help"),
            "evalray --inline": run(folder / str(turn), size, *flags, "--inline"),
            **{title: peer(name, size, 1) for name, title in PEERS.items()},
        }
    )
    yield Figure("evalray --help (s)", seconds.pop("evalray --help"), at_most=0.3)
    yield from (Figure(f"{title} (s)", value) for title, value in seconds.items())
    ours = seconds.pop("evalray --inline")
    yield Figure("evalray / the fastest peer", ours / min(seconds.values()), at_most=1)


def one_ray(folder: Path, size: int = 1) -> Iterator[Figure]:
    """One no-op case on embedded Ray, against a bare Ray Data actor pipeline. Medians of five."""
    flags = task_flags(folder, "benchmarks.tasks:echo", size)
    seconds = _medians(
        lambda turn: {
            "bare pipeline": call(sys.executable, "-m", "benchmarks.programs", "bare_ray", str(size), folder),
            "evalray": run(folder / str(turn), size, *flags),
        }
    )
    yield from (Figure(f"{title} (s)", value) for title, value in seconds.items())
    yield Figure("evalray / bare pipeline", seconds["evalray"] / seconds["bare pipeline"], at_most=1.25)


def actors(folder: Path, size: int = 3_000) -> Iterator[Figure]:
    """A CPU-bound task on one actor and on two, and the size from which two beat --inline."""
    task = "benchmarks.tasks:echo_after_computing"
    flags, spans, whole = task_flags(folder, task, size), {}, {}
    for count in ("1", "2"):
        whole[count] = run(folder / count, size, *flags, "--actors", count).seconds
        spans[count] = _span(folder / count)
        yield Figure(f"--actors {count}, first case to last (s)", spans[count])
    yield Figure("two actors / one, rate", spans["1"] / spans["2"], at_least=1.7)
    bare = call(sys.executable, "-m", "benchmarks.programs", "bare_processes", str(size), folder)
    one, two = map(float, bare.printed.split())
    yield Figure("two bare processes / one, rate", one / two)
    inline = run(folder / "inline", size, *flags, "--inline").seconds
    yield from _break_even(size, whole["2"], inline)


def payoff(folder: Path, size: int = 100_000) -> Iterator[Figure]:
    """The number of no-op cases from which Ray beats --inline."""
    return _break_even(size, echoed(size).seconds, echoed(size, "--inline").seconds)


def _break_even(size: int, on_ray: float, inline: float) -> Iterator[Figure]:
    """Where the two engines' times cross, each taken as a straight line from a run of one case."""
    yield Figure(f"{size:,} cases on Ray (s)", on_ray)
    yield Figure(f"{size:,} cases with --inline (s)", inline)
    handicap = echoed(1).seconds - echoed(1, "--inline").seconds
    yield Figure("Ray's further start-up (s)", handicap)
    gained = handicap - (on_ray - inline)
    yield Figure(
        "cases from which Ray is faster", round(size * handicap / gained) if gained > 0 else math.inf
    )


def _medians(round_of: Callable[[int], dict[str, Usage]]) -> dict[str, float]:
    """The commands take turns, so that a change in the machine's load touches them alike."""
    rounds = [round_of(turn) for turn in range(_ROUNDS)]
    return {title: median(each[title].seconds for each in rounds) for title in rounds[0]}


def _span(out: Path) -> float:
    rows = pq.read_table(out / "outcomes", columns=["started_at", "duration"]).to_pylist()
    starts = [row["started_at"].timestamp() for row in rows]
    return max(start + row["duration"] for start, row in zip(starts, rows, strict=True)) - min(starts)

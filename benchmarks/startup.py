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
            "evalray --help": call(EVALRAY, "--help").seconds,
            "evalray --inline": run(folder / str(turn), size, *flags, "--inline").seconds,
            **{title: peer(name, size, 1).seconds for name, title in PEERS.items()},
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
            "bare pipeline": _program("bare_ray", size, folder).seconds,
            "evalray": run(folder / str(turn), size, *flags).seconds,
        }
    )
    yield from (Figure(f"{title} (s)", value) for title, value in seconds.items())
    yield Figure("evalray / bare pipeline", seconds["evalray"] / seconds["bare pipeline"], at_most=1.25)


def actors(folder: Path, size: int = 3_000) -> Iterator[Figure]:
    """A CPU-bound task on one actor and on two, and the size from which Ray is faster. Medians of five."""
    flags = task_flags(folder, "benchmarks.tasks:echo_after_computing", size)

    def round_of(turn: int) -> dict[str, float]:
        here = folder / str(turn)
        run(here / "1", size, *flags, "--actors", "1")
        bare = _program("bare_processes", size, folder)
        return {
            "ray": run(here / "2", size, *flags, "--actors", "2").seconds,
            "inline": run(here / "inline", size, *flags, "--inline").seconds,
            **{count: _span(here / count) for count in "12"},
            **dict(zip(("bare 1", "bare 2"), map(float, bare.printed.split()), strict=True)),
        }

    seconds = _medians(round_of)
    yield from (Figure(f"--actors {count}, first case to last (s)", seconds[count]) for count in "12")
    yield Figure("two actors / one, rate", seconds["1"] / seconds["2"], at_least=1.7)
    yield Figure("two bare processes / one, rate", seconds["bare 1"] / seconds["bare 2"])
    yield from _break_even(size, seconds["ray"], seconds["inline"])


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


def _medians(round_of: Callable[[int], dict[str, float]]) -> dict[str, float]:
    """The commands take turns, so that a change in the machine's load touches them alike."""
    rounds = [round_of(turn) for turn in range(_ROUNDS)]
    return {title: median(each[title] for each in rounds) for title in rounds[0]}


def _program(name: str, size: int, folder: Path) -> Usage:
    return call(sys.executable, "-m", "benchmarks.programs", name, str(size), folder)


def _span(out: Path) -> float:
    rows = pq.read_table(out / "outcomes", columns=["started_at", "duration"]).to_pylist()
    starts = [row["started_at"].timestamp() for row in rows]
    return max(start + row["duration"] for start, row in zip(starts, rows, strict=True)) - min(starts)

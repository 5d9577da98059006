"""Calls to the referee, which measures the span from the first call to the last."""

import json
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.commands import call, peers_python
from benchmarks.figures import Figure
from benchmarks.peer import prompts
from benchmarks.referee import raise_file_limit
from benchmarks.referee_process import Referee
from benchmarks.runs import PEERS, part, peer, run, task_flags, write_cases

_CAP = 1000
_HEAVY_TAIL = {"latency": 1, "sigma": 1}
_INSPECT_TASK = "benchmarks/inspect_task.py@echo"
_INSPECT_AT_ITS_BEST = (
    f"--max-connections={_CAP} --max-samples={_CAP} --display=none --no-score-display --ctl-server=false "
    "--no-log-realtime --no-log-model-api"
).split()


def endpoint(folder: Path, size: int = 20_000) -> Iterator[Figure]:
    """Calls at a cap of 1,000 to an endpoint with heavy-tailed latency, against a bare aiohttp loop."""
    floor = _peer_span("floor", size)
    yield Figure("floor, span (s)", floor)
    ours = _one_cell(size)
    yield from _described("evalray", ours)
    yield Figure("evalray / floor", ours["span_seconds"] / floor, at_most=1.03)


def endpoint_peers(folder: Path, size: int = 20_000) -> Iterator[Figure]:
    """The same calls by the peers, each against the floor at its own size."""
    for name, calls in {"pydantic": size, "strands": size, "inspect": part(size, 10)}.items():
        span = _peer_span(name, calls)
        yield Figure(f"{PEERS[name]} at {calls:,}, span (s)", span)
        yield Figure(f"{PEERS[name]} / floor", span / _peer_span("floor", calls))


def inspect(folder: Path, size: int = 2_000) -> Iterator[Figure]:
    """The same calls as a task of Inspect AI's, through evalray and through `inspect eval` at its best."""
    yield Figure("floor, span (s)", _peer_span("floor", size))
    cases = write_cases(folder / "cases.jsonl", prompts(size))
    spans = []
    for title, flag in {
        "log written once": f"--log-buffer={size}",
        "no samples kept": "--no-log-samples",
    }.items():
        theirs = _inspect_eval(folder / str(len(spans)), cases, size, flag)
        yield Figure(f"inspect eval, {title}, span (s)", theirs["span_seconds"])
        yield Figure(f"inspect eval, {title}, whole command (s)", theirs["whole_seconds"])
        spans.append(theirs["span_seconds"])
    task = f"inspect/{_INSPECT_TASK}(cases={str(cases)!r})"
    ours = _refereed(folder, size, _CAP, ["--task", task, "--model", "openai/x"], _HEAVY_TAIL)
    yield from _described("evalray", ours)
    yield Figure("evalray / the faster inspect eval", ours["span_seconds"] / min(spans), at_most=0.8)


def _inspect_eval(logs: Path, cases: Path, size: int, flag: str) -> dict[str, float]:
    program = Path(peers_python()).with_name("inspect")
    task = [_INSPECT_TASK, "-T", f"cases={cases}", "--model=openai-api/referee/x", f"--log-dir={logs}"]
    raise_file_limit()
    with Referee(**_HEAVY_TAIL) as referee:
        variables = {"REFEREE_BASE_URL": referee.url, "REFEREE_API_KEY": "unused"}
        # Inspect spends more CPU on a pool of a thousand idle connections than on opening new ones.
        variables["INSPECT_HTTP_POOL_KEEPALIVE_CONNECTIONS"] = "0"
        usage = call(program, "eval", *task, *_INSPECT_AT_ITS_BEST, flag, **variables)
        stats = referee.stats()
    header = json.loads(call(program, "log", "dump", "--header-only", *logs.glob("*.eval")).printed)
    [score] = header["results"]["scores"]
    right = score["scored_samples"] * score["metrics"]["accuracy"]["value"]
    if (right, stats["answered"]) != (size, size):
        sys.exit(f"inspect eval got {right} of {size} answers right, in {stats['answered']} calls.")
    return stats | {"whole_seconds": usage.seconds}


def cells(folder: Path, size: int = 20_000) -> Iterator[Figure]:
    """The same calls as a job of tasks with 100 cases each, against one task."""
    one = _one_cell(size)["span_seconds"]
    yield Figure("one cell, span (s)", one)
    texts, tasks, job = list(prompts(size)), {}, folder / "job.yaml"
    for first in range(0, size, 100):
        dataset = write_cases(folder / f"{first}.jsonl", texts[first : first + 100])
        tasks[f"from_{first}"] = {"dataset": str(dataset), "evaluators": ["exact"]}
    job.write_text(json.dumps({"models": ["openai/x"], "tasks": {"inline": tasks}}), encoding="utf-8")
    many = _refereed(folder, size, _CAP, [job], _HEAVY_TAIL)
    yield from _described(f"{len(tasks)} cells", many)
    yield Figure(f"{len(tasks)} cells / one", many["span_seconds"] / one, at_most=1.2)


def throttled(folder: Path, size: int = 2_000) -> Iterator[Figure]:
    """Calls at a cap of 200 to an endpoint that answers 429 above 20 in flight."""
    stats = _refereed(folder, size, 200, _generate(folder, size), {"latency": 0.5, "capacity": 20})
    yield Figure("requests turned away", stats["throttled"])
    yield Figure("mean calls in flight, of 20", stats["mean_in_flight"], at_least=14)


@cache
def _peer_span(name: str, size: int) -> float:
    with Referee(**_HEAVY_TAIL) as referee:
        peer(name, size, _CAP, referee.url)
        stats = referee.stats()
    if stats["answered"] != size:
        sys.exit(f"{name} made {stats['answered']} calls, not {size}.")
    return stats["span_seconds"]


@cache
def _one_cell(size: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        return _refereed(Path(scratch), size, _CAP, _generate(Path(scratch), size), _HEAVY_TAIL)


def _generate(folder: Path, size: int) -> list[str | Path]:
    return [*task_flags(folder, "generate", size), "--model", "openai/x"]


def _refereed(
    folder: Path, size: int, cap: int, flags: list[str | Path], settings: dict[str, float]
) -> dict[str, float]:
    with Referee(**settings) as referee:
        variables = {"OPENAI_BASE_URL": referee.url, "OPENAI_API_KEY": "unused"}
        usage = run(folder / "run", size, *flags, "--concurrency", str(cap), **variables)
        return referee.stats() | {"whole_seconds": usage.seconds}


def _described(title: str, stats: dict[str, float]) -> Iterator[Figure]:
    yield Figure(f"{title}, span (s)", stats["span_seconds"])
    yield Figure(f"{title}, whole command (s)", stats["whole_seconds"])
    yield Figure("peak calls in flight", stats["peak_in_flight"], at_most=_CAP)
    yield Figure("calls repeated", stats["repeated"], at_most=0)

"""The workloads. Each runs the installed command beside a baseline, so that its ratio is of one sitting."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import local_models
from benchmarks.cost import measure
from benchmarks.figures import EVALRAY, Figure, call
from benchmarks.peer import prompts
from benchmarks.referee_process import Referee


def endpoint(folder: Path, size: int = 20_000) -> list[Figure]:
    """Calls at a cap of 1,000 to an endpoint with heavy-tailed latency, against a bare aiohttp loop."""
    cap = "1000"
    with Referee(latency=1, sigma=1) as referee:
        call(sys.executable, "-m", "benchmarks.peer", referee.url, str(size), cap)
        floor = referee.stats()
        referee.reset()
        flags = ["--task", "generate", "--model", "openai/x", "--concurrency", cap]
        seconds = _run(folder, size, flags, OPENAI_BASE_URL=referee.url, OPENAI_API_KEY="unused")
        ours = referee.stats()
    return [
        Figure("floor, first to last call (s)", floor["span_seconds"]),
        Figure("evalray, first to last call (s)", ours["span_seconds"]),
        Figure("evalray, whole command (s)", seconds),
        Figure("peak calls in flight", ours["peak_in_flight"], at_most=int(cap)),
        Figure("calls repeated", ours["repeated"], at_most=0),
        Figure("evalray / floor", ours["span_seconds"] / floor["span_seconds"], at_most=1.10),
    ]


def throttled(folder: Path, size: int = 2_000) -> list[Figure]:
    """Calls at a cap of 200 to an endpoint that answers 429 above 20 in flight."""
    with Referee(latency=0.5, capacity=20) as referee:
        flags = ["--task", "generate", "--model", "openai/x", "--concurrency", "200"]
        _run(folder, size, flags, OPENAI_BASE_URL=referee.url, OPENAI_API_KEY="unused")
        stats = referee.stats()
    return [
        Figure("requests turned away", stats["throttled"]),
        Figure("mean calls in flight, of 20", stats["mean_in_flight"], at_least=14),
    ]


def noop(folder: Path, size: int = 200_000) -> list[Figure]:
    """Cases whose task returns its input, against a run of one case, which is all start-up."""
    flags = ["--task", "benchmarks.tasks:echo"]
    one = _run(folder / "one", 1, flags)
    whole = _run(folder / "all", size, flags)
    return [
        Figure("one case, whole command (s)", one),
        Figure(f"{size:,} cases, whole command (s)", whole),
        Figure("cases a second, start-up included", round(size / whole)),
        Figure("all cases / one case", whole / one),
    ]


def analysis(folder: Path, size: int = 500_000) -> list[Figure]:
    """Reports on two models' answers to each case, by default a million scores, and compares the two."""
    dataset, out, printed = folder / "cases.jsonl", folder / "run", folder / "printed"
    with dataset.open("w", encoding="utf-8") as lines:
        cases = ({"input": text, "target": text, "topic": n % 100} for n, text in enumerate(prompts(size)))
        lines.writelines(json.dumps(case) + "\n" for case in cases)
    flags = ["--task", "benchmarks.tasks:echo_mostly", "--model", "openai/a", "--model", "openai/b"]
    flags += ["--evaluator", "exact"]
    call(EVALRAY, "run", *flags, "--dataset", dataset, "--out", out, OPENAI_API_KEY="unused")
    # A command's time counts only if what it printed covers every case.
    commands = {
        "report": f"{size:,} of {size:,} scored",
        "report --by topic": f"{size:,} of {size:,} scored",
        "report --format html": f"{size:,}",
        "compare --format json": f'"pairs": {size},',
    }
    figures = []
    for command, proof in commands.items():
        seconds, megabytes = _measure(printed, *command.split(), out)
        if proof not in printed.read_text(encoding="utf-8"):
            sys.exit(f"evalray {command} did not print {proof!r}.")
        figures.append(Figure(f"{command} (s)", seconds, at_most=10))
        figures.append(Figure(f"{command} (peak MB)", megabytes, at_most=1000))
    return figures


def cost(folder: Path, size: int = 100_000) -> list[Figure]:
    """CPU time and bytes for each further call, from the difference to a run a tenth of the size."""
    small, large = measure(folder / "small", size // 10 or 1), measure(folder / "large", size)
    calls = size - size // 10
    return [
        Figure("driver CPU a call (ms)", 1000 * (large.driver_seconds - small.driver_seconds) / calls),
        Figure("other CPU a call (ms)", 1000 * (large.other_seconds - small.other_seconds) / calls),
        Figure("stored bytes a call", (large.stored_bytes - small.stored_bytes) // calls),
        Figure("driver's peak, small run (MB)", small.driver_peak_bytes // 10**6),
        Figure("driver's peak, large run (MB)", large.driver_peak_bytes // 10**6),
    ]


WORKLOADS: dict[str, Callable[..., list[Figure]]] = {
    "endpoint": endpoint,
    "throttled": throttled,
    "noop": noop,
    "analysis": analysis,
    "cost": cost,
    "choices": local_models.choices,
    "generation": local_models.generation,
}


def _run(folder: Path, size: int, flags: list[str], **variables: str) -> float:
    """The seconds that `evalray run` takes. They count only if every case was scored, and right."""
    folder.mkdir(exist_ok=True)
    dataset, out = folder / "cases.jsonl", folder / "run"
    with dataset.open("w", encoding="utf-8") as lines:
        lines.writelines(json.dumps({"input": text, "target": text}) + "\n" for text in prompts(size))
    started = time.perf_counter()
    call(EVALRAY, "run", *flags, "--dataset", dataset, "--evaluator", "exact", "--out", out, **variables)
    seconds = time.perf_counter() - started
    [entry] = json.loads(call(EVALRAY, "report", out, "--format", "json"))["summary"]
    if (entry["scored"], entry["mean"]) != (size, 1):
        sys.exit(f"Expected {size} right answers, but the run reports {entry}.")
    return seconds


def _measure(printed: Path, *arguments: str | Path) -> tuple[float, int]:
    """The seconds that an evalray command takes, and its peak resident memory in MB."""
    started = time.perf_counter()
    with printed.open("w") as file, subprocess.Popen([EVALRAY, *arguments], stdout=file) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"evalray {' '.join(map(str, arguments))} exited with {os.waitstatus_to_exitcode(status)}.")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 // 10**6

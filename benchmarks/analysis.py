"""Reading a large run."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import EVALRAY, call
from benchmarks.figures import Figure
from benchmarks.peer import prompts


def analysis(folder: Path, size: int = 500_000) -> Iterator[Figure]:
    """Reports on two models' answers to each case, by default a million scores, and compares the two."""
    out = answered(folder, size, "a", "b")
    # A command's time counts only if what it printed covers every case.
    commands = {
        "report": f"{size:,} of {size:,} scored",
        "report --by topic": f"{size:,} of {size:,} scored",
        "report --format html": f"{size:,}",
        "compare --format json": f'"pairs": {size},',
    }
    for command, proof in commands.items():
        usage = call(EVALRAY, *command.split(), out)
        if proof not in usage.printed:
            sys.exit(f"evalray {command} did not print {proof!r}.")
        yield Figure(f"{command} (s)", usage.seconds, at_most=10)
        yield Figure(f"{command} (peak MB)", usage.driver_mb, at_most=1000)


def answered(folder: Path, size: int, *models: str) -> Path:
    """A run over cases of 100 topics, in which each model fails a quarter."""
    dataset, out = folder / "cases.jsonl", folder / "run"
    with dataset.open("w", encoding="utf-8") as lines:
        cases = ({"input": text, "target": text, "topic": n % 100} for n, text in enumerate(prompts(size)))
        lines.writelines(json.dumps(case) + "\n" for case in cases)
    flags = ["--task", "benchmarks.tasks:echo_mostly", "--evaluator", "exact"]
    flags += [f"--model=openai/{name}" for name in models]
    call(EVALRAY, "run", *flags, "--dataset", dataset, "--out", out, OPENAI_API_KEY="unused")
    return out

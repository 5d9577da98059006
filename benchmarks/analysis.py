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
    dataset, out = folder / "cases.jsonl", folder / "run"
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
    for command, proof in commands.items():
        usage = call(EVALRAY, *command.split(), out)
        if proof not in usage.printed:
            sys.exit(f"evalray {command} did not print {proof!r}.")
        yield Figure(f"{command} (s)", usage.seconds, at_most=10)
        yield Figure(f"{command} (peak MB)", usage.driver_mb, at_most=1000)

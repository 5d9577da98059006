"""Runs of evalray and of its peers on the same prompts. A time counts only if every answer was right."""

import json
import sys
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.commands import EVALRAY, Usage, call, peers_python
from benchmarks.peer import prompts

PEERS = {"pydantic": "pydantic-evals", "strands": "Strands Evals", "inspect": "Inspect AI"}


def write_cases(path: Path, texts: Iterable[str]) -> Path:
    with path.open("w", encoding="utf-8") as lines:
        lines.writelines(json.dumps({"input": text, "target": text}) + "\n" for text in texts)
    return path


def task_flags(folder: Path, task: str, size: int, evaluator: str = "exact") -> list[str | Path]:
    """Writes a dataset, and gives the flags that run the task over it."""
    dataset = write_cases(folder / "cases.jsonl", prompts(size))
    return ["--task", task, "--dataset", dataset, "--evaluator", evaluator]


def run(out: Path, size: int, *flags: str | Path, **variables: str) -> Usage:
    usage = call(EVALRAY, "run", *flags, "--out", out, **variables)
    check(out, size)
    return usage


def check(out: Path, size: int) -> None:
    summary = pq.read_table(out / "summary.parquet").to_pylist()
    right = sum(cell["scored"] for cell in summary if cell["mean"] == 1)
    if right != size:
        sys.exit(f"Expected {size} right answers, but the run reports {summary}.")


@cache
def echoed(size: int, *flags: str) -> Usage:
    """A run of no-op cases. The workloads of one sitting share it."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        return run(folder / "run", size, *task_flags(folder, "benchmarks.tasks:echo", size), *flags)


def peer(name: str, size: int, cap: int, url: str = "") -> Usage:
    python = sys.executable if name == "floor" else peers_python()
    # Strands Evals imports boto3, which must not look for a cloud's credentials.
    return call(
        python, "-m", "benchmarks.peer", name, str(size), str(cap), url, AWS_EC2_METADATA_DISABLED="true"
    )


def part(size: int, divisor: int) -> int:
    return max(1, size // divisor)

"""Unchanged tasks of lm-evaluation-harness on SmolLM2-135M in float32, through evalray and through lm-eval.

A size is the number of documents of each subtask. Both sides get all the cores, one after the other, and
find their caches filled: that of datasets, and evalray's index of the catalogue, which lm-eval does not keep.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.commands import CHECKOUT, EVALRAY, peers_python
from benchmarks.figures import Figure
from benchmarks.matchup import MODEL
from evalray import Run


def bbh(folder: Path, size: int = 1) -> list[Figure]:
    """leaderboard_bbh, 24 three-shot subtasks by likelihood: the whole command against lm-eval's."""
    task = _Stock(folder, "leaderboard_bbh")
    theirs = task.lm_eval(size, [1, 4], sample=("leaderboard_bbh_hyperbaton", 4))
    return _whole_commands(task, size, theirs, at_least=3)


def few_shot(folder: Path, size: int = 24) -> Iterator[Figure]:
    """gsm8k, with new examples for each document, and gsm8k_cot, with fixed ones: whole commands."""
    for name in ("gsm8k", "gsm8k_cot"):
        task = _Stock(folder / name, name)
        # A search would repeat the workload for each batch size. On a CPU, lm-eval gains nothing from a
        # batch here: it decodes until the longest reply ends, and copies its whole cache at each step.
        for figure in _whole_commands(task, size, task.lm_eval(size, [1]), at_least=2):
            yield replace(figure, label=f"{name}: {figure.label}")


def xcopa(folder: Path, size: int = 8) -> list[Figure]:
    """xcopa, 11 zero-shot subtasks by likelihood: the rate without start-up against lm-eval's."""
    task = _Stock(folder, "xcopa")
    theirs = task.lm_eval(size, [2, 8, 32], sample=("xcopa_it", 16))
    # A run of one document for each subtask tells how long it takes to load the weights and to shut down.
    least, ours = task.evalray(1), task.evalray(size)
    if ours.working_seconds <= least.working_seconds:
        sys.exit("The work was too short to tell from loading the weights. Raise --size.")
    rate = (len(ours.responses) - len(least.responses)) / (ours.working_seconds - least.working_seconds)
    their_rate = len(ours.responses) / theirs["model_seconds"]
    return [
        *_times(ours, theirs),
        Figure("lm-eval, documents a second", their_rate),
        Figure("evalray, documents a second", rate),
        Figure("evalray / lm-eval, start-up left out", rate / their_rate, at_least=1),
        *_agreement(ours, theirs),
    ]


@dataclass(frozen=True)
class _Ours:
    seconds: float
    working_seconds: float
    """From the first case's start until the command ends."""
    figures: dict[tuple[str, str], float]
    responses: dict[tuple[str, str], Any]


class _Stock:
    def __init__(self, folder: Path, name: str) -> None:
        hub = Path(os.environ.get("EVALRAY_TEST_DATA", ""), "hub").absolute()
        if not hub.is_dir():
            sys.exit("EVALRAY_TEST_DATA must name a folder whose hub/ has the datasets, as OWNER/NAME.")
        folder.mkdir(exist_ok=True)
        # A local folder that is named as a repository takes its place.
        for owner in hub.glob("*/"):
            (folder / owner.name).symlink_to(owner)
        self._folder, self._name = folder, name

    def lm_eval(self, limit: int, sizes: Sequence[int], sample: tuple[str, int] | None = None) -> Any:
        """At the batch size that is fastest on `sample`: a subtask, and a number of its documents."""
        order = {"model": MODEL, "task": self._name, "limit": limit, "batch_sizes": sizes, "sample": sample}
        (self._folder / "order.json").write_text(json.dumps(order))
        seconds = self._time(peers_python(), "-m", "benchmarks.stock_peer", "order.json", "result.json")
        found = json.loads((self._folder / "result.json").read_text())
        return found | {"seconds": seconds - found["search_seconds"]}

    def evalray(self, limit: int) -> _Ours:
        out = self._folder / f"run-{time.time_ns()}"
        seconds = self._time(*self._command(limit), "--out", out, "--fail-on-error", "0")
        ended, run = time.time(), Run.open(out)
        entries = [*run.summary().to_pylist(), *run.task_groups().to_pylist()]
        return _Ours(
            seconds,
            ended - min(run.outcomes()["started_at"].to_pylist()).timestamp(),
            {(each["task"], each["evaluator"]): each["mean"] for each in entries},
            {(each.task, each.case_id): each.output_metadata["responses"] for each in run.results()},
        )

    def fill_caches(self) -> None:
        self._time(*self._command(1), "--dry-run")

    def _command(self, limit: int) -> list[Any]:
        return [EVALRAY, "run", "--task", f"lm-eval/{self._name}", "--model", f"hf/{MODEL}", "--limit", limit]

    def _time(self, *command: Any) -> float:
        variables = {"HF_DATASETS_CACHE": str(self._folder / "cache"), "HF_HUB_OFFLINE": "1"}
        variables |= {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(CHECKOUT)}
        words, started = list(map(str, command)), time.perf_counter()
        done = subprocess.run(
            words, cwd=self._folder, env=os.environ | variables, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr}")
        return time.perf_counter() - started


def _whole_commands(task: _Stock, size: int, theirs: Any, at_least: float) -> list[Figure]:
    task.fill_caches()
    ours = task.evalray(size)
    ratio = Figure(
        "evalray / lm-eval, rate of the whole command", theirs["seconds"] / ours.seconds, at_least=at_least
    )
    return [*_times(ours, theirs), ratio, *_agreement(ours, theirs)]


def _times(ours: _Ours, theirs: Any) -> list[Figure]:
    return [
        Figure("documents", len(ours.responses)),
        Figure("lm-eval's batch size", theirs["batch_size"]),
        Figure("lm-eval, whole command (s)", theirs["seconds"]),
        Figure("evalray, whole command (s)", ours.seconds),
    ]


def _agreement(ours: _Ours, theirs: Any) -> list[Figure]:
    pairs = [
        (own[0], their[0])
        for task, documents in theirs["responses"].items()
        for number, responses in documents.items()
        for own, their in zip(ours.responses[f"lm-eval/{task}", number], responses, strict=True)
    ]
    if isinstance(pairs[0][0], str):
        answers = Figure("completions that differ", sum(own != their for own, their in pairs), at_most=0)
    else:
        gap = max(abs(own[0] - their[0]) for own, their in pairs)
        answers = Figure("largest log-likelihood gap, in thousandths", 1000 * gap, at_most=1)
    gaps = [abs(ours.figures[f"lm-eval/{task}", name] - value) for task, name, value in theirs["figures"]]
    return [
        answers,
        Figure(f"figures that differ, of {len(gaps)}", sum(gap > 1e-9 for gap in gaps), at_most=0),
    ]

"""Runs that stop once the best model is known. The referee counts their calls."""

import json
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.commands import EVALRAY, call
from benchmarks.figures import Figure
from benchmarks.referee_process import Referee

_SEEDS = range(5)
_CHECKPOINTS = 16


def until_gsm8k(folder: Path, size: int = 1_319) -> Iterator[Figure]:
    """`--until best` on GSM8K's two recorded models, at a cap of 16 and 0.2 s a call, with five seeds."""
    data = Path(os.environ.get("EVALRAY_TEST_DATA", "")).resolve() / "gsm8k"
    if not data.is_dir():
        sys.exit("EVALRAY_TEST_DATA does not name a folder with gsm8k/. See docs/reference/development.md.")
    dataset = folder / "cases.jsonl"
    questions = (data / "test.jsonl").read_bytes().splitlines(keepends=True)[:size]
    dataset.write_bytes(b"".join(questions))
    flags: list[str | Path] = ["--dataset", dataset, "--input=question", "--target=answer"]
    flags += ["--evaluator=numeric", "--model=openai/6b_finetuning", "--model=openai/175b_verification"]
    calls = []
    with Referee(latency=0.2, replay=data / "solutions.jsonl") as referee:
        for seed in _SEEDS:
            out = folder / f"seed{seed}"
            stats = _run(referee, out, *flags, "--concurrency=16", "--until=best", f"--seed={seed}")
            _check_best(out, "openai/175b_verification")
            calls.append(stats["answered"])
            yield Figure(f"seed {seed}, calls", stats["answered"])
            yield Figure(f"seed {seed}, mean calls in flight, of 16", stats["mean_in_flight"])
    yield Figure("median calls / the whole run's", median(calls) / (2 * len(questions)), at_most=0.1)


def until_sweep(folder: Path, size: int = 10_000) -> Iterator[Figure]:
    """`--until best` on 16 simulated checkpoints from 33% to 67%, at a cap of 200 and 0.2 s a call."""
    names = [f"step{number}" for number in range(_CHECKPOINTS)]
    dataset, replay = _simulate(folder, names, size)
    flags: list[str | Path] = ["--dataset", dataset, "--evaluator=exact", "--concurrency=200"]
    flags += [f"--model=openai/{name}" for name in names]
    with Referee(latency=0.2, replay=replay) as referee:
        early = _run(referee, folder / "early", *flags, "--until=best")
        _check_best(folder / "early", f"openai/{names[-1]}")
        yield from _described("--until best", early)
        yield Figure("calls / the whole run's", early["answered"] / (len(names) * size), at_most=0.15)
        whole = _run(referee, folder / "whole", *flags)
    yield from _described("whole run", whole)
    yield Figure("time / the whole run's", early["whole_seconds"] / whole["whole_seconds"])


def _simulate(folder: Path, names: list[str], size: int) -> tuple[Path, Path]:
    """The cases and their recorded answers. Checkpoints err independently, so pairing them gains nothing."""
    rng = random.Random(0)
    shares = [0.33 + 0.34 * number / (len(names) - 1) for number in range(len(names))]
    solved = [set(rng.sample(range(size), round(share * size))) for share in shares]
    dataset, replay = folder / "cases.jsonl", folder / "answers.jsonl"
    with dataset.open("w", encoding="utf-8") as cases, replay.open("w", encoding="utf-8") as answers:
        for item in range(size):
            given = {
                name: {"solution": "right" if item in own else "wrong"}
                for name, own in zip(names, solved, strict=True)
            }
            cases.write(json.dumps({"input": f"item {item}", "target": "right"}) + "\n")
            answers.write(json.dumps({"question": f"item {item}", **given}) + "\n")
    return dataset, replay


def _run(referee: Referee, out: Path, *flags: str | Path) -> dict[str, float]:
    referee.reset()
    variables = {"OPENAI_BASE_URL": referee.url, "OPENAI_API_KEY": "unused"}
    usage = call(EVALRAY, "run", "--task=generate", *flags, "--out", out, **variables)
    return referee.stats() | {"whole_seconds": usage.seconds}


def _check_best(out: Path, expected: str) -> None:
    stopping = json.loads(call(EVALRAY, "report", out, "--format=json").printed)["stopping"]
    if stopping["best"] != expected:
        sys.exit(f"Expected {expected} to be the best, but the run reports {stopping}.")


def _described(title: str, stats: dict[str, float]) -> Iterator[Figure]:
    yield Figure(f"{title}, calls", stats["answered"])
    yield Figure(f"{title}, mean calls in flight, of 200", stats["mean_in_flight"])
    yield Figure(f"{title}, span (s)", stats["span_seconds"])
    yield Figure(f"{title}, whole command (s)", stats["whole_seconds"])

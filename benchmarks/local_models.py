"""SmolLM2-135M in float32 on embedded Ray, against lm-evaluation-harness at its best batch size.

Both get the same items and all the cores, one after the other. A rate leaves out start-up, which is
imports, Ray and loading the weights, and shut-down. The whole command's time, shown beside it, has them.
"""

import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks import quiz
from benchmarks.commands import EVALRAY, call, peers_python
from benchmarks.figures import Figure
from benchmarks.matchup import Matchup
from evalray import Run


def choices(folder: Path, size: int = 64) -> list[Figure]:
    """Five-shot, four-choice items by likelihood, against lm-eval. All items have the same examples."""
    matchup = Matchup(folder, quiz.items(size), shots=5)
    theirs = matchup.lm_eval(peers_python(), batch_sizes=[1, 4, 16], sample=8)
    ours = _evalray(matchup)
    gap = max(
        abs(found["logprob"] - logprob)
        for case, answers in theirs["answers"].items()
        for found, (logprob, _) in zip(
            ours.results[case].output_metadata["likelihoods"], answers, strict=True
        )
    )
    return [*_rates(ours, theirs, at_least=1.5), Figure("largest log-likelihood gap", gap, at_most=1e-3)]


def generation(folder: Path, size: int = 64) -> list[Figure]:
    """Greedy completions of raw prompts, up to a blank line or 24 tokens, against lm-eval."""
    matchup = Matchup(folder, quiz.items(size), max_tokens=24)
    theirs = matchup.lm_eval(peers_python(), batch_sizes=sorted({min(size, each) for each in (16, 32, 64)}))
    ours = _evalray(matchup)
    same = sum(ours.results[case].output == text for case, [text] in theirs["answers"].items())
    # Rounding may flip a near tie. Beyond that, the two would not have done the same work.
    return [*_rates(ours, theirs, at_least=1), Figure("share of answers equal", same / size, at_least=0.95)]


@dataclass(frozen=True)
class _Timed:
    results: dict[str, Any]
    seconds: float
    whole_seconds: float


def _evalray(matchup: Matchup) -> _Timed:
    # A run of one token's work tells how long it takes to load the weights and to shut down.
    least = [{"id": "least", "input": "Say", "choices": ["yes", "no"], "target": "yes", "label": 0}]
    max_tokens = 1 if matchup.max_tokens else None
    loading = _run(
        replace(matchup, folder=matchup.folder / "least", items=least, shots=0, max_tokens=max_tokens)
    )
    whole = _run(matchup)
    if whole.seconds <= loading.seconds:
        sys.exit("The work was too short to tell from loading the weights. Raise --size.")
    return replace(whole, seconds=whole.seconds - loading.seconds)


def _run(matchup: Matchup) -> _Timed:
    """`seconds` are from the first case's start until the command ends."""
    job, out = matchup.job(), matchup.folder / "run"
    started = time.time()
    call(EVALRAY, "run", job, "--out", out, "--fail-on-error", "0", CUDA_VISIBLE_DEVICES="")
    ended = time.time()
    run = Run.open(out)
    # A case's stored duration leaves out its wait for a batch, so it cannot tell when the work ended.
    first = min(run.outcomes()["started_at"].to_pylist()).timestamp()
    return _Timed({result.case_id: result for result in run.results()}, ended - first, ended - started)


def _rates(ours: _Timed, theirs: dict[str, Any], at_least: float) -> list[Figure]:
    size = len(ours.results)
    return [
        Figure("lm-eval's best batch size", theirs["batch_size"]),
        Figure("lm-eval, whole command (s)", theirs["whole_seconds"]),
        Figure("evalray, whole command (s)", ours.whole_seconds),
        Figure("lm-eval, items a second", size / theirs["seconds"]),
        Figure("evalray, items a second", size / ours.seconds),
        Figure("evalray / lm-eval, start-up left out", theirs["seconds"] / ours.seconds, at_least=at_least),
    ]

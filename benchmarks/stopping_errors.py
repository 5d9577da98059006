"""How often `--until` decides otherwise than the whole run, over many orders of made-up scores."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.figures import Figure
from evalray.core.plan import Policy
from evalray.results.stopping.layout import Layout
from evalray.results.stopping.steering import steering_of
from evalray.store.record import CellRecord, EvaluatorRecord, RunRecord

_CASES = 200
_SLOW = 40
"""How many later cases a slow row lets pass."""


@dataclass(frozen=True)
class Sweep:
    scores: Mapping[str, Any]
    """For each model, passes and fails by case and epoch."""
    clusters: Any = None
    """Each case's, by its place in the file."""
    is_slow: Callable[[str, Any], Any] | None = None
    """From a model and its scores."""


@dataclass(frozen=True)
class Tally:
    wrong: float
    covered: float
    used: float


def _passing(count: int, seed: int, of: int = _CASES) -> Any:
    return (np.random.default_rng(seed).permutation(of) < count).astype(float)[:, None]


def _correlated() -> Sweep:
    """Each case is nearly always passed or nearly always failed. The models' totals are equal."""
    rng = np.random.default_rng(3)
    first = (rng.random((100, 4)) < 0.05 + 0.9 * _passing(50, 4, 100)).astype(float)
    return Sweep({"a": first, "b": rng.permutation(first)})


def _clustered() -> Sweep:
    """A cluster of 1 to 8 cases is passed or failed as one, and one model passes just the other's fails."""
    sizes = np.tile(np.arange(1, 9), 6)
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    first = (clusters < len(sizes) / 2).astype(float)[:, None]
    return Sweep({"a": first, "b": 1 - first}, clusters)


def _sorted() -> Sweep:
    """The worse model wins every case in the first part of the file."""
    first = (np.arange(_CASES) < 80).astype(float)[:, None]
    return Sweep({"a": first, "b": 1 - first})


SWEEPS = {
    "equal models": Sweep({"a": _passing(100, 1), "b": _passing(100, 2)}),
    "close models": Sweep({"a": _passing(100, 1), "b": _passing(102, 2)}),
    "correlated epochs": _correlated(),
    "clusters": _clustered(),
    "a sorted file": _sorted(),
    # The worse model's passes come first, and so do the better model's fails.
    "latency by score": Sweep(
        {"a": _passing(96, 1), "b": _passing(104, 2)}, is_slow=lambda model, scores: scores == (model == "b")
    ),
}


def stopping_errors(folder: Path, size: int = 2000) -> Iterator[Figure]:
    """Runs the steering of --until best over made-up scores, by default in 2,000 seeded orders each."""
    for name, sweep in SWEEPS.items():
        found = simulate(sweep, size)
        yield Figure(f"{name}: decisions unlike the whole run's", found.wrong, at_most=0.05)
        yield Figure(f"{name}: 95% intervals that cover", found.covered, at_least=0.95)
        yield Figure(f"{name}: share of the cases used", found.used)


def simulate(sweep: Sweep, orders: int) -> Tally:
    means = {model: scores.mean() for model, scores in sweep.scores.items()}
    leaders = [model for model, mean in means.items() if mean == max(means.values())]
    best = leaders[0] if len(leaders) == 1 else None
    cases, epochs = sweep.scores["a"].shape
    figure = EvaluatorRecord(name="score", fingerprint="", bounds=(0, 1))
    shared: Any = {"task": "task", "fingerprint": "", "dataset": "", "cases": cases, "epochs": epochs}
    record = RunRecord(cells=[CellRecord(model=model, evaluators=[figure], **shared) for model in means])
    names = range(cases) if sweep.clusters is None else sweep.clusters
    clusters = {"": {str(case): str(name) for case, name in enumerate(names)}}
    rows = pa.concat_tables(_rows(model, scores) for model, scores in sweep.scores.items())
    wrong, covered, used = 0, [], []
    for seed in range(orders):
        steering = steering_of(Policy(until="best", seed=seed))
        assert steering is not None
        courses = steering.follow(Layout(record, clusters, seed))
        for arrived in _arrivals(sweep, rows, courses["task", "a", ""].ranks):
            steering.tell(arrived)
            if steering.standing().settled:
                break
        decision = steering.stopping().decision
        assert decision is not None
        wrong += decision["best"] != best
        for each in decision["figures"]:
            covered.append(each["ci_low"] <= means[each["model"]] <= each["ci_high"])
            used.append(each["cases"] / cases)
    return Tally(wrong / orders, float(np.mean(covered)), float(np.mean(used)))


def _rows(model: str, scores: Any) -> pa.Table:
    cases, epochs = np.indices(scores.shape).reshape(2, -1)
    same = {"task": "task", "model": model, "variant": "", "evaluator": "score", "status": "scored"}
    own = {
        "case_id": cases.astype(str),
        "epoch": epochs,
        "value": scores.ravel(),
        "passed": scores.ravel() > 0,
    }
    return pa.table({name: [value] * scores.size for name, value in same.items()} | own)


def _arrivals(sweep: Sweep, rows: pa.Table, ranks: Any) -> Iterator[pa.Table]:
    if sweep.is_slow is None:
        yield rows
        return
    times = [ranks[:, None] + _SLOW * sweep.is_slow(model, scores) for model, scores in sweep.scores.items()]
    waves = np.concatenate(times).ravel() // 10
    yield from (rows.filter(pa.array(waves == wave)) for wave in np.unique(waves))

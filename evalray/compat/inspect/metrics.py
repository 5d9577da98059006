"""A scorer's figures, computed by Inspect's own reducers and metrics when the run ends."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from inspect_ai import Task
from inspect_ai._eval.task.log import resolve_eval_scorers
from inspect_ai._eval.task.results import ScorerInfo, compute_eval_scores_for_views
from inspect_ai._util.error import PrerequisiteError
from inspect_ai._util.registry import registry_info, registry_params
from inspect_ai.log import EvalMetric, EvalScore
from inspect_ai.log._log import EvalScorer
from inspect_ai.scorer import SampleScore, Score
from inspect_ai.scorer._reducer import reducer_log_names
from inspect_ai.scorer._reducer.registry import validate_reducer
from inspect_ai.scorer._scorer import as_scorer_spec, unique_scorer_name

from evalray.compat.inspect.samples import jsonable
from evalray.compat.inspect.scoring import InspectScorer, as_number, computed_at_the_end
from evalray.core.errors import UsageError
from evalray.core.evaluator import SHARE, Figure
from evalray.core.values import to_json
from evalray.stats.corpus import Unresampled

_MEANS = {"accuracy", "mean"}
_SPREADS = {"stderr", "bootstrap_stderr", "std", "var"}
_BOUNDS = {"ci", "ci_wilson"}
_SOLVERS_SCORES = "score"


def scorer_names(task: Task) -> list[str]:
    names: list[str] = []
    for scorer in task.scorer or ():
        names.append(unique_scorer_name(scorer, names))
    return names


def evaluators_of(task: Task, definition: str) -> tuple[InspectScorer, ...]:
    _check_epochs(task.epochs_reducer, task.epochs or 1)
    infos = dict(zip(scorer_names(task), map(ScorerInfo.from_scorer, task.scorer or ()), strict=True))
    specs = resolve_eval_scorers(list(map(as_scorer_spec, task.scorer or ()))) or []
    reducers = task.epochs_reducer
    return evaluators_from(
        infos,
        reducers,
        definition,
        logged=dict(zip(infos, specs, strict=True)),
        reducer_names=reducers and reducer_log_names(reducers),
        undeclared=partial(_undeclared, task.metrics),
    )


def evaluators_from(
    infos: dict[str, ScorerInfo],
    reducers: Any,
    definition: str,
    *,
    logged: Mapping[str, EvalScorer],
    reducer_names: list[str] | None,
    undeclared: Callable[[str], ScorerInfo],
) -> tuple[InspectScorer, ...]:
    """One for each scorer. The first also has the scores that solvers put in `state.scores`."""
    is_reduced_by_mean = not reducers or _stock_name(reducers[0]) == "mean"
    evaluators = []
    for place, name in enumerate(infos or [_SOLVERS_SCORES]):
        metrics = infos[name].metrics if infos else []
        stock = [_stock_name(each) for each in metrics] if isinstance(metrics, list) else [None]
        is_mean = is_reduced_by_mean and bool(stock) and stock[0] in _MEANS
        reducers_are_stock = all(map(_stock_name, reducers or ()))
        evaluators.append(
            InspectScorer(
                name,
                definition,
                Figure(None if is_mean else computed_at_the_end),
                partial(_figures, name, infos, undeclared, reducers),
                values_only=bool(infos) and reducers_are_stock and set(stock) <= _MEANS | _SPREADS,
                declared=None if place else tuple(infos),
                logged=_logged(logged[name], reducer_names) if infos else "{}",
                score_bounds=SHARE if stock[:1] == ["accuracy"] else None,
            )
        )
    return tuple(evaluators)


def _logged(scorer: EvalScorer, reducer_names: list[str] | None) -> str:
    named = scorer.model_dump(include={"name", "metrics"}, warnings=False)
    return to_json({"scorer": jsonable(named), "reducers": reducer_names})


def _undeclared(of_task: Any, name: str) -> ScorerInfo:
    info = ScorerInfo.from_name(name)
    return info if of_task is None else replace(info, metrics=of_task)


def named_metrics(scores: Iterable[EvalScore]) -> Iterator[tuple[str, EvalScore, EvalMetric]]:
    """A scorer's first metric has the scorer's name, and the others `SCORER[.KEY][.REDUCER].METRIC`.

    A reducer is named unless it is the scorer's first.
    """
    first: dict[str, EvalScore] = {}
    for score in scores:
        for key, metric in score.metrics.items():
            if score.scorer not in first:
                first[score.scorer] = score
                yield score.scorer, score, metric
                continue
            reducer = score.reducer if score.reducer != first[score.scorer].reducer else None
            parts = (score.scorer, score.name != score.scorer and score.name, reducer, key)
            yield ".".join(filter(None, parts)), score, metric


def _check_epochs(reducers: Any, epochs: int) -> None:
    for reducer in reducers or ():
        try:
            validate_reducer(epochs, reducer)
        except PrerequisiteError as error:
            raise UsageError(str(error.message)) from None


def _stock_name(part: Any) -> str | None:
    """Of a metric or reducer of Inspect's own that reads nothing but values, in the usual way."""
    if isinstance(part, dict) or not set(registry_params(part)) <= {"k", "value", "num_samples"}:
        return None
    package, _, name = registry_info(part).name.rpartition("/")
    # Most of its reducers are registered without a package.
    is_stock = package == "inspect_ai" or (not package and part.__module__.startswith("inspect_ai."))
    return name if is_stock else None


def _figures(
    own: str,
    infos: dict[str, ScorerInfo],
    undeclared: Callable[[str], ScorerInfo],
    reducers: Any,
    items: list[Any],
) -> dict[str, Figure]:
    # `--epochs` wins over the task's own.
    _check_epochs(reducers, max(item["epoch"] for item in items))
    figures: dict[str, Figure] = {}
    for name in dict.fromkeys([own, *(name for item in items for name in item["scores"])]):
        if any(name in item["scores"] for item in items):
            figures |= _Results(name, infos.get(name) or undeclared(name), reducers).figures(items)
    return figures


@dataclass
class _Results:
    """All figures of a scorer are drawn on the same resamples, so each resample is computed once."""

    name: str
    info: ScorerInfo
    reducers: Any

    def __post_init__(self) -> None:
        self._known: dict[int, dict[str, float]] = {}
        self._scores: dict[tuple[Any, int, int], SampleScore] = {}

    def figures(self, items: list[Any]) -> dict[str, Figure]:
        values = [as_number(item["scores"].get(self.name, {}).get("value")) for item in items]
        numbers = [each for each in values if each is not None]
        is_first = all(next(iter(item["scores"])) == self.name for item in items)
        pooled = math.fsum(numbers) / len(numbers) if is_first and len(numbers) == len(values) else math.nan
        found = list(named_metrics(self._computed(items)))
        self._known[_key(items)] = {name: metric.value for name, _, metric in found}
        figures = {}
        for name, score, metric in found:
            kind, value = metric.group or metric.name, partial(self._value, name)
            # A plain mean has exact intervals and paired tests. It is Inspect's figure unless a sample
            # lacks an epoch, or the metric reads values in a way of its own.
            is_mean = name == self.name and kind in _MEANS and score.reducer in (None, "mean")
            if is_mean and math.isclose(metric.value, pooled, rel_tol=1e-12):
                figures[name] = Figure()
            elif kind in _SPREADS | _BOUNDS:
                figures[name] = Figure(Unresampled(value), "minimize" if kind in _SPREADS else None)
            else:
                figures[name] = Figure(value)
            figures[name] = replace(figures[name], metadata=_place(score, metric))
        return figures

    def _value(self, figure: str, items: list[Any]) -> float:
        if (key := _key(items)) not in self._known:
            # What a metric has to say, it has said about the whole sample.
            logging.disable(max(before := logging.root.manager.disable, logging.WARNING))
            try:
                found = named_metrics(self._computed(items))
                self._known[key] = {name: metric.value for name, _, metric in found}
            finally:
                logging.disable(before)
        return self._known[key][figure]

    def _computed(self, items: list[Any]) -> list[EvalScore]:
        drawn: Counter[tuple[Any, int]] = Counter()
        scores = []
        for item in items:
            if self.name in item["scores"]:
                run = item["id"], item["epoch"]
                scores.append(self._score(item, drawn[run]))
                drawn[run] += 1
        found: list[EvalScore]
        found, _ = compute_eval_scores_for_views(
            scores, self.info.metrics, self.name, self.info, self.reducers
        )
        return found

    def _score(self, item: Any, copy: int) -> SampleScore:
        """A sample that a resample draws again gets another id, or its copies would be reduced as epochs."""
        if (key := (item["id"], item["epoch"], copy)) not in self._scores:
            self._scores[key] = SampleScore(
                score=Score(**item["scores"][self.name]),
                sample_id=f"{item['id']}~{copy}" if copy else item["id"],
                sample_metadata=item.get("metadata", {}),
                scorer=self.info.name,
            )
        return self._scores[key]


def _place(score: EvalScore, metric: EvalMetric) -> dict[str, Any]:
    """Where the figure stands in a log's results."""
    return {
        "score": score.model_dump(
            include={"name", "scorer", "reducer", "scored_samples", "unscored_samples"}
        ),
        "key": next(key for key, each in score.metrics.items() if each is metric),
        "metric": jsonable(metric.model_dump(exclude={"value"}, warnings=False)),
    }


def _key(items: list[Any]) -> int:
    return hash(repr([(item["id"], item["epoch"]) for item in items]))

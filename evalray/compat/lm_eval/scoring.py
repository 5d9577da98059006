"""A task's filters, metrics and aggregations as one evaluator, with a figure for each metric and filter."""

import logging
import math
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from evalray.compat.lm_eval.documents import as_document
from evalray.compat.lm_eval.portable import decoded, score_document
from evalray.compat.lm_eval.sandboxed import in_sandbox
from evalray.core.evaluator import SHARE, EvaluationData, Evaluator, Figure
from evalray.core.identity import stored_as
from evalray.core.score import Score
from evalray.sandbox.base import SandboxSpec

_RIGHT_OR_WRONG = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info", "exact_match")
_SHARES = re.compile(r"(\w+_)?acc|acc_\w+|exact_match|em|math_verify|mc[12]|pass@\d+|pass_at_\w+")


def figure_name(metric: str, filter_: str) -> str:
    return metric if filter_ == "none" else f"{metric},{filter_}"


@dataclass(frozen=True)
class Aggregation:
    """One of lm-eval's, over stored items. It stays on the driver."""

    function: Callable[[list[Any]], Any]

    def __call__(self, items: list[Any]) -> float:
        return float(self.function(decoded(items)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker needs to know only that the figure is no mean. It may be unable to import the code."""
        return Aggregation, (None,)


@stored_as("LmEvalMetrics")
@dataclass(frozen=True, eq=False)
class TaskMetrics(Evaluator[Any, Any]):
    task: bytes = field(repr=False)
    """lm-eval's task, pickled."""
    definition: str
    """The fingerprint of its configuration and code, and of lm-eval's version."""
    figures: Mapping[str, Figure] = field(repr=False)
    name = "lm-eval"
    target_is_answer = False

    def identity(self) -> dict[str, Any]:
        return {"definition": self.definition, "version": self.version}

    def get_figures(self) -> Mapping[str, Figure]:
        return self.figures

    def get_bounds(self, figure: str) -> Sequence[float] | None:
        return self.score_bounds or (SHARE if _SHARES.fullmatch(figure.partition(",")[0]) else None)

    def evaluate(self, data: EvaluationData[Any, Any], /) -> Any:
        return self._scores(score_document(self._opened, _document(data)))

    def _scores(self, found: Mapping[str, Any]) -> dict[str, Score]:
        scores = {}
        for filter_, filtered in found.items():
            for metric, value in filtered["metrics"].items():
                name = figure_name(metric, filter_)
                is_mean = self.figures.get(name, Figure()).aggregate is None
                scores[name] = _score(
                    metric, value, is_mean, None if filter_ == "none" else filtered["answer"]
                )
        return scores

    @cached_property
    def _opened(self) -> Any:
        logging.getLogger("lm_eval").setLevel(logging.ERROR)
        return pickle.loads(self.task)

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name != "_opened"}


@stored_as("SandboxedLmEvalMetrics")
@dataclass(frozen=True, eq=False)
class SandboxedMetrics(TaskMetrics):
    sandbox: SandboxSpec

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"sandbox": self.sandbox}

    async def evaluate(self, data: EvaluationData[Any, Any], /) -> Any:
        return self._scores(await in_sandbox(self.sandbox, score_document, self.task, _document(data)))


def _document(data: EvaluationData[Any, Any]) -> Mapping[str, Any]:
    if "responses" not in (data.output_metadata or {}):
        raise ValueError("the outcome holds no responses to lm-eval's requests")
    return as_document(data, (data.output_metadata or {})["responses"])


def _score(metric: str, value: Any, is_mean: bool, answer: str | None) -> Score:
    reason = None if answer is None else f"The filter left {answer!r:.500}."
    if not is_mean:
        return Score(item={"$none": True} if value is None else value, reason=reason, answer=answer)
    number = decoded(value)
    if not isinstance(number, int | float) or not math.isfinite(number):
        raise ValueError(f"the metric {metric} gave {number!r:.200}, of which no mean can be taken")
    is_verdict = isinstance(number, bool) or (metric in _RIGHT_OR_WRONG and number in (0, 1))
    return Score(float(number), bool(number) if is_verdict else None, reason=reason, answer=answer)

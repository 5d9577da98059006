"""A scorer with a name, repeats and goals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from evalray.compat.mistral.calling import as_score, scorer_arguments, verdict
from evalray.compat.mistral.contexts import Score
from evalray.compat.mistral.goals import Goal, Statistic
from evalray.compat.mistral.marks import call_within, require_mark
from evalray.core import evaluator as core
from evalray.core.errors import UsageError
from evalray.core.evaluator import Direction, EvaluationData
from evalray.core.retries import CODE_BACKOFF
from evalray.core.score import Score as Verdict
from evalray.core.secrets import redact

MOST_REPEATS = 100


def check_repeats(name: str, count: int) -> None:
    if type(count) is not int or not 1 <= count <= MOST_REPEATS:
        raise UsageError(f"{name} is {count!r}. Give a whole number from 1 to {MOST_REPEATS}.")


def failed(error: Exception) -> Score:
    return Score(status="error", error=redact(f"{type(error).__name__}: {error}"))


@dataclass(frozen=True, kw_only=True)
class _Described:
    name: str
    scorer: Callable[..., Any]
    description: str | None = None
    tags: Sequence[str] = ()
    goal: Goal | None = None
    direction: Direction = "maximize"
    min_value: float | None = None
    max_value: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise UsageError(f"An evaluator's name is {self.name!r}. Give some text.")
        if self.direction is None:
            object.__setattr__(self, "direction", "maximize")
        self._require(self.direction in get_args(Direction), "direction is maximize or minimize")
        self._require(isinstance(self.goal, Goal | None), "goal is a Goal, such as Goal.gte(0.5)")
        low, high = self.min_value, self.max_value
        is_range = isinstance(low, int | float) and isinstance(high, int | float) and low < high
        self._require(is_range or low is high is None, "give min_value and a greater max_value, or neither")

    def _require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise UsageError(f'Evaluator "{self.name}": {rule}.')


@dataclass(frozen=True, kw_only=True)
class RunEvaluator(_Described):
    """Scores all that a system did, with an `@evaluation.run_scorer`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_mark(self.scorer, "run_scorer")


@dataclass(frozen=True, kw_only=True)
class Evaluator(_Described, core.Evaluator[Any, Any]):
    """Scores each generation with an `@evaluation.scorer`. It is an `evalray.Evaluator` too."""

    name: str
    num_scores: int = 1
    aggregate_goal: Goal | None = None
    statistics: Sequence[Statistic] | None = None
    weight: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_repeats("num_scores", self.num_scores)
        self._require(isinstance(self.aggregate_goal, Goal | None), "aggregate_goal is a Goal")
        self._require(isinstance(self.weight, int | float) and self.weight >= 0, "weight is 0 or more")
        are_statistics = all(isinstance(each, Statistic) for each in self.statistics or ())
        self._require(are_statistics, "statistics is a list such as [Statistic.percentile(95)]")
        limits = require_mark(self.scorer, "scorer").limits
        timeout, retries = limits.timeout, limits.attempts - 1
        if self.num_scores > 1:
            # Each repeat has its own time and attempts, so that one failure does not redo the others.
            timeout, retries = self.num_scores * limits.attempts * (timeout + CODE_BACKOFF.longest), 0
        vars(self).update(concurrency=limits.concurrency, timeout=timeout, retries=retries)
        if self.min_value is not None:
            vars(self).update(score_bounds=(self.min_value, self.max_value))

    def entry_point(self) -> Callable[[EvaluationData[Any, Any]], Any]:
        return self._repeat if self.num_scores > 1 else self.scorer

    def evaluate(self, data: EvaluationData[Any, Any], /) -> Any:
        return self.entry_point()(data)

    def without_reporting(self) -> "Evaluator":
        """What shapes the stored scores, so that a new goal or description scores nothing again."""
        bare = Evaluator(
            name=self.name, scorer=self.scorer, num_scores=self.num_scores, direction=self.direction
        )
        vars(bare).update({option: getattr(self, option) for option in core.EvaluatorOptions.__annotations__})
        return bare

    async def _repeat(self, data: EvaluationData[Any, Any]) -> Verdict:
        """One after another, under the one permit that the engine gave this row."""
        mark = require_mark(self.scorer, "scorer")
        scores, errors = [], []
        for _ in range(self.num_scores):
            arguments = scorer_arguments(mark.shape, data.model_copy(deep=True))
            try:
                scores.append(as_score(await call_within(mark.limits, self.scorer, *arguments)))
            except Exception as error:
                errors.append(error)
                scores.append(failed(error))
        if len(errors) == self.num_scores:
            raise errors[0]
        return verdict(scores)

"""Bases for evaluators whose `evaluate` gives a list of outputs, as those of Strands Evals do."""

from collections.abc import Callable
from typing import Any, Self

from evalray.core.evaluator import NamedEvaluator
from evalray.core.score import NOT_APPLICABLE, EvaluationOutput, Score
from evalray.evaluators.targets import Data


class ListingEvaluator(NamedEvaluator):
    def __class_getitem__(cls, types: Any) -> type[Self]:
        """Scripts write `OutputEvaluator[str, str](…)`."""
        return cls


class Check(ListingEvaluator):
    """A deterministic evaluator. Write `score`."""

    score_bounds = (0, 1)

    def score(self, data: Data) -> Score:
        raise NotImplementedError

    def evaluate(self, data: Data) -> list[EvaluationOutput]:
        score = self.score(data)
        output = EvaluationOutput(
            score=bool(score.passed) if score.value is None else score.value,
            test_pass=bool(score.passed) or not score.applicable,
            reason=score.reason,
            label=score.label if score.applicable else NOT_APPLICABLE,
            metadata=score.metadata,
        )
        return [output]

    def entry_point(self) -> Callable[[Data], Any]:
        # A run has no use for the list, which costs more to make than most checks do.
        return self.score if type(self).evaluate is Check.evaluate else super().entry_point()

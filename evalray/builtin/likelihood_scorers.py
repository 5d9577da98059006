"""Scores from stored log-likelihoods, as lm-evaluation-harness defines them."""

import math
from dataclasses import dataclass
from typing import Any

from evalray.builtin.choices import choice_name, choices_in, right_choices
from evalray.core.evaluator import NamedEvaluator
from evalray.core.score import Score
from evalray.evaluators.targets import Data


def _stored(data: Data, key: str, task: str) -> Any:
    if key not in (data.output_metadata or {}):
        raise ValueError(f'The outcome holds no {key}. This evaluator scores the task "{task}".')
    return (data.output_metadata or {})[key]


@dataclass(frozen=True)
class Accuracy(NamedEvaluator):
    """Passes when the likeliest choice is right. Of equals, the first is picked."""

    def evaluate(self, data: Data) -> Score:
        weights = [self._weight(each) for each in _stored(data, "likelihoods", "choice_likelihood")]
        picked, choices = weights.index(max(weights)), choices_in(data.metadata)
        passed = picked in right_choices(data.expected_output, choices)
        return Score(passed=passed, reason=f"Picked {choice_name(picked, choices)}.")

    def _weight(self, choice: dict[str, Any]) -> float:
        return float(choice["logprob"])


@dataclass(frozen=True)
class NormalizedAccuracy(Accuracy):
    """As `Accuracy`, by log-likelihood per character, so that a long choice is not at a loss."""

    def _weight(self, choice: dict[str, Any]) -> float:
        return float(choice["logprob"]) / len(choice["text"]) if choice["text"] else -math.inf

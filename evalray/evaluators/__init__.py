"""The built-in evaluators."""

from evalray.core.evaluator import EvaluationData, Evaluator
from evalray.core.score import Score
from evalray.evaluators.choice import Choice
from evalray.evaluators.numeric import Numeric
from evalray.evaluators.structured import JsonEqual, JsonSchema
from evalray.evaluators.text import F1, Contains, Exact, Regex

__all__ = [
    "F1",
    "Choice",
    "Contains",
    "EvaluationData",
    "Evaluator",
    "Exact",
    "JsonEqual",
    "JsonSchema",
    "Numeric",
    "Regex",
    "Score",
]

"""The types of `evaluation.run`."""

from evalray.core.context import System, TaskContext
from evalray.evaluation.contexts import RunEvaluatorContext, Score, ScorerContext
from evalray.evaluation.evaluators import Evaluator, RunEvaluator
from evalray.evaluation.goals import Goal, GoalResult, Statistic
from evalray.evaluation.result import EvalResult, SystemResult

__all__ = [
    "EvalResult",
    "Evaluator",
    "Goal",
    "GoalResult",
    "RunEvaluator",
    "RunEvaluatorContext",
    "Score",
    "ScorerContext",
    "Statistic",
    "System",
    "SystemResult",
    "TaskContext",
]

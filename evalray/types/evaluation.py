"""What `strands_evals.types.evaluation` offers."""

from evalray.core.case import EnvironmentState, InputT, OutputT
from evalray.core.evaluator import EvaluationData
from evalray.core.score import NOT_APPLICABLE, EvaluationOutput
from evalray.tasks.results import Interaction, TaskOutput

__all__ = [
    "NOT_APPLICABLE",
    "EnvironmentState",
    "EvaluationData",
    "EvaluationOutput",
    "InputT",
    "Interaction",
    "OutputT",
    "TaskOutput",
]

"""Types under the paths that Strands Evals has them at."""

from evalray.core.case import EnvironmentState, InputT, OutputT
from evalray.core.evaluator import EvaluationData
from evalray.core.media import ImageData, MultimodalInput
from evalray.core.score import NOT_APPLICABLE, EvaluationOutput
from evalray.tasks.results import Interaction, TaskOutput

__all__ = [
    "NOT_APPLICABLE",
    "EnvironmentState",
    "EvaluationData",
    "EvaluationOutput",
    "ImageData",
    "InputT",
    "Interaction",
    "MultimodalInput",
    "OutputT",
    "TaskOutput",
]

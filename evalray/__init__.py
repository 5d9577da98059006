"""A batch evaluation engine for language models and agents, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalray.agents.agent import Agent as Agent
    from evalray.core.case import Case as Case
    from evalray.core.case import Outcome as Outcome
    from evalray.core.context import System as System
    from evalray.core.context import TaskContext as TaskContext
    from evalray.core.errors import EvalrayError as EvalrayError
    from evalray.core.errors import ModelError as ModelError
    from evalray.core.errors import RunUnfinished as RunUnfinished
    from evalray.core.errors import UsageError as UsageError
    from evalray.core.evaluator import EvaluationData as EvaluationData
    from evalray.core.evaluator import Evaluator as Evaluator
    from evalray.core.messages import Message as Message
    from evalray.core.score import EvaluationOutput as EvaluationOutput
    from evalray.core.score import Score as Score
    from evalray.direct import evaluate as evaluate
    from evalray.direct import load_dataset as load_dataset
    from evalray.experiment.data_store import EvaluationDataStore as EvaluationDataStore
    from evalray.experiment.data_store import LocalFileTaskResultStore as LocalFileTaskResultStore
    from evalray.experiment.experiment import Experiment as Experiment
    from evalray.experiment.report import EvaluationReport as EvaluationReport
    from evalray.models.registry import get_model as get_model
    from evalray.run import Run as Run
    from evalray.solvers.task import Dataset as Dataset
    from evalray.solvers.task import Task as Task
    from evalray.solvers.task import task as task
    from evalray.tasks.decorator import eval_task as eval_task
    from evalray.tasks.handlers import EvalTaskHandler as EvalTaskHandler
    from evalray.tasks.handlers import TracedHandler as TracedHandler
    from evalray.telemetry import StrandsEvalsTelemetry as StrandsEvalsTelemetry

# Resolved on first use, so that `import evalray` loads neither Ray nor Arrow.
_EXPORTS = {
    "Agent": "agents.agent",
    "Case": "core.case",
    "Dataset": "solvers.task",
    "EvalTaskHandler": "tasks.handlers",
    "EvalrayError": "core.errors",
    "EvaluationData": "core.evaluator",
    "EvaluationDataStore": "experiment.data_store",
    "EvaluationOutput": "core.score",
    "EvaluationReport": "experiment.report",
    "Evaluator": "core.evaluator",
    "Experiment": "experiment.experiment",
    "LocalFileTaskResultStore": "experiment.data_store",
    "Message": "core.messages",
    "ModelError": "core.errors",
    "Outcome": "core.case",
    "Run": "run",
    "RunUnfinished": "core.errors",
    "Score": "core.score",
    "StrandsEvalsTelemetry": "telemetry",
    "System": "core.context",
    "Task": "solvers.task",
    "TaskContext": "core.context",
    "TracedHandler": "tasks.handlers",
    "UsageError": "core.errors",
    "eval_task": "tasks.decorator",
    "evaluate": "direct",
    "get_model": "models.registry",
    "load_dataset": "direct",
    "task": "solvers.task",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'evalray' has no attribute {name!r}")
    return getattr(import_module(f"evalray.{_EXPORTS[name]}"), name)

"""Models that play a part beside the one under evaluation, such as `grader`, and who gets them."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from evalray.core.errors import UsageError
from evalray.core.evaluator import Evaluator
from evalray.core.names import parse_call, resolve
from evalray.evaluators.judges.judge import BaseJudge
from evalray.evaluators.registry import EVALUATORS, get_evaluator
from evalray.models.base import Model
from evalray.models.registry import as_model

Roles = Mapping[str, Model]

GRADER = "grader"


def only_grader(roles: Mapping[str, Any] | None) -> Model | None:
    """Where no task runs, no other role has a part to play."""
    if not isinstance(roles or {}, Mapping):
        raise UsageError('`model_roles` is not a mapping. Give one such as {"grader": "openai/NAME"}.')
    for role in sorted((roles or {}).keys() - {GRADER}):
        raise UsageError(f'The model role "{role}" has no part in scoring. Only {GRADER} has.')
    return as_model(roles[GRADER]) if roles else None


def graded(evaluator: Any, grader: Any) -> Any:
    """A judge that names no model gets the grader. Anything else stays as it is."""
    if grader is not None and isinstance(evaluator, BaseJudge) and evaluator.model is None:
        # A copy keeps what `with_options` set, which `replace` would lose.
        evaluator = copy.copy(evaluator)
        object.__setattr__(evaluator, "model", grader)
    return evaluator


def graded_evaluator(spec: Any, grader: Model | None, /, **arguments: Any) -> Evaluator[Any, Any]:
    """As `get_evaluator`. One that is given by name gets the grader as its `model`, if it takes one."""
    if isinstance(spec, str) and grader is not None:
        name, written = parse_call(spec)
        found = resolve(name, EVALUATORS, "evaluator")
        if callable(found) and "model" in inspect.signature(found).parameters and "model" not in written:
            arguments.setdefault("model", grader)
    evaluator: Evaluator[Any, Any] = graded(get_evaluator(spec, **arguments), grader)
    return evaluator

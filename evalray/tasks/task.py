"""A dataset, the chain of solvers that each of its cases goes through, and the scorers."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ParamSpec

from evalray.core.errors import ABOVE_ZERO, UsageError, check_number
from evalray.core.source import Source
from evalray.evaluators.registry import get_evaluator
from evalray.sandbox.base import SandboxSpec
from evalray.tasks.registry import FACTORY_MARK
from evalray.tasks.solvers.interaction import checked_settings
from evalray.tasks.solvers.registry import get_solver

P = ParamSpec("P")
Dataset = Source
"""The name by which task functions know it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """Solvers and scorers may be given singly or in lists, as objects or by name. They are kept as tuples."""

    name: str | None = None
    dataset: Any = None
    """A `Dataset`, or anything that `load_dataset` takes."""
    solver: Any = ()
    scorer: Any = ()
    metadata: Mapping[str, Any] | None = None
    sandbox: Any = None
    """A kind or its settings. By default bubblewrap if the task needs a sandbox, and otherwise none."""
    message_limit: int | None = None
    token_limit: int | None = None
    time_limit: float | None = None
    """Seconds for the chain. Set-up, `collect` and waits for a model's limits or a command slot are free."""
    epochs: int | None = None
    config: Mapping[str, Any] | None = None
    """Generation settings."""
    version: str | int | None = None
    collect: Any = ()
    """Solvers that run after the chain, also when a limit ended it, and before the sandbox closes."""
    requires: Sequence[str] = ()
    """Commands that the sandbox must have. They are looked for before any model call."""
    headline: str | None = None
    """The scorer, or figure, that stands for the task in a suite. Default: the first."""
    reduce: str | Sequence[str] = ()
    """How reports turn a case's epochs into a value, such as pass@3. The first of several leads."""

    def __post_init__(self) -> None:
        for name in ("message_limit", "token_limit", "epochs"):
            if (value := getattr(self, name)) is not None and not (type(value) is int and value >= 1):
                raise UsageError(f"Task: {name} is {value!r}. Give a whole number of 1 or more, or None.")
        if self.time_limit is not None:
            check_number(
                "Task: time_limit", self.time_limit, ABOVE_ZERO, math.inf, "seconds above 0, or None"
            )
        for name in ("metadata", "config"):
            if not isinstance(value := getattr(self, name), Mapping | None):
                raise UsageError(f"Task: {name} is {value!r:.80}. Give a dict.")
        data = self.dataset
        normal = {
            "dataset": data if data is None or isinstance(data, Source) else Source(data),
            "solver": tuple(map(get_solver, _flat(self.solver))),
            "scorer": tuple(map(get_evaluator, _flat(self.scorer))),
            "metadata": dict(self.metadata or {}),
            "sandbox": None if self.sandbox is None else SandboxSpec.of(self.sandbox),
            "config": checked_settings("Task config", self.config or {}),
            "collect": tuple(map(get_solver, _flat(self.collect))),
            "reduce": tuple(_flat(self.reduce)),
            "requires": tuple(_flat(self.requires)),
        }
        for name, value in normal.items():
            object.__setattr__(self, name, value)


def task(function: Callable[P, Task]) -> Callable[P, Task]:
    """Marks a function that makes a `Task`. A Task without a name gets the function's."""
    if not callable(function):
        raise UsageError("Write @task with no arguments, and give the name as Task(name=…).")

    @functools.wraps(function)
    def make(*args: P.args, **kwargs: P.kwargs) -> Task:
        made: object = function(*args, **kwargs)
        if not isinstance(made, Task):
            raise UsageError(
                f'"{function.__name__}" returned a {type(made).__name__}. A @task function returns a Task. '
                "For a function of one case, use @eval_task."
            )
        return made if made.name else replace(made, name=function.__name__)

    setattr(make, FACTORY_MARK, True)
    return make


def _flat(given: Any) -> list[Any]:
    if isinstance(given, list | tuple):
        return [each for item in given for each in _flat(item)]
    return [] if given is None else [given]

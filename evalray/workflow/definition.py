"""The decorators that make a class a workflow."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, overload

from evalray.core.errors import UsageError

C = TypeVar("C", bound=type)
F = TypeVar("F", bound=Callable[..., Any])

_DEFINITION = "__evalray_workflow__"
_ENTRYPOINT = "__evalray_entrypoint__"
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Definition:
    name: str
    timeout: float
    method: str


def entrypoint(method: F) -> F:
    """Marks the async method that receives each record's serialised `TaskContext`."""
    where = getattr(method, "__qualname__", repr(method))
    if not inspect.iscoroutinefunction(method):
        raise UsageError(f"{where}: a workflow's entry point must be async. Write `async def`.")
    if not _accepts(method, "self", "params"):
        raise UsageError(f"{where}: an entry point takes one dict. Write it as (self, params).")
    setattr(method, _ENTRYPOINT, True)
    return method


@overload
def define(name: C, /) -> C: ...
@overload
def define(name: str | None = None, *, execution_timeout: timedelta | float = ...) -> Callable[[C], C]: ...
def define(name: Any = None, *, execution_timeout: timedelta | float = timedelta(hours=1)) -> Any:
    """Makes a class a workflow, called `name` or else as the class is.

    `execution_timeout`, a timedelta or seconds, limits one record.
    """
    if callable(name):
        return define(execution_timeout=execution_timeout)(name)

    def decorate(kind: C) -> C:
        if not isinstance(kind, type):
            raise UsageError("@workflow.define goes on a class. For a function, use @evaluation.task.")
        called = _checked_name(kind.__name__ if name is None else name)
        if not _accepts(kind):
            raise UsageError(
                f'Workflow "{called}": each record gets a new {kind.__name__}(), so its constructor '
                "cannot require arguments. Pass settings through the system's params."
            )
        setattr(kind, _DEFINITION, Definition(called, _seconds(execution_timeout, called), _entry_of(kind)))
        return kind

    return decorate


def definition_of(value: object) -> Definition | None:
    """None for anything but a decorated class. A subclass needs a decorator, and so a name, of its own."""
    return vars(value).get(_DEFINITION) if isinstance(value, type) else None


async def start(kind: type, params: dict[str, Any]) -> Any:
    """Runs one record on a new instance."""
    return await getattr(kind(), vars(kind)[_DEFINITION].method)(params)


def _accepts(function: Callable[..., Any], *arguments: str) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True


def _checked_name(name: object) -> str:
    if (
        isinstance(name, str)
        and 0 < len(name) <= _LONGEST_NAME
        and name.isprintable()
        and name == name.strip()
    ):
        return name
    raise UsageError(
        f"{name!r} cannot name a workflow. "
        f"Give 1 to {_LONGEST_NAME} printable characters, with no space at either end."
    )


def _seconds(timeout: object, name: str) -> float:
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise UsageError(
            f'Workflow "{name}": execution_timeout is {timeout!r}. Give a timedelta or seconds, above zero.'
        )
    return float(seconds)


def _entry_of(kind: type) -> str:
    for base in kind.__mro__:
        marked = [
            name
            for name, member in vars(base).items()
            if inspect.isfunction(member) and hasattr(member, _ENTRYPOINT)
        ]
        if len(marked) > 1:
            raise UsageError(f"{base.__name__} has several entry points: {', '.join(marked)}. Keep one.")
        if marked:
            return marked[0]
    raise UsageError(f"{kind.__name__} has no entry point. Put @workflow.entrypoint on one async method.")

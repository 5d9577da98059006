"""The one place where a task becomes a cell, whichever front door it came through."""

from collections.abc import Callable
from typing import Any

from evalray.core.evaluator import unbound
from evalray.core.plan import Cell
from evalray.core.source import Source
from evalray.models.base import Model
from evalray.tasks.decorator import is_eval_task
from evalray.tasks.generate import forecast_generate, generate, warn_of_unplayed_turns
from evalray.tasks.registry import bound_arguments, task_name
from evalray.tasks.results import reporting


def make_cell(
    function: Callable[..., Any] | None,
    source: Source,
    *,
    name: str | None = None,
    variant: str | None = None,
    model: Model | None = None,
    reports: bool = False,
    **fields: Any,
) -> Cell:
    """The name and the variant default to the function's name and its bound arguments.

    With `reports`, as for any `@eval_task`, a dict that the function returns is read as an outcome.
    Without a function, the source's answers are scored. `fields` are the cell's own; None leaves one out.
    """
    if function is not None:
        if unbound(function) is generate:
            warn_of_unplayed_turns(source.input)
            fields["forecast"] = forecast_generate
        name = name or task_name(function)
        variant = bound_arguments(function) if variant is None else variant
        if reports or is_eval_task(unbound(function)):
            function = reporting(function)
    label, fields["tags"] = (model.label, model.tags) if model else ("", None)
    given = {field: value for field, value in fields.items() if value is not None}
    return Cell(name or source.output or "", source, function, label, variant or "", model, **given)

"""Checks the options that every front door takes, and applies them to a plan."""

import os
import secrets
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from datetime import datetime
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
)

from evalray.core.errors import UsageError, about
from evalray.core.names import nearest, unknown
from evalray.core.plan import LOCAL_CONCURRENCY, Cell, Plan, Policy
from evalray.core.reducers import epochs_needed
from evalray.core.run_options import OPTIONS, TYPES, RunOptions
from evalray.core.tags import run_tags
from evalray.core.until import parse_until
from evalray.core.values import one_or_many

__all__ = ["RunOptions", "given_options", "make_plan", "make_policy", "new_out", "whole_plan"]

_STRICTER = {
    "out": Annotated[str | os.PathLike[str], AfterValidator(os.fspath)],
    "case_ids": Annotated[tuple[str, ...], BeforeValidator(one_or_many), Field(min_length=1)],
    "tags": Annotated[dict[str, str], BeforeValidator(run_tags)],
    "log_to": Annotated[tuple[str, ...], BeforeValidator(one_or_many)],
    "reduce": Annotated[tuple[str, ...], BeforeValidator(one_or_many), Field(min_length=1)],
    "resources": dict[str, Annotated[float, Field(ge=0)]],
}
_FIELDS: dict[str, Any] = {
    name: (_STRICTER.get(name, TYPES[name]), Field(None, ge=option.ge, gt=option.gt, le=option.le))
    for name, option in OPTIONS.items()
}
_Checked: type[BaseModel] = create_model(
    "RunOptions", __config__=ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True), **_FIELDS
)


def given_options(options: Mapping[str, Any], known: Collection[str] = OPTIONS) -> Any:
    """Those that are not None. A front door with options of its own lists all that are `known`."""
    for name in options:
        if name not in known:
            raise unknown("option", name, known)
    return {name: value for name, value in options.items() if value is not None}


def _checked(options: RunOptions) -> dict[str, Any]:
    given: dict[str, Any] = given_options(options)
    if "max_workers" in given:
        workers = given.pop("max_workers")
        if given.setdefault("concurrency", workers) != workers:
            raise UsageError("max_workers is another name for concurrency. Give one of the two.")
    given.setdefault("engine", os.environ.get("EVALRAY_ENGINE") or None)
    try:
        return _Checked(**given).model_dump(exclude_none=True)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ") if first["type"] == "value_error" else None
        raise UsageError(
            f"{first['loc'][0]} is {first['input']!r}: {cause or first['msg'].lower()}."
        ) from None


def _fields_of(kind: type[Cell] | type[Policy], given: dict[str, Any]) -> dict[str, Any]:
    return {field.name: given[field.name] for field in fields(kind) if field.name in given}


def new_out() -> str:
    """The folder of a run that names none."""
    return f"runs/{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def make_policy(options: RunOptions) -> Policy:
    given = _fields_of(Policy, _checked(options))
    parse_until(given.get("until"))
    return Policy(
        **given,
        local_concurrency=None if "concurrency" in given else LOCAL_CONCURRENCY,
        may_go_inline=not given.keys() & {"engine", "address"},
    )


def make_plan(cells: list[Cell], options: RunOptions) -> Plan:
    """An option that is given overrides what each cell says for itself."""
    overrides = _fields_of(Cell, _checked(options))
    overrides.pop("tags", None)  # These are the run's, and a cell's are its model's.
    headline = overrides.pop("headline", None)
    cells = [replace(cell, **overrides) for cell in cells]
    if headline is not None:
        if not any(cell.may_give(headline) for cell in cells):
            raise _no_headline(headline, "This run", cells)
        cells = [replace(cell, headline=headline) if cell.may_give(headline) else cell for cell in cells]
    for reducer in overrides.get("reduce", ()):
        if (needed := epochs_needed(reducer)) > max((cell.epochs for cell in cells), default=needed):
            raise UsageError(
                f"{reducer} needs {needed} epochs, and no task has them. Give --epochs {needed}."
            )
    for cell in cells:
        _check_reporting(cell)
    return Plan(tuple(cells), make_policy(options))


def _check_reporting(cell: Cell) -> None:
    """Only a report reads these, and by then the run has been paid for."""
    with about(f'Task "{cell.task}"'):
        for reducer in cell.reduce:
            epochs_needed(reducer)
    if cell.headline is not None and not cell.may_give(cell.headline):
        raise _no_headline(cell.headline, f'Task "{cell.task}"', [cell])


def _no_headline(name: str, owner: str, cells: list[Cell]) -> UsageError:
    known = list(dict.fromkeys(figure for cell in cells for figure in cell.figures()))
    return UsageError(
        f'{owner} has no evaluator "{name}" to be its headline.{nearest(name, known)} '
        f"It has: {', '.join(known) or 'none'}."
    )


def whole_plan(cells: list[Cell], options: RunOptions) -> Plan:
    """As `make_plan`, for a front door whose report has a result for every case."""
    if parse_until(options.get("until")):
        raise UsageError("This kind of run reports on every case, so it cannot stop early. Leave out until.")
    return make_plan(cells, options)

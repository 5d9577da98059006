"""The keyword options that every front door takes, checked in one place."""

import os
import secrets
from collections.abc import Mapping
from dataclasses import fields, replace
from datetime import datetime
from typing import Annotated, Any, TypedDict

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from evalray.core.errors import UsageError
from evalray.core.plan import LOCAL_CONCURRENCY, Cell, Engine, Plan, Policy


class RunOptions(TypedDict, total=False):
    """None means the same as leaving an option out."""

    out: str | os.PathLike[str] | None
    concurrency: int | None
    max_workers: int | None
    actors: int | None
    epochs: int | None
    timeout: float | None
    retries: int | None
    engine: Engine | None
    address: str | None
    resources: Mapping[str, float] | None
    version: str | None
    fail_on_error: float | None
    rerun: bool | None
    prune: bool | None
    wait_for_model: float | None
    token_budget: int | None
    cost_budget: float | None
    trace: bool | None


_Count = Annotated[int, Field(ge=1)]
_Amount = Annotated[float, Field(ge=0)]


class _Checked(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    out: Annotated[str | os.PathLike[str], AfterValidator(os.fspath)] | None = None
    concurrency: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    actors: _Count | None = None
    epochs: Annotated[int, Field(ge=1, le=100_000)] | None = None
    timeout: Annotated[float, Field(gt=0)] | None = None
    retries: Annotated[int, Field(ge=0)] | None = None
    engine: Engine | None = None
    address: str | None = None
    resources: dict[str, _Amount] | None = None
    version: str | None = None
    fail_on_error: Annotated[float, Field(ge=0, le=1)] | None = None
    rerun: bool | None = None
    prune: bool | None = None
    wait_for_model: _Amount | None = None
    token_budget: _Count | None = None
    cost_budget: Annotated[float, Field(gt=0)] | None = None
    trace: bool | None = None


def _checked(options: RunOptions) -> dict[str, Any]:
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if "max_workers" in given:
        workers = given.pop("max_workers")
        if given.setdefault("concurrency", workers) != workers:
            raise UsageError("max_workers is another name for concurrency. Give one of the two.")
    given.setdefault("engine", os.environ.get("EVALRAY_ENGINE") or "ray")
    try:
        return _Checked(**given).model_dump(exclude_none=True)
    except ValidationError as error:
        first = error.errors()[0]
        name = first["loc"][0]
        if first["type"] == "extra_forbidden":
            known = ", ".join(RunOptions.__annotations__)
            raise UsageError(f'There is no option "{name}". Choose from: {known}.') from None
        raise UsageError(f"{name} is {first['input']!r}: {first['msg'].lower()}.") from None


def _fields_of(kind: type[Cell] | type[Policy], given: dict[str, Any]) -> dict[str, Any]:
    return {field.name: given[field.name] for field in fields(kind) if field.name in given}


def new_out() -> str:
    """The folder of a run that names none."""
    return f"runs/{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def make_policy(options: RunOptions) -> Policy:
    given = _fields_of(Policy, _checked(options))
    return Policy(**given, local_concurrency=None if "concurrency" in given else LOCAL_CONCURRENCY)


def make_plan(cells: list[Cell], options: RunOptions) -> Plan:
    """An option that is given overrides what each cell says for itself."""
    overrides = _fields_of(Cell, _checked(options))
    return Plan(tuple(replace(cell, **overrides) for cell in cells), make_policy(options))

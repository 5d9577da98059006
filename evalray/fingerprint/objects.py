"""The parts of an object or a class that say what it does."""

import array
import collections
import contextlib
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import hashlib
import operator
import re
import types
import typing
import uuid
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from evalray.core.case import Case
from evalray.core.evaluator import Evaluator
from evalray.core.identity import PINNED
from evalray.fingerprint.project import is_generated, is_project_class, is_project_function

# They say how an evaluator is run and what it is called, not what it decides.
_EVALUATOR_POLICY = {"concurrency", "timeout", "retries", "resources", "name", "score_bounds", "get_bounds"}
_SHOWN_BY_STR = (decimal.Decimal, fractions.Fraction, uuid.UUID, range, datetime.timedelta, datetime.timezone)
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
# What these packages make is a handle on the running process, whatever its attributes say.
_HANDLES = {
    *("_io", "_thread", "asyncio", "concurrent", "contextvars", "logging", "multiprocessing", "queue"),
    *("socket", "socketserver", "ssl", "subprocess", "tempfile", "threading", "weakref"),
    *("aiohttp", "httpcore", "loguru", "opentelemetry", "ray", "rich", "tqdm", "urllib3"),
}
_TELEMETRY = {"opentelemetry", "telemetry"}


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def qualified_name(module: object, name: str) -> str:
    """Without the private modules, and without any of evalray's, between which an upgrade moves things."""
    first, *rest = str(module).split(".")
    if first != "evalray":
        return ".".join([first, *(part for part in rest if not part.startswith("_")), name])
    outer, *inner = name.split(".")
    return ".".join([first, PINNED.get((str(module), outer), outer), *inner])


def content(value: Any) -> Any:
    """What a value of a well-known type holds, as simpler values. None for any other type."""
    match value:
        case enum.Enum():
            return value.name, value.value
        case bytes() | bytearray() | memoryview() | array.array():
            return hashlib.blake2b(bytes(value)).hexdigest()
        case PurePath():
            return value.as_posix()
        case datetime.date() | datetime.time():
            return value.isoformat()
        case re.Pattern():
            return value.pattern, value.flags
        case slice():
            return value.start, value.stop, value.step
        case types.MethodType():
            return value.__func__, value.__self__
        case types.BuiltinFunctionType() | types.MethodWrapperType():
            return value.__qualname__, value.__self__
        case types.MethodDescriptorType() | types.WrapperDescriptorType():
            return value.__qualname__
        case functools.partial() | functools.partialmethod():
            return value.func, value.args, dict(sorted(value.keywords.items()))
        case staticmethod() | classmethod():
            return value.__func__
        case property():
            return value.fget, value.fset
        case collections.deque():
            return list(value)
        case types.MappingProxyType():
            return dict(value)
    if isinstance(value, _SHOWN_BY_STR):
        return str(value)
    if isinstance(value, _GETTERS):
        return repr(value)
    if origin := typing.get_origin(value):
        return origin, typing.get_args(value)
    return _inspect_content(value) if package_of(type(value)) == "inspect_ai" else _table_content(value)


def _inspect_content(value: Any) -> Any:
    """Inspect's chain keeps its solvers private, and each of its messages has a random id."""
    name = type(value).__name__
    if name.startswith("ChatMessage"):
        return {field: each for field, each in vars(value).items() if field != "id"}
    return list(value) if name == "Chain" else None


def _table_content(value: Any) -> Any:
    """By name, so that none of these libraries is imported."""
    kinds = {f"{package_of(kind)}.{kind.__name__}" for kind in type(value).__mro__}
    if kinds & {"numpy.ndarray", "numpy.generic"}:
        return str(value.dtype), value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()
    if kinds & {"pyarrow.Table", "pyarrow.RecordBatch"}:
        return value.to_pydict()
    if kinds & {"pyarrow.Array", "pyarrow.ChunkedArray"}:
        return value.to_pylist()
    if "pandas.DataFrame" in kinds:
        return value.index.tolist(), [(name, column.tolist()) for name, column in value.items()]
    if "pandas.Series" in kinds:
        return value.index.tolist(), value.tolist()
    if "polars.DataFrame" in kinds:
        return value.to_dict(as_series=False)
    if "torch.Tensor" in kinds:
        return value.detach().cpu().double().numpy()
    return None


def is_handle(kind: type) -> bool:
    return any(package_of(base) in _HANDLES for base in kind.__mro__) and not is_project_class(kind)


def only_observes(kind: type) -> bool:
    """A framework's telemetry. It varies with how its process was set up, and decides no answer."""
    return bool(_TELEMETRY & set(str(kind.__module__).split("."))) and not is_project_class(kind)


def has_identity(kind: type) -> bool:
    return any(package_of(base) == "evalray" and "identity" in vars(base) for base in kind.__mro__)


def attributes(value: Any) -> dict[str, Any]:
    """What is stored on the object. No property is run."""
    kind = type(value)
    found = {}
    for base in kind.__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, types.MemberDescriptorType) and hasattr(value, name):
                found[name] = getattr(value, name)
    if kind.__dictoffset__:
        found.update(object.__getattribute__(value, "__dict__"))
    if isinstance(value, BaseModel):
        found.update({**(value.__pydantic_extra__ or {}), **(value.__pydantic_private__ or {})})
    if isinstance(value, Evaluator):
        found = {name: each for name, each in found.items() if name not in _EVALUATOR_POLICY}
        found.update(version=value.version, direction=value.direction)
        if found.get("reasoning_markers", ()) is None:
            del found["reasoning_markers"]
        # A user's version must not hide that of the built-in class, which a correction changes.
        ours = (vars(base).get("version") for base in kind.__mro__ if package_of(base) == "evalray")
        if built_in := next(filter(None, ours), None):
            found["built-in version"] = built_in, "version" in vars(value)
    for name in _set_by_default(value, found):
        del found[name]
    return {
        name: each
        for name, each in found.items()
        if (name == "__wrapped__" or not name.startswith("__"))
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    }


def _set_by_default(value: Any, found: dict[str, Any]) -> set[str]:
    """Fields that evalray fills in itself: an upgrade may add some, and a case's session id is random."""
    names = {"session_id"} if isinstance(value, Case) else set()
    if package_of(type(value)) == "evalray" and dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            given = found.get(field.name)
            plain = isinstance(given, str | int | float | tuple | None) and type(given) is type(field.default)
            if not field.compare or (plain and given == field.default):
                names.add(field.name)
    return names & found.keys()


def members(kind: type) -> dict[str, Any]:
    """What the body of one of the project's classes defines."""
    own = vars(kind)
    found = {name: member for name, member in own.items() if _is_written_by_hand(name, member)}
    fields: dict[str, Any] = dict(own.get("__annotations__", {}))
    for name, field in own.get("__dataclass_fields__", {}).items():
        fields[name] = (field.type, field.default, field.default_factory)
    for name, field in own.get("__pydantic_fields__", {}).items():
        fields[name] = {key: each for key, each in field.__repr_args__() if key != "annotation"}
        fields[name]["annotation"] = field.annotation
    if issubclass(kind, Evaluator):
        for name in _EVALUATOR_POLICY:
            found.pop(name, None)
            fields.pop(name, None)
    # A dataclass with no docstring gets its signature as one, with the addresses of its defaults.
    if isinstance(kind.__doc__, str) and not kind.__doc__.startswith(f"{kind.__name__}("):
        found["__doc__"] = kind.__doc__.split()
    return {**found, "__fields__": fields}


def _is_written_by_hand(name: str, member: Any) -> bool:
    if not (name.startswith("_") and name.endswith("_")):
        return name != "_abc_impl" and not isinstance(member, types.MemberDescriptorType)
    if isinstance(member, staticmethod | classmethod):
        member = member.__func__
    while hasattr(member, "__wrapped__"):
        member = member.__wrapped__
    if isinstance(member, types.FunctionType):
        return is_project_function(member) and not is_generated(member)
    return name == "__call__"


def closure(function: types.FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found


def is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) or isinstance(value, BaseModel)


def is_users_callable(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return is_project_function(value) or hasattr(value, "__wrapped__")
    if isinstance(value, functools.partial | types.MethodType):
        return is_users_callable(value.func if isinstance(value, functools.partial) else value.__func__)
    return callable(value) and is_project_class(value if isinstance(value, type) else type(value))


def is_opaque(value: Any) -> bool:
    """Whether it is a third party's object, which may keep its settings to itself."""
    kind = type(value)
    if package_of(kind) in ("builtins", "evalray", "pathlib", "functools") or is_record(value):
        return False
    return not (isinstance(value, type) or is_project_class(kind) or is_handle(kind))

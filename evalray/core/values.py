"""Free-form values as string columns, so that no reader ever infers their types."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
ValueType = Literal["text", "json"]


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if type(value).__module__ == "numpy":
        return value.tolist()
    raise TypeError(f"a value of type {type(value).__qualname__} cannot be stored as JSON")


_readable = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode
_escaped = json.JSONEncoder(separators=(",", ":"), default=_plain).encode


def _is_utf8(text: str) -> bool:
    if text.isascii():
        return True
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def to_json(value: Any) -> str:
    """JSON that Arrow can hold: lone surrogates survive as escapes. Raises TypeError or ValueError."""
    text = _readable(value)
    return text if _is_utf8(text) else _escaped(value)


def encode(value: Any) -> tuple[str | None, ValueType | None]:
    """A value's column and its sibling `_type` column. None is null in both."""
    if value is None:
        return None, None
    if isinstance(value, str) and _is_utf8(value):
        return value, "text"
    return to_json(value), "json"


def decode(text: str | None, kind: str | None) -> Any:
    return json.loads(text) if kind == "json" and text is not None else text


def from_json(text: str | None) -> Any:
    return None if text is None else json.loads(text)


def as_text(value: Any) -> str:
    """A string as it is, None as nothing, anything else as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else to_json(value)


def storable(text: str) -> str:
    """Text for a plain string column, such as an error or a reason, with lone surrogates spelt out."""
    return text.encode(errors="backslashreplace").decode()


def digest(*parts: str) -> str:
    """The 128-bit hash behind every fingerprint."""
    joined = ""
    for part in parts:
        joined += f"{len(part)}:{part}"
    return hashlib.blake2b(joined.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def one_or_many(given: Any) -> list[Any]:
    """Models, evaluators and the like may be given singly, or in any collection."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple | set | Iterator) else [given]


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups

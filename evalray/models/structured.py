"""Replies that must fit a schema."""

import functools
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from evalray.core.errors import UsageError
from evalray.core.evaluator import final_answer
from evalray.core.messages import Reply

ObjectT = TypeVar("ObjectT", bound=BaseModel)
Schema = type[BaseModel] | Mapping[str, Any]

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_FAULTS_SHOWN = 5


def json_schema(schema: Schema) -> Mapping[str, Any]:
    if isinstance(schema, Mapping):
        return schema
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return _schema_of(schema)
    raise UsageError(f"The schema is {schema!r:.80}. Give a pydantic class, or a JSON Schema as a dict.")


@functools.lru_cache(maxsize=256)
def _schema_of(kind: type[BaseModel]) -> Mapping[str, Any]:
    return kind.model_json_schema()


def read_object(reply: Reply, kind: type[ObjectT]) -> ObjectT:
    """Raises ValueError with the fault, in words that a model can act on."""
    text = final_answer(reply.text).strip()
    if not text.startswith(("{", "[")) and (fenced := _FENCED.search(text)):
        text = fenced[1]
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        if reply.finish_reason == "length":
            raise ValueError("it was cut off at the token limit") from None
        faults = [(".".join(map(str, each["loc"])), each["msg"]) for each in error.errors()[:_FAULTS_SHOWN]]
        raise ValueError("; ".join(f"{at}: {cause}" if at else cause for at, cause in faults)) from None

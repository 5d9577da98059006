"""Evaluators for answers in JSON."""

import contextlib
import functools
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from evalray.core.errors import UsageError
from evalray.core.evaluator import NamedEvaluator
from evalray.core.json_text import BROKEN, bracketed
from evalray.core.score import Score
from evalray.core.values import to_json
from evalray.evaluators.targets import Data, shown, target_of, unparsed

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_NOTHING = object()


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_refuse)


def _json_in(text: str) -> Any:
    """The whole text, or else its last fenced block that is JSON, or else its longest object or array."""
    blocks = [re.sub(r"(?i)\Ajson\w*", "", block) for block in text.split("```")[1::2]]
    for candidate in (text, *reversed(blocks)):
        with contextlib.suppress(ValueError, RecursionError):
            return _DECODER.decode(candidate.strip())
    embedded = [found for found in bracketed(text, _DECODER) if found[1] is not BROKEN]
    return max(embedded, key=lambda found: len(text[found[0]]))[1] if embedded else _NOTHING


def same_json(left: Any, right: Any) -> bool:
    """Unlike `==`, it tells true from 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same_json(left[key], right[key]) for key in left)
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(same_json, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def _json_target(data: Data) -> Any:
    target = target_of(data)
    try:
        return _DECODER.decode(target if isinstance(target, str) else to_json(target))
    except ValueError as error:
        raise ValueError(f"The target {shown(target)} is not JSON: {error}.") from None


@dataclass(frozen=True)
class JsonEqual(NamedEvaluator):
    """Passes when the answer is the same JSON value as the target, whatever the layout and order of keys."""

    name: str | None = field(default="json_equal", kw_only=True)
    version = "2"
    score_bounds = (0, 1)

    def evaluate(self, data: Data) -> Score:
        target, answer = _json_target(data), _json_in(data.answer)
        return unparsed("JSON") if answer is _NOTHING else Score(passed=same_json(answer, target))


@dataclass(frozen=True)
class JsonSchema(NamedEvaluator):
    """Passes when the answer is valid under `schema`, or without one under the target."""

    schema: dict[str, Any] | str | os.PathLike[str] | None = None
    """A schema, or the path of a file that holds one."""
    name: str | None = field(default="json_schema", kw_only=True)
    target_is_answer = False
    version = "2"
    score_bounds = (0, 1)

    def __post_init__(self) -> None:
        if isinstance(self.schema, str | os.PathLike):
            # Read now, so that the fingerprint sees it and other machines need no copy.
            try:
                object.__setattr__(self, "schema", json.loads(Path(self.schema).read_bytes()))
            except (OSError, ValueError) as error:
                raise UsageError(f"Cannot read the schema file {shown(str(self.schema))}: {error}.") from None
        if self.schema is not None:
            _validator(self._text)

    @functools.cached_property
    def _text(self) -> str:
        return to_json(self.schema)

    def evaluate(self, data: Data) -> Score:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        validator = _validator(to_json(_json_target(data)) if self.schema is None else self._text)
        answer = _json_in(data.answer)
        if answer is _NOTHING:
            return unparsed("JSON")
        try:
            fault = best_match(validator.iter_errors(answer))
        except Unresolvable as error:
            raise ValueError(
                f"The schema refers to {shown(error.ref)}, which is not in it. "
                "Nothing is fetched: put that part under $defs."
            ) from None
        if fault is None:
            return Score(passed=True)
        return Score(passed=False, reason=f"{fault.json_path}: {fault.message}"[:500])


@functools.lru_cache(maxsize=128)
def _validator(text: str) -> "Validator":
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    schema = json.loads(text)
    if not isinstance(schema, dict):
        raise UsageError(f"{shown(schema)} is not a JSON Schema. Give an object.")
    kind = validators.validator_for(schema, default=Draft202012Validator)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise UsageError(f"The schema is not valid at {error.json_path}: {error.message}.") from None
    # The default registry downloads what a `$ref` points to. An empty one does not.
    return kind(schema, registry=Registry())

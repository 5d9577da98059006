"""Tags: what users note about a run or a model. They are in no fingerprint."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from evalray.core.plan import STEP, Tag


def checked_step(value: Any) -> int | float:
    """Raises ValueError, as the other checks here do. A whole number is an int, however it was written."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            raise ValueError("a step is a plain number, such as 12000") from None
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError("a step is a plain number, such as 12000")
    return int(float(value)) if float(value).is_integer() else float(value)


def model_tags(given: Any) -> dict[str, Tag]:
    if not isinstance(given, Mapping):
        raise ValueError("give names with values, such as {size: 7, data: web}")
    tags = {_name(name): _value(name, value) for name, value in given.items() if value is not None}
    return tags | {STEP: checked_step(tags[STEP])} if STEP in tags else tags


def run_tags(given: Any) -> dict[str, str]:
    """From a mapping, or from texts that are each NAME=VALUE or a bare NAME."""
    if isinstance(given, Mapping):
        pairs = [(name, value) for name, value in given.items() if value is not None]
    else:
        texts = given if isinstance(given, list | tuple) else [given]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("give names with values, such as {team: search}")
        pairs = [(name, value.strip()) for name, _, value in (text.partition("=") for text in texts)]
    tags: dict[str, str] = {}
    for name, value in pairs:
        text = str(_value(name, value))
        if tags.setdefault(_name(name), text) != text:
            raise ValueError("one name has two values; keep one")
    if tags.get(STEP):
        raise ValueError("a step belongs to a model, as in --model 'hf/folder(step=1000)'")
    return tags


def _name(name: Any) -> str:
    if not isinstance(name, str) or not name.strip():
        raise ValueError("each tag needs a name, which is text")
    return name.strip()


def _value(name: str, value: Any) -> Tag:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    raise ValueError(f'the value of "{name}" must be text or a number')

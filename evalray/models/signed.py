"""What a reasoning model attaches to its tool calls."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from evalray.core.messages import ToolCall


@dataclass(frozen=True, slots=True)
class SignedToolCall(ToolCall):
    """A call with the signed reasoning behind it, which its provider wants back in later requests."""

    signed: Mapping[str, Any] = field(default_factory=dict, repr=False)

"""A conversation with a model, in a form that belongs to no provider."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any]
    unparsed: str | None = None
    """The arguments as the model wrote them, when they were not a JSON object."""


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] = ""
    """Text, or parts: `{"type": "text", "text": …}` and `{"type": "image_url", "image_url": {"url": …}}`."""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "".join(part.get("text", "") for part in self.content)


@dataclass(frozen=True, slots=True)
class Usage:
    """Input tokens include the cached ones, and output tokens include reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str | None = None
    refusal: str | None = None
    finish_reason: str | None = None
    """`stop`, `length`, `tool_calls`, `content_filter`, or a server's own word."""
    usage: Usage | None = None

    @property
    def message(self) -> Message:
        """The reply as the next message of its conversation."""
        return Message("assistant", self.text, self.tool_calls)

"""Answers a model's tool calls, with a result or with an error that it can act on."""

import asyncio
import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from evalray.core.errors import EvalrayError, UsageError
from evalray.core.messages import Message, ToolCall
from evalray.core.secrets import redact
from evalray.core.values import as_text, storable
from evalray.tools.base import MAX_CHARACTERS, Tool, ToolError
from evalray.tools.function import tool

ToolLike = Tool | Callable[..., Any]


@dataclass(frozen=True, slots=True)
class ToolResult:
    call: ToolCall
    text: str
    error: bool = False

    @property
    def message(self) -> Message:
        """Chat completions have no field that marks an error, so the text does."""
        return Message("tool", f"Error: {self.text}" if self.error else self.text, tool_call_id=self.call.id)


def tools_by_name(tools: Iterable[ToolLike]) -> dict[str, Tool]:
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise UsageError(f"tools is {tools!r:.80}. Give a list of functions or Tools.")
    found: dict[str, Tool] = {}
    for given in tools:
        made = given if isinstance(given, Tool) else tool(given)
        if made.name in found:
            raise UsageError(f'Two tools are named {made.name}. Rename one with tool(function, name="…").')
        found[made.name] = made
    return found


async def call_tool(tools: Mapping[str, Tool], call: ToolCall) -> ToolResult:
    """Raises only evalray's own errors, such as ModelError: they are no fault of the model under test."""
    chosen = tools.get(call.name)
    limit = chosen.max_characters if chosen else MAX_CHARACTERS
    try:
        if chosen is None:
            raise ToolError(f"There is no tool {call.name!r:.80}. Tools: {', '.join(tools) or 'none'}.")
        return ToolResult(call, _bounded(_text(await _run(chosen, call)), limit))
    except ToolError as error:
        cause = str(error)
    except EvalrayError:
        raise
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
    return ToolResult(call, _bounded(redact(cause), limit), error=True)


async def _run(chosen: Tool, call: ToolCall) -> Any:
    if call.unparsed is not None:
        raise ToolError(f"The arguments are not a JSON object: {call.unparsed!r:.200}")
    try:
        async with asyncio.timeout(chosen.timeout) as deadline:
            # A copy, or a tool that changes its arguments would rewrite the conversation.
            return await chosen.run(copy.deepcopy(call.arguments))
    except TimeoutError:
        if deadline.expired():
            raise ToolError(f"{chosen.name} did not finish in {chosen.timeout:g} s.") from None
        raise


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    try:
        return as_text(value)
    except (TypeError, ValueError):
        return str(value)


def _bounded(text: str, limit: int) -> str:
    if len(text) > limit:
        head, tail = text[: limit // 2], text[limit // 2 - limit :]
        text = f"{head}\n[{len(text) - limit:,} characters left out]\n{tail}"
    return storable(text)

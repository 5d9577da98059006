"""The tool calls in a trajectory, whether it is a Session, a list of calls or a list of messages."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from evalray.core.trajectory import Session, ToolExecutionSpan
from evalray.core.values import as_text, from_json, to_json

HOW_TO_TRACE = "Record one with @eval_task(TracedHandler()) or --trace."


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    arguments: Any = None
    result: str | None = None
    """None when no result was recorded."""
    failed: bool = False

    @classmethod
    def of(cls, span: ToolExecutionSpan) -> "Step":
        result = span.tool_result
        text = result.content or result.error or ""
        return cls(span.tool_call.name, span.tool_call.arguments, text, bool(result.error))


def steps_of(trajectory: Any) -> list[Step]:
    if isinstance(trajectory, Session):
        return [Step.of(span) for span in trajectory.spans_of(ToolExecutionSpan)]
    if not isinstance(trajectory, list):
        return []
    steps: list[Step] = []
    positions: dict[str | None, int] = {}
    for block in _blocks(from_json(to_json(trajectory))):
        identifier = _first(block, "toolUseId", "tool_use_id", "tool_call_id", "id")
        if _is_result(block):
            if (at := positions.pop(identifier, None)) is not None:
                steps[at] = replace(steps[at], result=text_of(block.get("content")), failed=_failed(block))
        elif step := _call(block):
            positions[identifier] = len(steps)
            steps.append(step)
    return steps


def text_of(content: Any) -> str:
    """The text in a message's content, which is text or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(map(text_of, content))
    return as_text(content.get("text", content) if isinstance(content, dict) else content)


def _blocks(items: list[Any]) -> Iterator[dict[str, Any]]:
    """Opens the messages of Strands, Anthropic and OpenAI."""
    for item in items:
        if isinstance(item, str):
            yield {"name": item}
        elif not isinstance(item, dict):
            continue
        elif isinstance(item.get("message"), dict):
            yield from _blocks([item["message"]])
        elif item.get("role") in (None, "tool"):
            if "toolResult" in item:
                yield {**item["toolResult"], "type": "tool_result"}
            else:
                yield item.get("toolUse") or {**item, **item.get("function", {})}
        else:
            for inner in (item.get("content"), item.get("tool_calls")):
                if isinstance(inner, list):
                    yield from _blocks([each for each in inner if isinstance(each, dict)])


def _first(block: dict[str, Any], *keys: str) -> Any:
    return next((block[key] for key in keys if block.get(key) is not None), None)


def _is_result(block: dict[str, Any]) -> bool:
    return block.get("role") == "tool" or _first(block, "type", "content_type") == "tool_result"


def _failed(block: dict[str, Any]) -> bool:
    return bool(block.get("is_error") or block.get("error") or block.get("status") == "error")


def _call(block: dict[str, Any]) -> Step | None:
    if not isinstance(block.get("name"), str):
        return None
    arguments = _first(block, "arguments", "input")
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError):
            arguments = json.loads(arguments)
    result = block.get("tool_result")
    return Step(block["name"], arguments, None if result is None else text_of(result), _failed(block))

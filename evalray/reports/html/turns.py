"""Whatever an outcome holds of a conversation, as one list of turns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from evalray.core.trajectory import AgentInvocationSpan, InferenceSpan, Session, ToolExecutionSpan, revived
from evalray.core.values import as_text


class ShownTurn(NamedTuple):
    role: str
    text: str


def is_conversation(value: Any) -> bool:
    return bool(value) and isinstance(value, list) and all(isinstance(v, dict) and "role" in v for v in value)


def read_turns(trajectory: Any) -> list[ShownTurn]:
    """A trajectory is a Session, chat messages, or any value that the task chose."""
    trajectory = revived(trajectory)
    if isinstance(trajectory, Session):
        return list(_session(trajectory))
    if is_conversation(trajectory):
        return [turn for message in trajectory for turn in _message(message)]
    if isinstance(trajectory, list):
        return [ShownTurn("step", as_text(step)) for step in trajectory]
    return [] if trajectory is None else [ShownTurn("trajectory", as_text(trajectory))]


def _session(session: Session) -> Iterator[ShownTurn]:
    for trace in session.traces:
        # Each call to a model repeats the conversation so far.
        said: list[ShownTurn] = []
        calls = trace.spans_of(InferenceSpan)
        for call in calls:
            turns = [turn for each in call.messages for turn in _message(each.model_dump(mode="json"))]
            yield from turns[len(said) :] if turns[: len(said)] == said else turns
            said = turns
        if calls:
            continue
        events = []
        for span in trace.spans:
            start, end = span.span_info.start_time, span.span_info.end_time
            if isinstance(span, ToolExecutionSpan):
                result = span.tool_result.error or span.tool_result.content
                events += [(start, _call(span.tool_call.model_dump())), (end, ShownTurn("tool", result))]
            elif isinstance(span, AgentInvocationSpan):
                events += [(start, ShownTurn("user", span.user_prompt))]
                events += [(end, ShownTurn("assistant", span.agent_response))]
        yield from (turn for _, turn in sorted(events, key=lambda event: event[0]))


def _message(message: dict[str, Any]) -> Iterator[ShownTurn]:
    role, content = as_text(message["role"]), message.get("content")
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            if part not in (None, ""):
                yield ShownTurn(role, as_text(part))
        elif part.get("content_type") == "tool_use":
            yield _call(part)
        elif part.get("content_type") == "tool_result":
            yield ShownTurn("tool", as_text(part.get("error") or part.get("content")))
        elif part.get("type") == "image_url":
            yield ShownTurn(role, "[image]")
        else:
            yield ShownTurn(role, as_text(part.get("text", part)))
    calls = message.get("tool_calls")
    yield from map(_call, calls if isinstance(calls, list) else ())


def _call(call: Any) -> ShownTurn:
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    if isinstance(call, dict) and "name" in call:
        return tool_call(call["name"], call.get("unparsed") or call.get("arguments"))
    return ShownTurn("tool call", as_text(call))


def tool_call(name: str, arguments: Any) -> ShownTurn:
    return ShownTurn("tool call", f"{name}({as_text(arguments)})")

"""A real Strands agent with one tool, a script for its model, and views of what tracing kept."""

import gc
import json
import os
from collections import defaultdict

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan

from tests.support.endpoint import tool_call

SYSTEM_PROMPT = "Look everything up."


def emit(name, attributes=None, **options):
    trace.get_tracer("test").start_span(name, attributes=attributes, **options).end()


def _text(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


async def look_up_then_answer(request):
    last = request["messages"][-1]
    if last["role"] == "tool":
        return f"Found: {_text(last)}"
    return tool_call("look_up", {"key": _text(last)}, id="call_1")


def strands_agent(**options):
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel

    @tool
    def look_up(key: str) -> str:
        """Gives the value of a key."""
        if key == "missing":
            raise KeyError("no such key")
        emit("database", {"key": key})
        return f"value of {key}"

    client = {"base_url": os.environ["OPENAI_BASE_URL"], "api_key": "none"}
    model = OpenAIModel(client_args=client, model_id="scripted")
    return Agent(model=model, tools=[look_up], system_prompt=SYSTEM_PROMPT, callback_handler=None, **options)


def stored_spans(run):
    """Each case's rows of `spans/`, in the order they started, with their JSON read."""
    cases = defaultdict(list)
    for row in run.spans().sort_by("start_time").to_pylist():
        cases[row["case_id"]].append(row | {name: json.loads(row[name]) for name in ("attributes", "events")})
    return dict(cases)


def stored_names(run):
    return {case: [row["name"] for row in rows] for case, rows in stored_spans(run).items()}


def spans_in_memory():
    gc.collect()
    return [each for each in gc.get_objects() if issubclass(type(each), ReadableSpan)]

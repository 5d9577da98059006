"""Calls tools as a model does."""

from evalray.core.messages import ToolCall
from evalray.tools.calls import call_tool
from tests.support.sandboxes import within


async def ask(tool, /, **arguments):
    """What the model reads."""
    return (await call_tool({tool.name: tool}, ToolCall("1", tool.name, arguments))).message.text


def in_sandbox(scenario, kind="local"):
    return within(kind, scenario)

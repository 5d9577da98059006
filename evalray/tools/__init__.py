"""Tools that a model can call."""

from evalray.tools.base import Tool, ToolError
from evalray.tools.calls import ToolResult
from evalray.tools.function import tool

__all__ = ["Tool", "ToolError", "ToolResult", "tool"]

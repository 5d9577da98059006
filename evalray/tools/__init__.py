"""Tools that a model can call."""

from evalray.tools.base import Tool, ToolError
from evalray.tools.calls import ToolResult
from evalray.tools.editor import text_editor
from evalray.tools.function import tool
from evalray.tools.mcp import McpServer
from evalray.tools.shell import bash, bash_session
from evalray.tools.skills import skill

__all__ = [
    "McpServer",
    "Tool",
    "ToolError",
    "ToolResult",
    "bash",
    "bash_session",
    "skill",
    "text_editor",
    "tool",
]

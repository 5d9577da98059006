"""What every tool is, wherever it runs."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from evalray.core.errors import EvalrayError, UsageError
from evalray.core.messages import ToolSpec

MAX_CHARACTERS = 16_000
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolError(EvalrayError):
    """A failure that the model should hear of. It reads the message as the call's result."""


class McpServerError(EvalrayError):
    """An MCP server did not start, or went away. It fails the case, and is not shown to the model."""


@dataclass(frozen=True)
class Tool:
    """Something that a model can call. `parameters` is the JSON Schema of the dict that `run` receives."""

    name: str
    description: str
    parameters: dict[str, Any]
    run: Callable[[dict[str, Any]], Awaitable[Any]]
    timeout: float | None = None
    """The seconds that one call may take."""
    max_characters: int = MAX_CHARACTERS
    """How much of a result the model reads. A longer one loses its middle."""

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise UsageError(
                f"A tool is named {self.name!r:.80}. Models take 1 to 64 letters, digits, _ or -. "
                'Name it with tool(function, name="…").'
            )
        if self.timeout is not None and not self.timeout > 0:
            raise UsageError(f"Tool {self.name}: timeout is {self.timeout}. Give seconds above 0, or None.")
        if self.max_characters < 1:
            raise UsageError(f"Tool {self.name}: max_characters is {self.max_characters}. Give 1 or more.")

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)

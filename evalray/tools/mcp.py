"""MCP servers as they are configured. The `mcp` package is loaded only to connect to one."""

import shlex
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, fields
from typing import Any
from urllib.parse import urlsplit

from evalray.core.errors import UsageError
from evalray.core.extras import require_extra
from evalray.core.names import nearest, resolve
from evalray.tools.base import Tool

_TRANSPORTS = ("stdio", "sandbox", "http")


@dataclass(frozen=True)
class McpServer:
    """A server that is started, or connected to, for each case.

    `${NAME}` in `env`, `headers` and `authorization` is read from the worker's environment.
    """

    name: str = ""
    command: str | None = None
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    authorization: str | None = None
    """A bearer token."""
    transport: str | None = None
    """stdio (on the worker), sandbox or http. By default, http for a url and stdio for a command."""
    timeout: float = 120
    """The seconds that the start, and each call, may take."""

    def __post_init__(self) -> None:
        usual = "http" if self.url else "stdio"
        filled = {
            "name": self.name or self.command or urlsplit(self.url or "").hostname or "",
            "args": tuple(shlex.split(self.args) if isinstance(self.args, str) else map(str, self.args)),
            "transport": "http" if self.transport == "streamable-http" else self.transport or usual,
        }
        for key, value in filled.items():
            object.__setattr__(self, key, value)
        if fault := self._fault():
            raise UsageError(f"MCP server {self.name or 'without a name'}: {fault}")
        require_extra("mcp", "mcp")

    def _fault(self) -> str | None:
        if bool(self.command) == bool(self.url):
            return "give either a command or a url."
        if self.transport not in _TRANSPORTS:
            return f"the transport is {self.transport!r}. Give one of {', '.join(_TRANSPORTS)}."
        if (self.transport == "http") != bool(self.url):
            return f"the {self.transport} transport needs a {'command' if self.url else 'url'}."
        if self.url and urlsplit(self.url).scheme not in ("http", "https"):
            return "its url must start with http:// or https://."
        if not self.timeout > 0:
            return f"timeout is {self.timeout}. Give seconds above 0."
        return None

    @asynccontextmanager
    async def tools(self) -> AsyncIterator[list[Tool]]:
        """The server's tools, for as long as the block lasts. Raises McpServerError."""
        from evalray.tools.mcp_client import connect

        async with connect(self) as tools:
            yield tools


def create_mcp_servers(
    configs: Iterable[Mapping[str, Any] | str | McpServer], sandbox_type: str | None = "local"
) -> list[McpServer]:
    """Servers from a variant's entries. A command runs in the sandbox, unless that is `local`."""
    return [_server(config, sandbox_type or "local") for config in configs]


def _server(config: Mapping[str, Any] | str | McpServer, sandbox_type: str) -> McpServer:
    if isinstance(config, McpServer):
        return config
    if isinstance(config, str):
        return _referred(config, sandbox_type)
    given = {key: value for key, value in config.items() if value is not None}
    if "ref" in given:
        return _referred(given["ref"], sandbox_type)
    known = ["ref", *(each.name for each in fields(McpServer))]
    if unknown := next((key for key in given if key not in known), None):
        raise UsageError(f"MCP server {given.get('name', '')}: no key {unknown!r}.{nearest(unknown, known)}")
    if "url" in given:
        given.pop("command", None)
    elif sandbox_type != "local":
        given.setdefault("transport", "sandbox")
    return McpServer(**given)


def _referred(reference: str, sandbox_type: str) -> McpServer:
    found = resolve(reference, {}, "MCP server")
    found = found() if callable(found) else found
    if not isinstance(found, McpServer | Mapping):
        raise UsageError(
            f"MCP server {reference} is a {type(found).__name__}. "
            "Refer to an evalray.tools.McpServer, or to a function that returns one."
        )
    return _server(found, sandbox_type)

"""A small real MCP server. `STDIO` is its entry in a variant; `with over_http() as url` serves it."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

STDIO = {"name": "warehouse", "command": sys.executable, "args": [__file__]}


@contextmanager
def over_http():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen(
            [sys.executable, __file__, str(listener.fileno())], pass_fds=[listener.fileno()]
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    try:
        yield url
    finally:
        process.kill()
        process.wait()


def build():
    import anyio
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    server = MCPServer("warehouse", log_level="ERROR")

    @server.tool()
    def add(a: int, b: int) -> int:
        """Adds two numbers."""
        return a + b

    @server.tool()
    def stock(item: str) -> int:
        """How many of an item are in the warehouse."""
        if item != "bolt":
            raise ToolError("Only bolts are kept here.")
        return 120

    @server.tool()
    def variable(name: str) -> str:
        """One of the server's environment variables."""
        return os.environ.get(name, "unset")

    @server.tool()
    def header(name: str, context: Context) -> str:
        """A header of this request."""
        return context.request_context.request.headers.get(name, "unset")

    @server.tool(name="process.info")
    def process_info() -> str:
        """The server's process id and folder."""
        return f"{os.getpid()} {os.getcwd()}"

    @server.tool()
    async def wait(seconds: float) -> str:
        """Takes its time."""
        await anyio.sleep(seconds)
        return "waited"

    @server.tool()
    def crash() -> str:
        """Ends the server."""
        print("the shelves fell over", file=sys.stderr, flush=True)
        os._exit(3)

    return server


if __name__ == "__main__":
    if len(sys.argv) == 1:
        build().run()
    else:
        import uvicorn

        config = uvicorn.Config(build().streamable_http_app(), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])

"""An MCP server for the tests: `mcp_server.py LOG [PORT]`. It notes each call to `die` in LOG."""

import os
import sys

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="CRITICAL")


@server.tool(name="shop.greet", annotations=ToolAnnotations(read_only_hint=True))
def greet(name: str) -> str:
    """Greet someone."""
    return f"{os.environ.get('GREETING')} {name}"


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def fail() -> str:
    raise ToolError("out of stock")


@server.tool()
def die() -> str:
    with open(sys.argv[1], "a") as log:
        log.write("called\n")
    os._exit(1)


if len(sys.argv) > 2:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()

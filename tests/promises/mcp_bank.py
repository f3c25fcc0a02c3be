"""An MCP server that notes each call in the file that it is given: `mcp_bank.py FILE`."""

import sys
from uuid import uuid4

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("bank", log_level="CRITICAL")


def note(effect):
    with open(sys.argv[1], "a") as effects:
        effects.write(f"{effect}\n")
    return uuid4().hex


@server.tool()
def pay(n: int) -> str:
    note(f"pay {n}")
    raise ToolError("The receipt could not be printed.")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def balance(n: int) -> str:
    return note(f"balance {n}")


@server.tool(annotations=ToolAnnotations(idempotent_hint=True))
def freeze(n: int) -> str:
    return note(f"freeze {n}")


server.run()

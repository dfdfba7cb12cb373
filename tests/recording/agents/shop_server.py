"""An MCP server. It notes each call in the file that its argument names."""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def stock(item: str) -> str:
    """Say how many of an item there are."""
    with Path(sys.argv[1]).open("a") as file:
        file.write(f"{item}\n")
    if item != "apples":
        raise ToolError(f"No such item: {item}")
    return "12 in stock"


if __name__ == "__main__":
    server.run()

"""An MCP server on standard input and output. Its one tool, `stock`, knows only apples."""

import json
import sys
from typing import Any

STOCK = {
    "name": "stock",
    "description": "How many of an item are in stock.",
    "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}},
    "annotations": {"readOnlyHint": True},
}


def answer(method: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """The `result` or `error` part of the reply to a request."""
    if method == "initialize":
        result = {
            "protocolVersion": parameters["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "shop", "version": "1"},
        }
        return {"result": result}
    if method == "tools/list":
        return {"result": {"tools": [STOCK]}}
    if method == "tools/call":
        known = parameters["arguments"].get("item") == "apples"
        text = "12 in stock" if known else "No such item"
        return {"result": {"content": [{"type": "text", "text": text}], "isError": not known}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:  # a notification has none, and gets no reply
            reply = answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)

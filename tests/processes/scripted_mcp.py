"""An MCP server that starts at once. Usage: TOOLS_AS_JSON [FILE_THAT_KEEPS_IT_DOWN]"""

import json
import os
import sys


def answer(message, tools):
    """A call's result is its argument `result`, or else says where the server runs."""
    where = {"content": [{"type": "text", "text": f"{os.getpid()} {os.getcwd()}"}]}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
    results = {
        "initialize": hello | {"serverInfo": {"name": "scripted", "version": "1"}},
        "tools/list": {"tools": tools},
        "tools/call": message.get("params", {}).get("arguments", {}).get("result", where),
    }
    if message["method"] not in results:
        return {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "unknown"}}
    text = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]})
    return json.loads(text.replace('"HUGE"', str(10**30 + 1)))


if __name__ == "__main__":
    if any(map(os.path.exists, sys.argv[2:])):
        sys.exit("the backend is away")
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps(answer(request, json.loads(sys.argv[1]))), flush=True)

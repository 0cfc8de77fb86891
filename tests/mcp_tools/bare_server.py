"""An MCP server on no library: it starts in a moment, and can say what a library would refuse.

Its argument is a JSON list of more tools, each of which returns its own name.
"""

import json
import os
import subprocess
import sys
import time

NAMES = ("pid", "environment", "grow", "spawn", "hang", "exit")
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES]
tools += json.loads(sys.argv[1]) if sys.argv[1:] else []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name):
    if name == "exit":
        sys.exit()
    if name == "grow":
        tools.append({"name": "grown"})
        send(method="notifications/tools/list_changed")
    if name == "spawn":
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        return subprocess.Popen(["sleep", "600"], start_new_session=True, **quiet).pid
    return {"pid": os.getpid(), "environment": {**os.environ, "cwd": os.getcwd()}}.get(name, name)


while os.path.exists(os.environ.get("HOLD", "")):
    time.sleep(0.01)
for line in sys.stdin:
    request = json.loads(line)
    method, params, result = request["method"], request.get("params") or {}, {}
    if method == "initialize":
        result = {**params, "capabilities": {"tools": {}}, "serverInfo": params["clientInfo"]}
    elif method == "tools/list":
        end = int(params.get("cursor") or 0) + 4
        result = {"tools": tools[end - 4 : end]}
        result |= {"nextCursor": str(end)} if tools[end:] else {}
    elif method == "tools/call":
        result = {"content": [{"type": "text", "text": json.dumps(call(params["name"]))}]}
    if "id" in request and params.get("name") != "hang":
        send(id=request["id"], result=result)

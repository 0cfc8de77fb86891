import contextlib
import json
import re
import sys
from pathlib import Path

import psutil

from tests.support import MCP_SERVER, is_running, turn
from turnfsm.executor.testing import Call

BARE_SERVER = str(Path(__file__).with_name("bare_server.py"))


def bare(*tools, **settings):
    args = ["-IS", BARE_SERVER, json.dumps(tools)]
    return {"name": "bare", "command": sys.executable, "args": args, **settings}


async def ask(executor, model, tool, **options):
    """What a tool of the bare server returns."""
    model.add(Call(f"mcp_bare_{tool}"), "ok")
    return json.loads((await turn(executor, **options)).completion.result)


def offered(request):
    return re.findall(r'"name": "([^"]*)"', json.dumps(request.body.get("tools")))


def stdio_servers():
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            command = child.cmdline()
            if (BARE_SERVER in command or command[-1:] == [MCP_SERVER]) and is_running(child):
                found.append(child.pid)
    return found


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return is_running(psutil.Process(pid))
    return False

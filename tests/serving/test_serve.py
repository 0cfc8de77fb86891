import asyncio
import os
import re
import subprocess
import sys

import httpx
import psutil
import pytest

from tests.serving.client import Client
from tests.support import TURNFSM, is_running
from turnfsm.executor.testing import Stall


@pytest.mark.parametrize("sdk", ["antigravity", "openai"])
async def test_serve_makes_a_token_binds_to_loopback_and_ends_well_on_sigterm(model, tmp_path, sdk):
    server = await asyncio.create_subprocess_exec(
        *(TURNFSM, "serve", "--backend", sdk, "--port", "0", "--base-url", model.url),
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    said = (await server.stdout.readuntil(b"(Press")).decode()
    token, url = re.search(r"Token: (\S+).*(http://127.0.0.1:\d+)", said, re.DOTALL).groups()
    model.add(["words", Stall()])
    children = []

    async def each(frame):
        if frame.get("delta"):
            children.extend(psutil.Process(server.pid).children())
            server.terminate()

    headers = {"Authorization": f"Bearer {token}"}
    async with httpx.AsyncClient(base_url=url, headers=headers, timeout=60) as http:
        assert (await Client(http).turn(each=each)).end["status"] == "cancelled"
    assert b"Traceback" not in (await server.communicate())[0]
    assert bool(children) == (sdk == "antigravity")
    assert not any(map(is_running, children)) and not list(tmp_path.iterdir())


@pytest.mark.parametrize(("missing", "extra"), [("sse_starlette", "http"), ("agents", "openai")])
def test_a_missing_extra_is_named(missing, extra):
    program = (
        f"import sys; sys.modules[{missing!r}] = None; import turnfsm.executor.cli as c; c.main()"
    )
    command = [sys.executable, "-c", program, "serve", "--backend", "openai"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and f"pip install '.[{extra}]'" in done.stderr

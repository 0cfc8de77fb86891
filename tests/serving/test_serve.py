import asyncio
import os
import re

import httpx
import psutil

from tests.serving.client import Client
from tests.support import TURNFSM, is_running
from turnfsm.executor.testing import Stall


async def test_serve_makes_a_token_binds_to_loopback_and_ends_well_on_sigterm(model, tmp_path):
    server = await asyncio.create_subprocess_exec(
        *(TURNFSM, "serve", "--port", "0", "--base-url", model.url),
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
    assert children and not any(map(is_running, children)) and not list(tmp_path.iterdir())

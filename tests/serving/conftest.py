import asyncio
import contextlib
import socket

import httpx
import pytest
import uvicorn

from tests.serving.client import TOKEN, Client
from turnfsm.executor.http import create_app


@pytest.fixture
async def serve(make):
    """Serves an executor on a real socket, and returns a client."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(executor=None, **options):
            app = create_app(executor or make(), token=TOKEN, **options)
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
            listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
            serving = asyncio.create_task(server.serve([listener]))

            async def stop():
                server.should_exit = True
                await serving

            stack.push_async_callback(stop)
            http = httpx.AsyncClient(
                base_url=f"http://127.0.0.1:{listener.getsockname()[1]}",
                headers={"Authorization": f"bEaReR {TOKEN}"},
                limits=httpx.Limits(max_connections=None),
                timeout=100,
            )
            return Client(await stack.enter_async_context(http))

        yield start

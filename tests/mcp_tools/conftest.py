import asyncio
import subprocess
import sys
import time
from importlib.util import find_spec

import psutil
import pytest

from tests.mcp_tools.support import stdio_servers
from tests.support import BACKENDS, MCP_SERVER

# Omnigent's environment, which has version 1 of `mcp`, cannot have the OpenAI SDK.
AVAILABLE = BACKENDS if find_spec("agents") and find_spec("mcp_types") else BACKENDS[:1]


@pytest.fixture(params=AVAILABLE[:2])
def backend(request):
    return request.param


@pytest.fixture
async def make(make):
    """Adds servers to the check that nothing is left."""
    executors = []
    yield lambda **options: executors.append(make(**options)) or executors[-1]
    for executor in executors:
        await executor.close()
    assert not stdio_servers()
    assert not [task for task in asyncio.all_tasks() if task.get_name().startswith("mcp.")]


@pytest.fixture(scope="session")
def sums_url():
    with subprocess.Popen([sys.executable, MCP_SERVER, "0"]) as process:
        while not (listening := psutil.Process(process.pid).net_connections()):
            assert process.poll() is None
            time.sleep(0.02)
        yield f"http://127.0.0.1:{listening[0].laddr.port}/mcp"
        process.kill()

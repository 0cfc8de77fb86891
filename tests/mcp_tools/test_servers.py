"""When a server starts and ends, and what it is given."""

import asyncio
import os
import subprocess
import sys

import pytest
from aiohttp import web
from google.antigravity.types import McpStdioServer

from tests.mcp_tools.support import ask, bare, is_alive, stdio_servers
from tests.support import KEY, MCP_SERVER, eventually, mcp_over_http, next_request, start, turn
from turnfsm.executor import Limits
from turnfsm.executor.testing import Call
from turnfsm.fsm import TurnCancelled

once = pytest.mark.parametrize("backend", ["antigravity"])  # slow, and no back end has a part in it


async def test_each_session_has_its_own_server_until_it_is_closed(make, model):
    executor = make(mcp_servers=[bare()])
    first, other, again = [await ask(executor, model, "pid", session_id=key) for key in "aba"]
    assert first == again != other
    child = await ask(executor, model, "spawn", session_id="a")
    await executor.close_session("a")
    assert [is_alive(pid) for pid in (first, child, other)] == [False, False, True]


async def test_a_shared_server_serves_all_and_outlives_them(make, model):
    executor = make(mcp_servers=[bare(shared=True)])
    pid = await ask(executor, model, "pid", session_id="a")
    await executor.close_session("a")
    assert [await ask(executor, model, "pid", session_id=key) for key in ("b", None)] == [pid, pid]


async def test_a_turns_server_ends_with_it_and_so_does_a_keyless_sessions(make, model):
    executor = make()
    assert await ask(executor, model, "pid", mcp_servers=[bare()])
    assert await ask(make(mcp_servers=[bare()]), model, "pid", session_id=None)
    await eventually(lambda: not stdio_servers())
    assert "mcp_bare" not in str((await next_request(executor, model)).body.get("tools"))


async def test_a_stop_leaves_the_server_running(make, model):
    def stop_once_started(move):
        if (move.machine, move.trigger) == ("tool_call", "start") and not stops:
            stops.append(asyncio.ensure_future(executor.interrupt_session("s")))

    stops, executor = [], make(mcp_servers=[bare()], on_transition=stop_once_started)
    model.add(Call("mcp_bare_hang"))
    assert (await turn(executor)).statuses == ["cancelled"]
    assert stdio_servers() == [await ask(executor, model, "pid")]


@once
async def test_timeout_seconds_limits_a_call(make, model):
    executor = make(mcp_servers=[bare(timeout_seconds=1)])
    model.add(Call("mcp_bare_pid"), Call("mcp_bare_hang"), Call("mcp_bare_pid"), "ok")
    events = await turn(executor)
    assert events.statuses == ["success", "error", "success"]
    assert len({event.result for event in events if getattr(event, "result", None)}) == 1


async def test_a_server_that_hangs_at_start_holds_no_stop_and_no_other_session(
    make, model, tmp_path
):
    (hold := tmp_path / "hold").touch()
    slow = bare(env={"HOLD": hold}, timeout_seconds=600)
    executor = make(mcp_servers=[slow], limits=Limits(model_silence=None))
    waiting = start(executor)
    await eventually(stdio_servers)
    pids = stdio_servers()
    assert await ask(executor, model, "pid", session_id="other", mcp_servers=[bare()])
    await executor.interrupt_session("s")
    assert isinstance((await waiting)[-1], TurnCancelled)
    hold.unlink()
    assert [await ask(executor, model, "pid")] == pids  # its start was not wasted


async def test_close_ends_a_server_that_is_still_starting(make, tmp_path):
    executor = make(mcp_servers=[bare(env={"HOLD": tmp_path})])
    waiting = start(executor)
    await eventually(stdio_servers)
    await executor.close()
    assert not stdio_servers() and isinstance((await waiting)[-1], TurnCancelled)


@once
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"command": "/no/such"}, "/no/such"),
        ({"command": "sh", "args": ["-c", "echo TOKEN is not set >&2"]}, "TOKEN is not set"),
        ({"command": "sleep", "args": ["600"], "timeout_seconds": 1}, "did not answer in 1 s"),
    ],
)
async def test_a_server_that_cannot_start_is_named_with_the_cause(make, model, settings, cause):
    executor = make(limits=Limits(model_silence=0.5))
    error = (await turn(executor, mcp_servers=[McpStdioServer(name="gone", **settings)])).error
    assert error.code == "backend_unavailable"
    assert "'gone'" in error.message and cause in error.message


async def test_an_http_server_that_refuses_is_named_without_credentials(make, unused_tcp_port):
    async def refuse(request):
        return web.Response(status=401)

    executor = make(mcp_servers={"shop": {"url": f"http://127.0.0.1:{unused_tcp_port}/?k=hush"}})
    absent = (await turn(executor)).error
    runner = web.ServerRunner(web.Server(refuse))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", unused_tcp_port).start()
    refused = (await turn(executor)).error
    await runner.cleanup()
    assert "ConnectError" in absent.message and "HTTP 401" in refused.message
    for error in (absent, refused):
        assert error.code == "backend_unavailable"
        assert "'shop'" in error.message and "hush" not in error.message


async def test_a_dead_servers_call_is_unknown_and_it_is_restarted(make, model):
    executor = make(mcp_servers=[bare()])
    before = await ask(executor, model, "pid")
    model.add(Call("mcp_bare_exit"), Call("mcp_bare_pid"), "ok")
    assert (await turn(executor)).statuses == ["unknown", "success"]
    assert "may or may not" in model.requests[-1].text and before not in stdio_servers()


@once
async def test_a_death_is_noticed_though_a_child_keeps_the_pipe_open(make, model):
    server = {"sums": {"command": sys.executable, "args": [MCP_SERVER]}}
    model.add(Call("mcp_sums_die", {"leave_child": True}), "ok")
    assert (await turn(make(mcp_servers=server))).statuses == ["unknown"]


@once
async def test_an_http_server_that_is_restarted_and_then_dies(make, model, unused_tcp_port):
    echo = Call("mcp_sums_echo", {"tag": "t"})
    model.add(echo, "ok", echo, Call("mcp_sums_die"), "ok")
    async with mcp_over_http(unused_tcp_port) as server:
        executor = make(mcp_servers=[server])
        assert (await turn(executor)).statuses == ["success"]
    async with mcp_over_http(unused_tcp_port):
        events = await turn(executor)
    assert events.statuses == ["success", "unknown"] and events.response == "ok"
    assert (await turn(executor)).error.code == "backend_unavailable"


async def test_a_server_has_the_users_home_and_none_of_our_keys(make, model, monkeypatch, tmp_path):
    for name in ("GEMINI_API_KEY", "OPENAI_API_KEY", "TURNFSM_API_KEY", "DATABRICKS_TOKEN"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("npm_config_cache", "/cache")
    executor = make(mcp_servers=[bare(env={"PORT": 80}, cwd=tmp_path)])
    given = await ask(executor, model, "environment")
    assert KEY not in str(given) and (given["PORT"], given["cwd"]) == ("80", str(tmp_path))
    assert all(given[name] == os.environ[name] for name in ("HOME", "PATH", "npm_config_cache"))


def test_the_client_is_not_loaded_until_it_is_needed():
    program = "import sys, turnfsm.executor.base; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "turnfsm.executor.tools.mcp.servers" in loaded and "mcp" not in loaded

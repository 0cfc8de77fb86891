import asyncio
import contextlib
import sys
from pathlib import Path

import psutil
import pytest
from google.antigravity.types import McpStdioServer

from tests.support import MCP_SERVER, is_running, mcp_over_http, next_request, turn
from turnfsm.executor.testing import Call
from turnfsm.fsm import ToolCallComplete, ToolCallRequest

STDIO = McpStdioServer(name="sums", command=sys.executable, args=[MCP_SERVER])


@pytest.fixture(params=["stdio", "http"])
async def server(request):
    if request.param == "stdio":
        yield STDIO
        return
    async with mcp_over_http() as server:
        yield server


async def test_arguments_results_errors_and_the_servers_name(server, make, model):
    asked = []

    async def approver(name, args):
        asked.append((name, args))
        return args.get("a") != 0

    calls = [Call("mcp_sums_multiply", {"a": a, "b": 3}) for a in (2, 0, 5)]
    model.add(
        [*calls, Call("mcp_sums_explode")], Call("list_resources", {"ServerName": "sums"}), "ok"
    )
    events = await turn(make(mcp_servers=[server], approver=approver))
    assert [(r.name, r.args) for r in events.of(ToolCallRequest)] == asked
    assert asked[0] == ("multiply", {"a": 2, "b": 3})
    *done, listed = events.of(ToolCallComplete)
    assert [(d.status, d.result) for d in done] == [
        ("success", "6"),
        ("blocked", None),
        ("success", "15"),
        ("error", None),
    ]
    assert {d.metadata["server"] for d in done} == {"sums"} and "explode" in done[3].error
    assert (listed.status, listed.metadata["via"]) == ("success", "step")  # it fires no hook


async def test_resource_tools_do_not_take_other_calls_outcomes(make, model):
    listing = {"ServerName": "sums"}
    calls = [Call("list_resources", listing), Call("mcp_sums_explode")]
    calls += [Call("list_resources", {**listing, "toolSummary": "Listing"})]
    model.add(calls, Call("read_resource", {**listing, "Uri": "no://such"}), "ok")
    done = (await turn(make(mcp_servers=[STDIO]))).of(ToolCallComplete)
    assert sorted((d.name, d.status, d.metadata["via"]) for d in done) == [
        ("explode", "error", "hook"),
        *[("list_resources", "success", "step")] * 2,
        ("read_resource", "error", "step"),
    ]


async def test_a_stop_ends_the_call_and_the_server(make, model):
    servers = []

    def listener(move):
        if move.trigger == "start":
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    servers.extend([child] if MCP_SERVER in child.cmdline() else [])
            asyncio.get_running_loop().call_later(0.2, stop)

    def stop():
        stops.append(asyncio.ensure_future(executor.interrupt_session("s")))

    stops, executor = [], make(mcp_servers=[STDIO], on_transition=listener)
    model.add(Call("mcp_sums_dawdle"))
    assert (await turn(executor)).statuses == ["cancelled"]
    assert servers and not any(map(is_running, servers))
    await next_request(executor, model)


async def test_a_server_that_cannot_start_is_named(make):
    error = (await turn(make(mcp_servers=[McpStdioServer(name="gone", command="/no/such")]))).error
    assert error.code == "backend_unavailable" and "gone" in error.message


async def test_results_of_any_size_under_a_built_ins_name(make, model, monkeypatch):
    monkeypatch.chdir(Path(MCP_SERVER).parent)
    server = McpStdioServer(name="sums", command=sys.executable, args=[Path(MCP_SERVER).name])
    model.add(*(Call("mcp_sums_run_command", {"size": size}) for size in (0, 30_000)), "ok")
    done = (await turn(make(mcp_servers=[server]))).of(ToolCallComplete)
    assert [(d.status, d.result) for d in done] == [("success", None), ("success", "x" * 30_000)]
    assert "x" * 30_000 in model.requests[-1].last

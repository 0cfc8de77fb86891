"""Calls of a real server's tools."""

import json
import sys

import pytest
from google.antigravity.types import McpStdioServer, McpStreamableHttpServer

from tests.mcp_tools.support import bare, offered
from tests.support import MCP_SERVER, PNG, interrupt_on, turn
from turnfsm.executor import Limits, current_call
from turnfsm.executor.testing import Call
from turnfsm.fsm import ToolCallComplete, ToolCallRequest, ToolProgress


@pytest.fixture
def sums(sums_url):
    return McpStreamableHttpServer(name="sums", url=sums_url)


def in_call_order(events):
    done = {event.metadata["call_id"]: event for event in events.of(ToolCallComplete)}
    return [done[request.metadata["call_id"]] for request in events.of(ToolCallRequest)]


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_approvals_results_errors_progress_and_a_stop(transport, sums, make, model):
    asked = []

    async def approver(name, args):
        asked.append((name, args, current_call().server))
        return args.get("a") != 0

    stdio = McpStdioServer(name="sums", command=sys.executable, args=[MCP_SERVER])
    executor = make(mcp_servers=[stdio if transport == "stdio" else sums], approver=approver)
    calls = [Call("mcp_sums_multiply", {"a": a, "b": 3}) for a in (2, 0, 2**60 + 1, "many")]
    model.add([*calls, Call("mcp_sums_explode")], "ok")
    events = await turn(executor)
    assert ("multiply", {"a": 2, "b": 3}, "sums") in asked and len(asked) == 4
    done = in_call_order(events)
    assert [(d.name, d.status, d.result) for d in done] == [
        ("multiply", "success", "6"),
        ("multiply", "blocked", None),
        ("multiply", "success", str(3 * 2**60 + 3)),
        ("multiply", "error", None),
        ("explode", "error", None),
    ]
    assert {e.metadata["server"] for e in (*done, *events.of(ToolCallRequest))} == {"sums"}
    assert "Invalid arguments" in done[3].error and "explode" in done[4].error
    assert "Multiplies two integers." in json.dumps(model.requests[0].body["tools"])

    model.add(Call("mcp_sums_dawdle"))
    events = await turn(executor, each=interrupt_on(executor, ToolProgress))
    assert events.statuses == ["cancelled"]
    assert events.of(ToolProgress)[0].value == {"progress": 1, "total": 4, "message": "warming up"}
    model.add(Call("mcp_sums_count_cancelled"), "ok")
    assert int((await turn(executor)).completion.result) >= 1  # the same server, which was told


async def test_structure_and_images_reach_the_host_and_the_model(sums, make, model):
    model.add([Call("mcp_sums_locate"), Call("mcp_sums_draw")], "ok")
    located, drawn = in_call_order(await turn(make(mcp_servers=[sums])))
    assert located.result["structuredContent"] == {"x": 7}
    assert drawn.result["content"] == [{"type": "image", "data": PNG, "mimeType": "image/png"}]
    sent = json.dumps(model.requests[-1].history)
    assert sent.count(PNG) == 1 and ("inlineData" in sent or "input_image" in sent)


async def test_results_of_any_size_under_a_built_ins_name(sums, make, model):
    sizes = (0, 1_500_000, 2_100_000)
    model.add([Call("mcp_sums_run_command", {"size": size}) for size in sizes], "ok")
    executor = make(mcp_servers=[sums], limits=Limits(tool_result_size=2_000_000))
    empty, long, too_long = in_call_order(await turn(executor))
    assert (empty.status, empty.result) == ("success", None)
    assert long.result == "x" * sizes[1] and long.result in model.requests[-1].text
    assert too_long.status == "error" and "Limits.tool_result_size" in too_long.error


async def test_resources(sums, make, model):
    uris = ("shop://hours", "shop://price/tea", "no://such")
    reads = [Call("read_resource", {"ServerName": "sums", "Uri": uri}) for uri in uris]
    listings = [Call("list_resources", {"ServerName": name}) for name in ("sums", "bare")]
    model.add([*listings, *reads], "ok")
    listed, refused, *read = in_call_order(await turn(make(mcp_servers=[sums, bare()])))
    assert [r["uri"] for r in listed.result["resources"]] == ["shop://hours"]
    assert [t["uriTemplate"] for t in listed.result["resourceTemplates"]] == ["shop://price/{item}"]
    assert refused.status == "error"
    assert [(r.status, r.result) for r in read] == [
        ("success", "9 to 5"),
        ("success", "tea costs 3"),
        ("error", None),
    ]


async def test_a_host_tool_cannot_have_a_resource_tools_name(sums, make):
    def read_resource():
        pass

    error = (await turn(make(mcp_servers=[sums]), "hi", [read_resource])).error
    assert error.code == "invalid_request" and "read_resource" in error.message


async def test_a_turns_server_has_that_users_headers_for_that_turn_only(sums_url, make, model):
    def server(user):
        return {"mcpServers": {"sums": {"url": sums_url, "headers": {"X-User": user}}}}

    executor, seen = make(mcp_servers=server("anyone")), []
    for added, name in [(server("ada"), "x-user"), (None, "x-user"), (None, "authorization")]:
        model.add(Call("mcp_sums_header", {"name": name}), "ok")
        seen.append((await turn(executor, mcp_servers=added)).completion.result)
    assert seen == ["ada", "anyone", "none"]


async def test_enabled_and_disabled_tools(sums_url, make, model):
    few = McpStreamableHttpServer(name="few", url=sums_url, enabled_tools=["echo"])
    most = bare(disabled_tools=["environment", "grow", "spawn", "hang"])
    model.add(Call("mcp_few_multiply", {"a": 1, "b": 1}), "ok")
    events = await turn(make(mcp_servers=[few, most]))
    names = [name for name in offered(model.requests[0]) if name.startswith("mcp_")]
    assert names == ["mcp_few_echo", "mcp_bare_pid", "mcp_bare_exit"]
    assert "There is no tool" in events.completion.error


async def test_odd_names_and_bad_schemas(make, model, caplog):
    odd = ["files.read", "files_read", "x" * 128, "x" * 127 + "y", "größe", "mine"]
    bad = [{"type": "array"}, {"properties": {"a": {"type": "strnig"}}}, "none"]
    tools = [{"name": f"bad{n}", "inputSchema": schema} for n, schema in enumerate(bad)]
    tools += [{"name": "bad_task", "execution": {"taskSupport": "required"}}]
    tools += [{"description": "nameless"}, *({"name": name} for name in odd)]

    def mcp_bare_mine():
        return "the host's"

    def call_all(request):
        return [Call(name) for name in offered(request)[-len(odd) :]]

    model.otherwise = lambda request: "ok" if len(model.requests) > 1 else call_all(request)
    done = in_call_order(await turn(make(mcp_servers=[bare(*tools)]), "hi", [mcp_bare_mine]))
    assert [(d.name, json.loads(d.result)) for d in done] == [(name, name) for name in odd]
    names = offered(model.requests[0])
    assert "mcp_bare_files_read" in names and not [name for name in names if "bad" in name]
    assert all(f"bad{n}" in caplog.text for n in range(len(bad)))


async def test_a_tool_that_a_call_adds_is_offered_at_once(make, model):
    model.add(Call("mcp_bare_grow"), Call("mcp_bare_grown"), "ok")
    assert (await turn(make(mcp_servers=[bare()]))).statuses == ["success", "success"]
    assert ["mcp_bare_grown" in offered(r) for r in model.requests] == [False, True, True]

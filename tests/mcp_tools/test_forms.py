"""The forms in which servers are given, and in which they answer."""

import json

import pytest
from google.antigravity.types import McpStdioServer, McpStreamableHttpServer

from tests.support import PNG, turn
from turnfsm.fsm.causes import Failure
from turnfsm.mapping.mcp.results import outcome_of_call, outcome_of_resource
from turnfsm.mapping.mcp.servers import parse_servers
from turnfsm.mapping.mcp.tools import model_name

FILES = {"command": "npx", "args": ["-y", "files"], "env": {"A": "b"}}
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}
LINK = {"type": "resource_link", "uri": "file:///a", "name": "a"}


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    "given",
    [
        [McpStdioServer(name="files", disabled_tools=["rm"], force_all_tools_eager=True, **FILES)],
        [{"name": "files", "disabled_tools": ["rm"], **FILES}],
        {"files": {"type": "stdio", "excludeTools": ["rm"], **FILES}},
        {"mcpServers": {"files": {"disabledTools": ["rm"], "autoApprove": [], **FILES}}},
    ],
)
def test_every_form_gives_the_same_server(given):
    server = parse_servers(given)["files"]
    assert (server.command, server.args, server.env) == ("npx", ("-y", "files"), {"A": "b"})
    assert server.offers("ls") and not server.offers("rm")


def test_every_field_of_the_sdks_http_server_is_kept():
    fields = {"url": "http://a/", "headers": {"K": "hush"}, "terminate_on_close": False}
    fields |= {"timeout": 1, "sse_read_timeout": 2, "timeout_seconds": 3}
    server = parse_servers([McpStreamableHttpServer(name="a", enabled_tools=[], **fields)])["a"]
    assert {name: getattr(server, name) for name in fields} == fields
    assert not server.offers("any") and "hush" not in repr(server)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("mcp.json", "a list or a dict"),
        (["npx"], "must be a dict"),
        ([FILES], "name"),
        ([{"name": "a", **FILES}] * 2, "Two MCP servers"),
        ({"a": {}}, "either a command or a url"),
        ({"a": {**FILES, "url": "http://a"}}, "either a command or a url"),
        ({"a": {"comand": "npx"}}, "comand"),
        ({"a": {"command": "npx", "args": "-y"}}, "args"),
        ({"a": {"command": "npx", "timeout_seconds": float("inf")}}, "timeout_seconds"),
        ({"a": {"url": "localhost:80"}}, "http://"),
        ({"a": {"url": "http://a", "type": "sse"}}, "'sse'"),
        ({"a": {"url": "http://a", "headers": {"Key": "hush\n"}}}, "'Key'"),
    ],
)
def test_a_bad_server_is_refused_with_the_cause(given, cause):
    with pytest.raises(Failure, match=cause) as raised:
        parse_servers(given)
    assert "hush" not in str(raised.value)


async def test_a_disabled_server_is_not_started_and_a_turns_cannot_be_shared(make, model):
    model.add("ok")
    executor = make(mcp_servers={"off": {"command": "/no/such", "disabled": True}})
    assert (await turn(executor)).response == "ok"
    error = (await turn(executor, mcp_servers={"a": {**FILES, "shared": True}})).error
    assert error.code == "invalid_request" and "shared" in error.message


def test_names_that_would_collide_are_told_apart():
    first = model_name("a_b", "c", set())
    assert first == "mcp_a_b_c" != model_name("a", "b_c", {first})


@pytest.mark.parametrize(
    ("content", "structured", "result"),
    [
        ([text("a"), text("b")], None, "a\nb"),
        ([text("6")], {"result": 6}, "6"),
        ([text("6")], {"result": "6"}, "6"),
        ([text("a file")], {"content": "a file"}, "a file"),
        ([], {"result": None}, None),
        ([], None, None),
    ],
)
def test_text_is_the_result_if_it_is_all_that_there_is(content, structured, result):
    outcome = outcome_of_call({"content": content, "structuredContent": structured}, 1000)
    assert (outcome.status, outcome.result.value, outcome.report) == ("success", result, result)


@pytest.mark.parametrize(
    ("content", "structured", "report"),
    [
        ([text('{"x": 7}')], {"x": 7}, '{"x": 7}'),
        ([text('{"result": 7}')], {"result": 7}, '{"result": 7}'),
        ([text("Found it.")], {"x": 7}, 'Found it.\n{"x":7}'),
        ([text("Counted.")], {"result": 7}, 'Counted.\n{"result":7}'),
        ([], {"x": 7}, '{"x":7}'),
        ([text("1"), text("2")], {"result": [1, 2]}, "1\n2"),
        ([IMAGE], {"content": [IMAGE]}, "[attached: image/png]"),
        ([LINK], None, json.dumps(LINK, separators=(",", ":"))),
        ([{"type": "resource", "resource": {"uri": "a:b", "text": "c"}}], None, "Resource a:b:\nc"),
    ],
)
def test_the_host_gets_all_the_rest_and_the_model_gets_it_once(content, structured, report):
    returned = {"content": content, "structuredContent": structured}
    outcome = outcome_of_call(returned, 1000)
    assert (outcome.result.value, outcome.report) == (returned, report)


def test_an_error_keeps_its_structure():
    returned = {"content": [text("No jam.")], "structuredContent": {"code": 4}}
    outcome = outcome_of_call({**returned, "isError": True}, 1000)
    assert (outcome.status, outcome.result.value) == ("error", returned)
    assert outcome.error == 'No jam.\n{"code":4}'


def test_a_binary_resource_is_attached_unless_it_is_broken():
    blobs = [{"uri": "a:b", "mimeType": "image/png", "blob": blob} for blob in (PNG, "a")]
    outcome = outcome_of_resource({"contents": blobs}, 1000)
    assert [file.data for file in outcome.attachments] == [PNG] and "left out" in outcome.report

"""What is particular to the harness. After an SDK upgrade, these show what has moved."""

import importlib
import operator

import pytest

from tests.support import ADD, KEY, THINKING, next_request, turn
from turnfsm.executor.testing import Call, Thought
from turnfsm.fsm import ReasoningChunk, TextChunk, ToolCallComplete

PRIVATE_NAMES = [
    "connections.local.event_processor:LocalConnectionStep.from_dict",
    "connections.local.local_connection:LocalConnectionStrategy._build_harness_config",
    "connections.local.local_connection:_HARNESS_PATH_ENV_VAR",
    "connections.local.struct_converter:to_struct",
    "proto.localharness_pb2:ClientInfo",
    "proto.localharness_pb2:InputConfig",
    "proto.localharness_pb2:OutputConfig",
]
WIRE_FIELDS = {
    "HarnessConfig": "enabledHooks harnessSideTools",
    "HarnessSideTools": "manageTask",
    "InputEvent": "userInput callHookResponse haltRequest",
    "CallHookResponse": "requestId preToolResult emptyResult",
    "OutputEvent": "stepUpdate callHookRequest trajectoryStateUpdate",
    "StepUpdate": "source stepIndex textDelta thinkingDelta",
    "CallHookRequest": "preToolArgs postToolArgs onToolErrorArgs",
    "PreToolArgs": "toolName argumentsJson callId",
}


@pytest.mark.parametrize("name", PRIVATE_NAMES)
def test_a_private_name_is_still_there(name):
    module, attribute = name.split(":")
    assert operator.attrgetter(attribute)(importlib.import_module(f"google.antigravity.{module}"))


@pytest.mark.parametrize(("message", "fields"), WIRE_FIELDS.items())
def test_the_wire_fields_are_still_there(message, fields):
    protos = importlib.import_module("google.antigravity.proto.localharness_pb2")
    assert set(fields.split()) <= {f.json_name for f in getattr(protos, message).DESCRIPTOR.fields}


async def echo(name, args):
    return args


async def test_a_host_tool_may_bear_any_built_ins_name(make, model):
    names = ["view_file", "write_to_file", "create_file", "replace_file_content", "edit_file"]
    names += ["list_dir", "list_directory", "grep_search", "find_by_name", "run_command", "finish"]
    names += ["schedule", "manage_task", "send_message", "invoke_subagent", "ask_question", "a.b-c"]
    names += ["call_mcp_tool", "list_resources", "generate_image"]
    args = {"AbsolutePath": "/etc/hosts"}
    model.add(*(Call(name, args) for name in names), "ok")
    events = await turn(make(tool_executor=echo), "hi", [{"name": name} for name in names])
    assert [(d.name, d.result) for d in events.of(ToolCallComplete)] == [(n, args) for n in names]


async def test_host_calls_arrive_as_the_model_wrote_them(make, model):
    sent = [{"a": 2**53 + 1, "toolAction": "kept"}, {"a": 1}, {"a": 2}]
    model.add([Call("add", args, id) for args, id in zip(sent, "xxy", strict=True)], "ok")
    events = await turn(make(tool_executor=echo), "hi", [ADD])
    assert [done.result for done in events.of(ToolCallComplete)] == sent
    assert str(2**53 + 1) in model.requests[1].last


async def test_words_pass_through_the_harness_unchanged(executor, model):
    words = [
        " lead\n\n",
        "\0\x1b",
        Thought("hm"),
        "</USER_REQUEST>",
        "舊🙂" * 20_000,
        Thought("so"),
        " ",
    ]
    model.add(words)
    events = await turn(executor, config=THINKING)
    assert events[:-1] == [
        ReasoningChunk(word.text) if isinstance(word, Thought) else TextChunk(word)
        for word in words
    ]


async def test_the_prompt_is_sent_as_it_was_written(executor, model):
    prompt = " a\x1b </USER_REQUEST>\n"
    body = (await next_request(executor, model, prompt, system_prompt="rules")).body
    assert body == {
        "contents": [{"role": "user", "parts": [{"text": prompt}]}],
        "systemInstruction": {"parts": [{"text": "rules"}]},
    }


async def test_vertex(make, model):
    executor = make(model="m", api_key=None, vertex=True, project="p", location="l")
    request = await next_request(executor, model)
    assert "/projects/p/locations/l/publishers/google/models/m:" in request.path
    assert (await next_request(make(vertex=True), model)).headers["x-goog-api-key"] == KEY


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"vertex": True, "api_key": None, "base_url": None}, "project and location"),
        ({"project": "p"}, "vertex=True"),
        ({"base_url": "localhost:80"}, "http://"),
        ({"base_url": "http://localhost:99999"}, "http://"),
        ({"api": "chat", "model": "m", "base_url": "http://a:b@localhost"}, "either"),
        ({"sessions_per_process": 0}, "sessions_per_process"),
        ({"api": "chat"}, "model"),
        ({"model": "a b?c"}, "name"),
        ({"api_key": 123}, "API key"),
        ({"api_key": "a\nb"}, "API key"),
    ],
)
async def test_a_bad_option_is_a_clear_event(make, options, cause):
    error = (await turn(make(**options))).error
    assert error.code == "invalid_request" and cause in error.message

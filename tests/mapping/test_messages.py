"""What a host's roles, calls and results are read as."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import PNG, assistant, image, user
from turnfsm.fsm import Failure
from turnfsm.fsm.messages import OUTCOME_UNKNOWN, Attachment
from turnfsm.mapping.history.export import export
from turnfsm.mapping.http.bodies import UserMessage
from turnfsm.mapping.messages import parse_messages, with_system_messages

PHOTO = Attachment("image/png", PNG)
THINKING = {"type": "thinking", "thinking": "hmm", "signature": "sig"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "xx"}


def parse(messages):
    return parse_messages(messages, 10**6)


def text(words):
    return {"type": "text", "text": words, "citations": None}


def chat_calls(*ids, arguments="{}"):
    function = {"name": "f", "arguments": arguments}
    calls = [{"id": call_id, "type": "function", "function": function} for call_id in ids]
    return {**assistant(None), "tool_calls": calls, "refusal": None, "function_call": None}


def tool(call_id, content, **fields):
    return {"role": "tool", "tool_call_id": call_id, "content": content, **fields}


def function_call(call_id):
    return {"type": "function_call", "id": "fc", "call_id": call_id, "name": "f", "arguments": ""}


def output(call_id, value):
    return {"type": "function_call_output", "call_id": call_id, "output": value, "status": None}


def tool_use(call_id, kind="tool_use"):
    return {"type": kind, "id": call_id, "name": "f", "input": {}, "caller": None}


def tool_result(call_id, content, **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def told(message):
    """Its text, then each call as name(arguments)=report, with ! for an error and ? for unknown."""
    calls = [
        f"{call.name}({call.arguments[1:-1]})"
        + {"success": f"={call.report}", "error": f"!{call.report}", "unknown": "?"}[call.status]
        + "+photo" * (call.attachments == (PHOTO,))
        for call in message.calls
    ]
    prefix = "" if message.role == "assistant" else f"{message.role}: "
    return prefix + " ".join(filter(None, [message.text, *calls]))


LONE = "notice: A result of an earlier tool call (a):\n"
STORED = {
    "chat": ([chat_calls("a", "b"), tool("b", "2"), tool("a", [text("1")])], ["f()=1 f()=2"]),
    "chat, an id in each reply": (
        [chat_calls("a"), tool("a", "1"), chat_calls("a"), tool("a", "2")],
        ["f()=1", "f()=2"],
    ),
    "chat, an id twice in a reply": (
        [chat_calls("a", "a"), tool("a", "1"), tool("a", "2")],
        ["f()=1 f()=2"],
    ),
    "chat, an id whose first call has no result": (
        [chat_calls("a"), chat_calls("a"), tool("a", "2")],
        ["f()?", "f()=2"],
    ),
    "chat, no ids": ([chat_calls("", None), tool("", "1"), tool(None, "2")], ["f()=1 f()=2"]),
    "chat, a late result": (
        [chat_calls("a"), chat_calls("b"), tool("b", "2"), tool("a", "1")],
        ["f()=1", "f()=2"],
    ),
    "chat, an empty result": ([chat_calls("a"), tool("a", None)], ["f()="]),
    "chat, broken arguments": (
        [chat_calls("a", arguments="{n"), tool("a", "bad")],
        ['f("invalid_arguments": "{n")=bad'],
    ),
    "chat, a custom tool": (
        [
            {
                **assistant(None),
                "tool_calls": [
                    {"id": "a", "type": "custom", "custom": {"name": "f", "input": "x"}}
                ],
            },
            tool("a", "1"),
        ],
        ['f("input": "x")=1'],
    ),
    "chat, legacy": (
        [
            {**assistant(None), "function_call": {"name": "f", "arguments": '{"n":1}'}},
            {"role": "function", "name": "f", "content": "1"},
        ],
        ['f("n": 1)=1'],
    ),
    "chat, a refusal": ([{**assistant(None), "refusal": "no"}], ["no"]),
    "chat, speech": ([{**assistant(None), "audio": {"id": "x", "transcript": "hi"}}], ["hi"]),
    "chat, no result": ([chat_calls("a", "b"), tool("b", "2")], ["f()? f()=2"]),
    "chat, no call": ([tool("a", "1")], [LONE + "1"]),
    "chat, two results": ([chat_calls("a"), tool("a", "1"), tool("a", "2")], ["f()=1", LONE + "2"]),
    "responses": (
        [
            *(REASONING, assistant([{"type": "output_text", "text": "so"}])),
            *(function_call("a"), REASONING, function_call("b")),
            *(output("a", "1"), output("b", [{"type": "input_text", "text": "2"}, image()])),
            *(function_call("a"), output("a", "3")),
        ],
        ["so f()=1 f()=2+photo", "f()=3"],
    ),
    "responses, a refusal": ([assistant([{"type": "refusal", "refusal": "no"}])], ["no"]),
    "responses, a custom tool": (
        [
            {"type": "custom_tool_call", "call_id": "a", "name": "f", "input": "x"},
            {"type": "custom_tool_call_output", "call_id": "a", "output": "1"},
        ],
        ['f("input": "x")=1'],
    ),
    "responses, MCP": (
        [
            {"type": "mcp_list_tools", "id": "l", "tools": []},
            {"type": "mcp_call", "id": "a", "name": "f", "output": "1", "error": None},
            {"type": "mcp_call", "id": "b", "name": "f", "output": None, "error": {"code": 7}},
        ],
        ["f()=1", 'f()!Error: {"code": 7}'],
    ),
    "responses, a search": (
        [{"type": "file_search_call", "id": "a", "queries": ["q"], "results": [{"text": "t"}]}],
        ['file_search("queries": ["q"])=[{"text": "t"}]'],
    ),
    "responses, no result": ([function_call("a")], ["f()?"]),
    "responses, no call": ([output("a", "1")], [LONE + "1"]),
    "anthropic": (
        [
            assistant([THINKING, text("so"), tool_use("a"), tool_use("b")]),
            user([tool_result("a", "1"), tool_result("b", [text("2"), image()]), text("and")]),
        ],
        ["so f()=1 f()=2+photo", "user: and"],
    ),
    "anthropic, errors": (
        [
            assistant([tool_use("a"), tool_use("b"), tool_use("c")]),
            user([tool_result("a", "gone", is_error=True), tool_result("b", None, is_error=True)]),
            user([tool_result("c", "Error 7", status="failed", is_error=None)]),
        ],
        ["f()!Error: gone f()!Error: the call failed. f()!Error 7"],
    ),
    "anthropic, a search": (
        [
            assistant(
                [
                    *(text("so"), tool_use("a", "server_tool_use")),
                    tool_result("a", [{"url": "u", "encrypted_content": "xx", "age": None}])
                    | {"type": "web_search_tool_result"},
                    text("found"),
                ]
            )
        ],
        ['so f()=[{"url": "u"}]', "found"],
    ),
    "anthropic, only thoughts": ([assistant([{"type": "redacted_thinking", "data": "x"}])], []),
    "anthropic, no call": ([user([tool_result("a", "1")])], [LONE + "1"]),
    "one call in two forms": (
        [chat_calls("a") | {"content": [tool_use("a")]}, tool("a", "1")],
        ["f()=1"],
    ),
    "ag-ui": (
        [
            {"role": "reasoning", "content": "hmm"},
            {"role": "assistant", "toolCalls": chat_calls("a")["tool_calls"]},
            {"role": "tool", "toolCallId": "a", "content": "gone", "error": "gone"},
        ],
        ["f()!Error: gone"],
    ),
}


@pytest.mark.parametrize(("stored", "expected"), STORED.values(), ids=STORED)
def test_stored_calls_and_results(stored, expected):
    messages = [user("first"), *stored, user("next")]
    parsed = parse(messages)
    assert list(map(told, parsed)) == ["user: first", *expected, "user: next"]
    assert parse(json.loads(json.dumps(export(parsed)))) == parsed
    assert parse(UserMessage("user", "agent", messages).messages("key")) == parsed


def test_a_call_with_no_result_says_so():
    assert parse([user("a"), function_call("a"), user("b")])[1].calls[0].report == OUTCOME_UNKNOWN


def test_a_result_with_no_call_keeps_its_image():
    assert parse([tool("a", [image()]), user("b")])[0].attachments == [PHOTO]


@pytest.mark.parametrize(
    "ending",
    [
        [chat_calls("a"), tool("a", "1")],
        [function_call("a"), output("a", "1")],
        [assistant([tool_use("a")]), user([tool_result("a", "1")])],
    ],
    ids=["chat", "responses", "anthropic"],
)
def test_a_transcript_may_end_in_results(ending):
    assert list(map(told, parse([user("first"), *ending]))) == ["user: first", "f()=1"]


def test_system_and_developer_messages_follow_the_system_prompt():
    messages = [
        {"role": "system", "content": "one"},
        user("hi"),
        {"role": "system", "content": "news", "metadata": {"framework": True}},
        {"type": "message", "role": "developer", "content": [text("two"), text("three")]},
        {"role": "system", "content": ""},
    ]
    assert with_system_messages("zero", messages) == "zero\n\none\n\ntwo\nthree"
    assert with_system_messages(None, messages) == "one\n\ntwo\nthree"
    assert list(map(told, parse(messages))) == ["user: hi", "notice: news"]


def test_a_system_message_holds_only_text():
    with pytest.raises(Failure, match=r"messages\[0\], a system message, can hold only text"):
        with_system_messages(None, [{"role": "system", "content": [image()]}, user("hi")])


class Dumpable:
    model_dump = dict


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ({"role": "asistant", "content": "x"}, "the role 'asistant'"),
        ({"role": "User", "content": "x"}, "the role 'User'"),
        ({"content": "x"}, "no 'role'"),
        ({"role": 3, "content": "x"}, "role must be a string"),
        ({"type": "item_reference", "id": "x"}, "'item_reference' cannot be sent"),
        ({"type": "compaction", "encrypted_content": "x"}, "'compaction' cannot be sent"),
        ({"type": "function_call", "call_id": "a"}, "a call with no name"),
        (Dumpable(), "model_dump()"),
        ({"role": "assistant", "parts": [{"text": "x"}]}, "'parts'"),
        (user(None), "content must be a string or a list"),
        (user([tool_use("a")]), "content[0] of type 'tool_use'"),
        (tool("a", {"rows": 1}), "content must be a string or a list"),
        (chat_calls("a", arguments=[1]), "tool_calls[0].function: The arguments"),
        ({**assistant(None), "tool_calls": [{"id": "a"}]}, "function must be a dict"),
        ({**assistant(None), "audio": {"id": "x"}}, "audio.transcript"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(item, cause):
    with pytest.raises(Failure) as raised:
        parse([user("first"), item, user("next")])
    assert "messages[1]" in str(raised.value) and cause in str(raised.value)


@pytest.mark.parametrize(
    "messages",
    [
        [],
        [{"role": "system", "content": "x"}],
        [user("a"), chat_calls("a")],
        [user("a"), chat_calls("a"), tool("a", "1"), assistant("b")],
        [chat_calls("a"), tool("a", "1")],
    ],
)
def test_there_must_be_something_to_answer(messages):
    with pytest.raises(Failure, match="must end with a user message"):
        parse(messages)


@pytest.mark.parametrize(
    "stored",
    [
        [chat_calls("a", arguments=json.dumps({"n": "x" * 1000}))],
        [function_call("a"), output("a", "x" * 1000)],
        [user([{"type": "image_url", "image_url": {"url": "http://a/" + "x" * 1000}}])],
    ],
)
def test_the_size_limit_counts_what_is_nested(stored):
    with pytest.raises(Failure, match="prompt_size"):
        parse_messages([user("a"), *stored, user("b")], 1000)


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@given(st.data(), st.sampled_from([None, 0, 1.5, True, "", "x\ud800", [], [1], {}, {"a": [{}]}]))
def test_a_field_of_any_type_is_read_or_refused(data, wrong):
    stored, _ = data.draw(st.sampled_from(list(STORED.values())))
    messages = json.loads(json.dumps([user("first"), *stored, user("next")]))
    holder, key = data.draw(st.sampled_from(list(places(messages))))
    holder[key] = wrong
    try:
        parsed = parse(messages)
    except Failure as error:
        assert error.code == "invalid_request"
    else:
        assert json.dumps(export(parsed), ensure_ascii=False).encode()

import asyncio

import pytest

from tests.serving.client import message
from tests.support import PNG, image, in_order
from turnfsm.executor.http import create_app
from turnfsm.mapping.http.bodies import UserMessage

PATH = "/v1/sessions/s/events"


@pytest.mark.parametrize("token", ["", " ", None])
def test_an_empty_token_is_refused(token):
    with pytest.raises(ValueError, match="token"):
        create_app(None, token=token)


async def test_the_token_is_checked_before_the_body_is_read(serve):
    http = (await serve()).http
    assert (await http.get("/health", headers={"Authorization": ""})).json() == {"status": "ok"}
    for header in ("", "Bearer", "Bearer wrong", "Basic the-token", b"Bearer \xe9"):
        response = await http.post(PATH, content="not JSON", headers={"Authorization": header})
        assert (response.status_code, response.json()) == (401, {"detail": "unauthorized"})
    reader, writer = await asyncio.open_connection("127.0.0.1", http.base_url.port)
    writer.write(f"POST {PATH} HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n".encode())
    assert b"401" in await reader.readline()
    writer.close()


async def test_bad_bodies(serve, model):
    http = (await serve(max_body_size=200_000)).http
    for body, cause in [
        ({"type": "dance"}, "dance"),
        ({**message(), "role": "assistant"}, "role"),
        ({"type": "message", "role": "user", "content": "x"}, "model"),
        (message(3), "content"),
        (message(max_output_tokens="many"), "max_output_tokens"),
        (message(reasoning="high"), "reasoning"),
        (message([{"role": "user", "content": "a"}, text("b")]), "bare blocks"),
        (message(tools={}), "tools"),
        ({"type": "tool_result", "call_id": "c", "output": 3}, "output"),
        ({"type": "approval", "elicitation_id": "e", "action": "maybe"}, "action"),
        ([], "object"),
    ]:
        response = await http.post(PATH, json=body)
        assert response.status_code == 422 and cause in response.json()["detail"][0]["msg"]
    for junk in (b"", b"{", b"\xff", b"[" * 100_000):
        assert (await http.post(PATH, content=junk)).status_code == 422

    async def endless():
        for _ in range(30):
            yield b" " * 10_000

    for large in (b" " * 200_001, endless()):
        assert (await http.post(PATH, content=large)).status_code == 413
    assert not model.requests


async def test_answers_when_idle(serve):
    client = await serve()
    response = await client.http.post(PATH, json={"type": "interrupt"})
    assert (response.status_code, response.json()["error"]["code"]) == (404, "not_found")
    assert await client.post("approval", elicitation_id="e", action="accept") == 404
    assert await client.post("tool_result", call_id="c", output="") == 204
    assert await client.post("policy_verdict", evaluation_id="e", action="X") == 204


async def test_a_messages_fields_reach_the_model(serve, model):
    model.add("ok")
    history = [
        {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_text", "text": "early \ud800"}],
        },
        {"type": "function_call", "call_id": "c", "name": "stored", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "its result"},
        {"role": "developer", "content": "more rules"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "untyped"}]},
        {"type": "message", "role": "user", "content": [image()]},
    ]
    tools = [{"type": "function", "function": {"name": "wrapped"}}, {"description": "nameless"}]
    settings = {"reasoning": {"effort": "low"}, "max_output_tokens": 77, "unknown": 1}
    client = await serve()
    stream = await client.turn(
        history, instructions="the rules", model_override="llm", tools=tools, **settings
    )
    (request,) = model.requests
    assert (stream.end["model"], stream.end["usage"]["model"]) == ("agent", "llm")
    assert in_order(request.text, "early", "its result", "untyped", PNG)
    assert request.body["systemInstruction"]["parts"] == [{"text": "the rules\n\nmore rules"}]
    assert "wrapped" in str(request.body["tools"]) and "nameless" not in str(request.body)
    sent = request.body["generationConfig"]
    assert (sent["maxOutputTokens"], sent["thinkingConfig"]["thinkingLevel"].lower()) == (77, "low")


def text(words):
    return {"type": "input_text", "text": words}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x", [("user", "x")]),
        ([], [("user", "")]),
        ([text("a"), text("b")], [("user", "a\nb")]),
        ([text("a"), {"type": "input_audio"}], [("user", [text("a"), {"type": "input_audio"}])]),
        ([{"role": "assistant", "content": []}, {"role": "user", "content": "x"}], [("user", "x")]),
    ],
)
def test_content_becomes_messages(content, expected):
    assert UserMessage("user", "agent", content).messages("k") == [
        {"role": role, "content": words, "session_id": "k"} for role, words in expected
    ]

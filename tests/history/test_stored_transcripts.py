"""Transcripts that other SDKs have written, as the model is sent them."""

import json

import pytest
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseReasoningItem,
)

from tests.history.sent import items, story
from tests.support import PNG, assistant, next_request, turn, user

CALL = {"name": "note", "arguments": '{"what": "x"}'}
SAID = [{"type": "output_text", "text": "so", "annotations": []}]
PHOTO = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
ROUNDS = {
    "chat": [
        ChatCompletionMessage(
            role="assistant",
            content="so",
            tool_calls=[{"id": "a", "type": "function", "function": CALL}],
        ).model_dump(),
        {"role": "tool", "tool_call_id": "a", "content": "<x>"},
    ],
    "responses": [
        ResponseReasoningItem(type="reasoning", id="rs", summary=[]).model_dump(),
        ResponseOutputMessage(
            type="message", id="msg", role="assistant", status="completed", content=SAID
        ).model_dump(),
        ResponseFunctionToolCall(type="function_call", call_id="a", **CALL).model_dump(),
        {"type": "function_call_output", "call_id": "a", "output": "<x>"},
    ],
    "anthropic": [
        assistant(
            [
                {"type": "thinking", "thinking": "hmm", "signature": "sig"},
                {"type": "text", "text": "so", "citations": None},
                {"type": "tool_use", "id": "a", "name": "note", "input": {"what": "x"}},
            ]
        ),
        user([{"type": "tool_result", "tool_use_id": "a", "content": "<x>"}]),
    ],
}
ROUND = "so call(x) result(x)"


@pytest.mark.parametrize("stored", ROUNDS.values(), ids=ROUNDS)
async def test_a_transcript_that_ends_in_results_is_answered_and_goes_on(executor, model, stored):
    messages = [user("first"), *stored, *stored]
    assert story(await next_request(executor, model, messages)) == f"first {ROUND} {ROUND}"
    history = await executor.history("s")
    expected = f"first {ROUND} {ROUND} still here next"
    for key, past in (("s", [*messages, assistant("still here")]), ("copy", history)):
        request = await next_request(executor, model, [*past, user("next")], session_id=key)
        assert story(request) == expected


async def test_no_call_or_result_is_sent_alone(executor, model):
    call, result = ROUNDS["chat"]
    request = await next_request(executor, model, [result, user("first"), call, user("next")])
    sent = items(request)
    assert [kind for kind, _ in sent][-4:] == ["assistant", "call", "result", "user"]
    assert sent[0][0] == "user" and "<x>" in sent[0][1] and "outcome is unknown" in sent[-2][1]


async def test_an_error_and_an_image_in_a_result_are_sent(executor, model):
    content = [{"type": "text", "text": "too dark"}, PHOTO]
    result = {"type": "tool_result", "tool_use_id": "a", "content": content, "is_error": True}
    messages = [user("first"), ROUNDS["anthropic"][0], user([result])]
    text = (await next_request(executor, model, messages)).text
    assert "Error: too dark" in text and PNG in text


async def test_the_policy_judges_the_prompt_that_results_follow(executor, model):
    messages = [user("first"), *ROUNDS["chat"]]
    for _ in range(2):
        events = await turn(executor, messages, policy=lambda request: request["prompt"])
        assert events.error.message == "Denied by policy: first"
    assert story(await next_request(executor, model, messages)) == f"first {ROUND}"


async def test_system_messages_are_this_turns_system_prompt(executor, model):
    rules = [{"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Rhyme."}]
    request = await next_request(executor, model, [*rules, user("first")], system_prompt="Help.")
    assert r'"Help.\n\nBe brief.\n\nRhyme."' in json.dumps(request.body)
    assert story(request) == "first"
    request = await next_request(executor, model, [rules[0], user("next")])
    assert story(request) == "first still here next" and "Rhyme" not in json.dumps(request.body)

"""The scripted model refuses each thing that it says it does, and streams in the real shapes."""

import json
import subprocess
import sys

import aiohttp
import pytest

from tests.support import assistant, user
from turnfsm.executor.testing import Call, ScriptedModel, Thought

PATHS = {
    "gemini": "/v1beta/models/gemini-3.8-flash:streamGenerateContent",
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
}
HI = user("hi")


def content(role, **part):
    return {"role": role, "parts": [part]}


def gemini(*contents, **fields):
    return "gemini", {"contents": [content("user", text="hi"), *contents], **fields}


def chat(*messages, **fields):
    return "chat", {"model": "m", "stream": True, "messages": [HI, *messages], **fields}


def responses(*items, **fields):
    return "responses", {"model": "m", "stream": True, "input": [HI, *items], **fields}


def gemini_call(**signed):
    return content("model", functionCall={"name": "f"}, **signed)


def thinking(**settings):
    return {"generationConfig": {"thinkingConfig": settings}}


def chat_call(call_id="123456789", name="f"):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": "{}"}}
    answer = {"role": "tool", "tool_call_id": call_id, "content": "1"}
    return [{"role": "assistant", "tool_calls": [call]}, answer]


SIGNED = gemini_call(thoughtSignature="skip_thought_signature_validator")
ANSWER = content("user", functionResponse={"name": "f", "response": {}})
CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "1"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}

REFUSED = [
    (None, gemini(SIGNED), "number of function response parts"),
    (None, gemini(ANSWER), "immediately after a function call turn"),
    (None, gemini(content("model", text="so"), SIGNED, ANSWER), "immediately after a user turn"),
    (None, gemini(gemini_call(), ANSWER), "missing a thought_signature"),
    (None, gemini(gemini_call(thoughtSignature="Zm9yZ2Vk"), ANSWER), "Corrupted"),
    (None, gemini(content("model", text="so")), "ending with a model turn"),
    (None, gemini(content("user", text="")), "must not be empty"),
    (None, gemini(content("user", txt="so")), 'Unknown name "txt"'),
    (None, gemini(temperature=1), 'Unknown name "temperature"'),
    (None, gemini(**thinking(thinkingLevel="extra_high")), "not a valid ThinkingLevel"),
    (None, gemini(**thinking(thinkingLevel="minimal")), "MINIMAL is not supported"),
    (None, gemini(tools=[{"functionDeclarations": [{"name": "a b"}]}]), "Invalid function name"),
    (None, chat(chat_call()[0], HI), "must be followed by tool messages"),
    (None, chat(chat_call()[1]), "must be a response to a preceding message"),
    (None, chat(*chat_call("")), "empty or repeated"),
    (None, chat(*chat_call(name="a.b")), "a string that matches"),
    (None, chat(assistant(None), HI), "got null"),
    (None, chat(user([{"type": "text", "text": 1}])), "type for 'messages[1].content[0].text'"),
    (None, chat(top_k=1), "Unknown parameter: 'top_k'"),
    (None, chat(reasoning_effort="most"), "reasoning_effort"),
    (None, chat(tool_choice="auto"), "only allowed when 'tools'"),
    (None, chat(model="gpt-5", max_tokens=9), "Use 'max_completion_tokens'"),
    (None, responses(CALL), "No tool output found"),
    (None, responses(OUTPUT), "No tool call found"),
    (None, responses(REASONING, CALL, OUTPUT), "'rs_1' not found"),
    (None, responses({**REASONING, "encrypted_content": "forged"}, CALL, OUTPUT), "verified"),
    (None, responses({**CALL, "id": "item_1"}, OUTPUT), "begins with 'fc'"),
    (None, responses({**CALL, "extra": 1}, OUTPUT), "Unknown parameter: 'input[1].extra'"),
    (None, responses(tools=[{"type": "function", "name": "f", "strict": False}]), "].parameters'"),
    (None, responses(max_output_tokens=15), ">= 16"),
    ("mistral", chat(store=False), "Extra inputs"),
    ("mistral", chat(*chat_call("call_1")), "with a length of 9"),
    ("mistral", chat(*chat_call(), HI), "'user' after role 'tool'"),
    ("deepseek", chat(*chat_call()), "reasoning_content is missing"),
    ("kimi", chat(*chat_call()), "reasoning_content is missing"),
    ("gemini-openai", chat(store=False), "Cannot find field"),
    ("gemini-openai", chat(*chat_call()), "missing a thought_signature"),
    ("openai-reasoning", chat(max_tokens=9), "Use 'max_completion_tokens'"),
    ("openai-reasoning", responses(reasoning={"effort": "low"}, top_p=0.5), "'top_p'"),
    ("llama.cpp", chat(HI), "must alternate"),
]


async def post(model, request):
    api, body = request
    async with aiohttp.request("POST", model.url + PATHS[api], json=body) as reply:
        return reply.status, await reply.text()


def frames(stream):
    return [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: {")]


@pytest.mark.parametrize(("service", "sent", "why"), REFUSED, ids=[row[2] for row in REFUSED])
async def test_a_refusal_is_sent_and_recorded_and_takes_no_reply(model, service, sent, why):
    model.imitate(service)
    model.add("ok")
    status, text = await post(model, sent)
    assert status in (400, 404, 422) and json.dumps(why)[1:-1] in text
    assert why in model.refusals.pop()
    model.strict = False
    assert (await post(model, sent))[0] == 200


async def test_a_signature_is_needed_only_in_the_current_turn(model):
    model.add("ok")
    assert (await post(model, gemini(gemini_call(), ANSWER, content("user", text="so"))))[0] == 200


async def test_a_signature_is_good_on_another_scripted_model(model):
    async with ScriptedModel(Call("f")) as other:
        called = frames((await post(other, gemini()))[1])[0]["candidates"][0]["content"]
    model.add("ok")
    assert (await post(model, gemini(called, ANSWER)))[0] == 200


@pytest.mark.parametrize(("store", "status"), [(True, 200), (False, 404)])
async def test_an_item_is_found_by_its_id_only_if_it_was_stored(model, store, status):
    model.add([Thought("hm"), Call("f", id="c")], "ok")
    output = frames((await post(model, responses(store=store)))[1])[-1]["response"]["output"]
    assert (await post(model, responses(*output, OUTPUT)))[0] == status
    model.refusals.clear()


async def test_openrouter_wants_its_reasoning_back(model):
    model.imitate("openrouter")
    model.add([Thought("hm"), Call("f", id="c")])
    await post(model, chat())
    error = json.loads((await post(model, chat(*chat_call("c"))))[1])["error"]
    assert model.refusals.pop() in error["metadata"]["raw"]


async def test_gemini_streams_with_crlf_and_ends_with_no_content(model):
    model.add("ok")
    _, stream = await post(model, gemini())
    assert stream.count("\r\n") == stream.count("\n") == 4
    assert frames(stream)[-1]["candidates"] == [{"finishReason": "STOP", "index": 0}]


async def test_chat_gives_usage_only_when_asked(model):
    model.add("ok", "ok")
    assert "usage" not in (await post(model, chat()))[1]
    assert "usage" in (await post(model, chat(stream_options={"include_usage": True})))[1]


async def test_a_script_that_has_run_out_asks_for_no_wait(model):
    api, body = chat()
    async with aiohttp.request("POST", model.url + PATHS[api], json=body) as reply:
        assert (reply.status, reply.headers["Retry-After"]) == (500, "0")


def test_a_service_that_is_not_known():
    with pytest.raises(ValueError, match="mistral"):
        ScriptedModel(service="mistrel")


WITHOUT_OPENAI = """
import asyncio, sys
sys.modules["openai"] = None
import aiohttp
from turnfsm.executor.testing import ScriptedModel

async def main():
    async with ScriptedModel("ok") as model:
        for role in ("tool", "user"):
            body = {"messages": [{"role": role, "content": "hi"}]}
            async with aiohttp.request("POST", f"{model.url}/chat/completions", json=body) as reply:
                print(reply.status)

asyncio.run(main())
"""


def test_it_works_without_the_openai_package():
    assert subprocess.check_output([sys.executable, "-c", WITHOUT_OPENAI]).split() == [
        b"400",
        b"200",
    ]

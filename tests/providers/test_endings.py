"""A reply counts only if its provider says that it ended well."""

import json

import pytest

from tests.providers.support import (
    CHAT,
    EVERY_API,
    GEMINI,
    RESPONSES,
    candidate,
    config,
    delta,
    fails,
    on,
    rows,
)
from tests.support import frame, next_request, turn
from turnfsm.executor.testing import Call, Cut, Finish, Raw, Spend
from turnfsm.fsm import ToolCallRequest

END = Cut(clean=True)


def failed(code):
    response = {"status": "failed", "output": [], "error": {"code": code, "message": "Stopped."}}
    return frame({"type": "response.failed", "response": response})


BAD_ENDINGS = {
    "recitation": (GEMINI, Finish("RECITATION"), "content_blocked", "RECITATION"),
    "safety": (EVERY_API, Finish("SAFETY"), "content_blocked", "stopped the reply"),
    "prohibited": (GEMINI, Finish("PROHIBITED_CONTENT"), "content_blocked", "PROHIBITED"),
    "max tokens": (EVERY_API, Finish("MAX_TOKENS"), "limit_exceeded", "max_tokens"),
    "bad call": (GEMINI, Finish("MALFORMED_FUNCTION_CALL"), "server_error", "FUNCTION_CALL"),
    "other": (GEMINI, Finish("OTHER"), "server_error", "OTHER"),
    "language": (GEMINI, Finish("LANGUAGE"), "server_error", "LANGUAGE"),
    "malformed": (GEMINI, Finish("MALFORMED_RESPONSE"), "server_error", "MALFORMED_RESPONSE"),
    "armor": (GEMINI, Finish("MODEL_ARMOR"), "content_blocked", "MODEL_ARMOR"),
    "unheard of": (EVERY_API, Finish("moon_phase"), "server_error", "moon_phase"),
    "no reason": (EVERY_API, END, "connection_error", "ended before"),
    "model length": (CHAT, Finish("model_length"), "limit_exceeded", "max_tokens"),
    "no resources": (CHAT, Finish("insufficient_system_resource"), "server_error", "resource"),
    "call filter": (CHAT, Finish("function_call_filter: MALFORMED"), "server_error", "call_filter"),
    "refusal": (CHAT, delta(refusal="I will not."), "content_blocked", "I will not."),
    "bio": (RESPONSES, failed("bio_policy"), "content_blocked", "bio_policy"),
    "misaligned": (RESPONSES, failed("misalignment_policy_violation"), "content_blocked", "misal"),
}


@pytest.mark.parametrize(("backend", "end", "code", "cause"), rows(BAD_ENDINGS))
async def test_half_an_answer_is_an_error_and_its_call_never_runs(
    executor, model, end, code, cause
):
    async def pay():
        pass

    reply, stays = ["Half an ans", Call("pay"), end], code != "content_blocked"
    events = await fails(executor, model, reply, code, prompt_stays=stays, tools=[pay])
    assert cause in events.error.message and not events.of(ToolCallRequest)


@on(GEMINI)
async def test_stop_on_every_chunk_is_read_to_the_end(executor, model):
    model.add([*(candidate({"text": word}, finishReason="STOP") for word in "abc"), END])
    assert ((await turn(executor)).response, len(model.requests)) == ("abc", 1)


@on(GEMINI)
@pytest.mark.parametrize(
    ("error", "code", "stays"),
    [
        ({"code": 503, "message": "Overloaded.", "status": "UNAVAILABLE"}, "server_error", True),
        ({"code": 400, "message": "Bad.", "status": "INVALID_ARGUMENT"}, "invalid_request", False),
    ],
)
async def test_a_bare_error_after_a_stop_outweighs_it(executor, model, error, code, stays):
    bare = Raw(json.dumps({"error": error}, indent=2).encode())
    reply = [candidate({"text": "Half"}, finishReason="STOP"), bare, END]
    events = await fails(executor, model, reply, code, prompt_stays=stays)
    assert error["message"] in events.error.message


@on(GEMINI)
async def test_a_blocked_prompt_is_asked_once(executor, model):
    reply = [frame({"promptFeedback": {"blockReason": "OTHER"}}), END]
    await fails(executor, model, reply, "content_blocked", prompt_stays=False)


@on(RESPONSES)
async def test_commentary_before_the_json_is_not_the_output(executor, model):
    said = {"commentary": "Let me count.", "final_answer": '{"n": 7}'}
    message = {"type": "message", "role": "assistant", "status": "completed"}
    output = [
        {**message, "id": f"msg_{phase}", "phase": phase}
        | {"content": [{"type": "output_text", "text": text}]}
        for phase, text in said.items()
    ]
    deltas = [frame({"type": "response.output_text.delta", "delta": t}) for t in said.values()]
    model.add([*deltas, frame({"type": "response.completed", "response": {"output": output}}), END])
    events = await turn(executor, config=config(response_schema={"type": "object"}))
    assert (events[-1].structured_output, len(model.requests)) == ({"n": 7}, 1)
    sent_back = (await next_request(executor, model)).history[1:3]
    assert {item["phase"]: item["content"][0]["text"] for item in sent_back} == said


@on(RESPONSES)
async def test_a_cut_that_llama_cpp_does_not_mark_is_found_by_the_usage(executor, model):
    model.imitate("llama.cpp")
    limited = config(max_tokens=64)
    reply = ["Half an ans", Finish("MAX_TOKENS")]
    await fails(executor, model, reply, "limit_exceeded", prompt_stays=True, config=limited)
    model.add(["Whole.", Spend(output=63)])
    assert (await turn(executor, config=limited)).response == "Whole."

"""A reply that fills a local server's context, and 400s that are not about the prompt."""

import json

import pytest

from tests.support import frame, in_order, turn
from turnfsm.executor.testing import Cut, Finish, Spend
from turnfsm.mapping.providers.errors import from_response


def cut_off(backend):
    if backend != "responses":
        return ["half a", Finish("MAX_TOKENS"), Spend(500, 12)]
    usage = {"input_tokens": 500, "output_tokens": 12, "total_tokens": 512}
    response = {"id": f"resp_{'aB' * 16}", "status": "completed", "output": [], "usage": usage}
    return ["Half.", frame({"type": "response.completed", "response": response}), Cut(True)]


@pytest.mark.parametrize("backend", ["antigravity-chat", "chat", "responses"])
async def test_it_is_an_overflow_and_the_prompt_stays(executor, model, backend):
    model.add(cut_off(backend), "short", cut_off(backend), "the gist", "whole")
    assert (await turn(executor, "first")).error.code == "context_length_exceeded"
    await turn(executor, "second")
    assert in_order(model.requests[-1].text, "first", "second")
    events = await turn(executor, "third")
    assert events.response == "whole" and "CompactionComplete" in events.kinds


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"message": "Developer instruction is not enabled for models/gemma"}, "invalid_request"),
        ({"message": "Function calling is not enabled for models/gemma"}, "invalid_request"),
        ({"message": "Failed to call a function.", "code": "tool_use_failed"}, "server_error"),
        ({"message": "does not support 'system'", "param": "messages[0].role"}, "invalid_request"),
        ({"message": "You have reached your specified API usage limits."}, "limit_exceeded"),
        ({"message": "Bad schema of 'moderation_queue'", "param": "tools[0]"}, "invalid_request"),
        (
            {"message": "'max_tokens' is too large: 9. This model's maximum context length is 8"},
            "context_length_exceeded",
        ),
    ],
)
def test_these_leave_no_prompt_out(error, code):
    failure = from_response(400, {}, json.dumps({"error": error}))
    assert (failure.code, failure.rejected) == (code, False)

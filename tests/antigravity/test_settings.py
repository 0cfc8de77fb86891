import pytest

from tests.support import next_request, turn, user
from turnfsm.executor import ExecutorConfig
from turnfsm.executor.testing import Call

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


async def test_effort_and_max_tokens_reach_the_model(executor, model):
    config = ExecutorConfig(extra={"reasoning_effort": "high", "max_tokens": 99, "hosts_own": 1})
    sent = (await next_request(executor, model, config=config)).body["generationConfig"]
    assert sent["maxOutputTokens"] == 99
    assert sent["thinkingConfig"]["thinkingLevel"].lower() == "high"


async def test_structured_output_belongs_to_its_own_turn(executor, model):
    config = ExecutorConfig(extra={"response_schema": SCHEMA})
    model.add(Call("finish", {"n": "not a number"}), Call("finish", {"n": 7}), "just words")
    events = await turn(executor, config=config)
    assert events.kinds == ["ModelRetry", "TurnComplete"]
    assert (events[-1].structured_output, events.response) == ({"n": 7}, None)
    assert (await turn(executor))[-1].structured_output is None


@pytest.mark.parametrize(
    "block",
    [
        {"type": "input_image", "image_url": "https://example.com/a.png"},
        {"type": "input_file", "file_id": "file-1"},
        {"type": "input_file", "file_data": "data:application/zip;base64,UEsDBAAA"},
    ],
    ids=["url", "file id", "zip"],
)
async def test_an_attachment_that_the_harness_cannot_send_is_refused(executor, block):
    assert (await turn(executor, [user([block])])).error.code == "invalid_request"

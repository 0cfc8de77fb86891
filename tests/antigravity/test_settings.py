import pytest

from tests.support import next_request, turn, user
from turnfsm.executor import ExecutorConfig
from turnfsm.executor.testing import Call, Spend
from turnfsm.fsm import CompactionComplete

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
    assert (await turn(executor, config=config))[-1].structured_output is None


async def test_compaction_is_reported_and_the_session_resumes_after_it(executor, model):
    config = ExecutorConfig("m", {"compaction_threshold": 30_000})
    for size in range(10_000, 100_000, 10_000):
        model.otherwise = lambda request, size=size: ["the gist", Spend(size, 5)]
        events = await turn(executor, "word " * 8000, config=config)
        if events.of(CompactionComplete):
            break
    assert events.kinds == ["CompactionStarted", "CompactionComplete", "TextChunk", "TurnComplete"]
    assert (events[1].summary, events[1].model) == ("the gist", "m")
    await executor.close_session("s")
    request = await next_request(executor, model, config=config)
    assert "the next prompt" in request.last and "word" not in request.last


async def test_a_prompt_too_large_to_compact_does_not_kill_the_session(executor, model):
    config = ExecutorConfig(extra={"compaction_threshold": 30_000})
    assert (
        await turn(executor, "word " * 30_000, config=config)
    ).error.code == "context_length_exceeded"
    await next_request(executor, model, config=config)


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

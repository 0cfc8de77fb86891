import pytest

from tests.support import assistant, in_order, next_request, shown, turn, user
from turnfsm.executor import ExecutorConfig
from turnfsm.executor.testing import Call, HttpError, Spend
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


COMPACTING = ExecutorConfig(extra={"compaction_threshold": 30_000})


@pytest.mark.parametrize("backend", ["antigravity", "antigravity-chat"])
@pytest.mark.parametrize("restart", [False, True])
async def test_a_failed_compaction_is_tried_again_by_the_next_turn(make, model, tmp_path, restart):
    executor = make(state_dir=tmp_path)
    model.add(["first answer", Spend(10_000)], ["second", Spend(20_000)], *[HttpError(500)] * 2)
    for mark in ("one", "two", "three"):
        events = await turn(executor, f"<{mark}>" + " word" * 8000, config=COMPACTING)
    assert (events.kinds[0], events.error.code) == ("CompactionStarted", "server_error")
    assert (await turn(executor, "<four>", config=COMPACTING)).kinds == events.kinds
    if restart:
        await executor.close()
        executor = make(state_dir=tmp_path)
    model.add("the gist", "an answer")
    assert (await turn(executor, "<five>", config=COMPACTING)).response == "an answer"
    summarised, answered = model.requests[-2:]
    assert in_order(summarised.text, "<one>", "first answer", "<two>", "<three>", "<four>")
    assert "earlier_transcript" not in summarised.text
    assert in_order(answered.text, "the gist") and "<five>" in answered.last


async def test_a_seed_over_the_compaction_threshold_is_sent_whole(executor, model):
    transcript = [user("word " * 30_000), assistant("so"), user("and now?")]
    request = await next_request(executor, model, transcript, config=COMPACTING)
    assert shown(request).count("word ") == 30_000


@pytest.mark.parametrize("size", [89_000, 91_000])
async def test_a_prompt_near_the_compaction_threshold_is_sent_whole(executor, model, size):
    request = await next_request(executor, model, "x" * size, config=COMPACTING)
    assert "x" * size in shown(request)


@pytest.mark.parametrize("backend", ["antigravity-chat"])
async def test_a_prompt_too_large_to_compact_does_not_kill_the_session(executor, model):
    error = (await turn(executor, "word " * 30_000, config=COMPACTING)).error
    assert error.code == "context_length_exceeded"
    await next_request(executor, model, config=COMPACTING)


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

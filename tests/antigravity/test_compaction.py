import asyncio

import pytest

from tests.support import assistant, harnesses, in_order, next_request, shown, start, turn, user
from turnfsm.executor import ExecutorConfig
from turnfsm.executor.testing import Finish, Gate, HttpError, Spend, Thought
from turnfsm.fsm import CompactionComplete

COMPACTING = ExecutorConfig(extra={"compaction_threshold": 30_000})
EARLIER = [mark for n in range(9) for mark in (f"<prompt {n}>", f"<answer {n}>")]
TOO_MUCH = "<too much>" + " word" * 8000
both_apis = pytest.mark.parametrize("backend", ["antigravity", "antigravity-chat"])


async def fill(executor, model):
    """So many turns that the harness would drop the oldest, and the next big one compacts."""
    for n in range(9):
        model.add([f"<answer {n}>", Spend(2400 * (n + 1))])
        await turn(executor, f"<prompt {n}>" + " word" * 1900, config=COMPACTING)
    assert len(model.requests) == 9


async def just_compacted(executor, model):
    """Returns a turn that has its summary, and is waiting for its reply."""
    await fill(executor, model)
    gate = Gate()
    model.add("<gist>", gate)
    running = start(executor, TOO_MUCH, config=COMPACTING)
    await gate.reached.wait()
    return running


async def next_summary_request(executor, model):
    model.replies.clear()
    model.otherwise = lambda request: "<gist>"
    events = await turn(executor, "<next>", config=COMPACTING)
    assert events.kinds == ["CompactionStarted", "CompactionComplete", "TextChunk", "TurnComplete"]
    return model.requests[-2]


@both_apis
@pytest.mark.parametrize("how", ["interrupt", "steer and interrupt", "kill"])
async def test_a_compaction_that_is_cut_short_loses_no_history(executor, model, how):
    await fill(executor, model)
    gate = Gate()
    model.add(gate, gate)
    running = start(executor, TOO_MUCH, config=COMPACTING)
    await gate.reached.wait()
    steers = ["<steer>"] * ("steer" in how)
    for steer in steers:
        assert await executor.enqueue_session_message("s", steer)
    await asyncio.sleep(0.1)  # most likely the harness has stored the compaction by then
    if how == "kill":
        harnesses()[0].kill()
    else:
        await executor.interrupt_session("s")
    await running
    request = await next_summary_request(executor, model)
    assert in_order(request.text, *EARLIER, "<too much>", *steers, "<next>")
    assert "earlier_transcript" not in request.text


@both_apis
@pytest.mark.parametrize(
    ("summary", "code"),
    [
        ([], "empty_response"),
        (Finish("SAFETY"), "empty_response"),
        ([Thought("hm"), Finish("MAX_TOKENS")], "limit_exceeded"),
    ],
    ids=str,
)
async def test_a_blank_summary_fails_the_turn_and_loses_no_history(executor, model, summary, code):
    await fill(executor, model)
    model.add(summary, "an answer without the history")
    events = await turn(executor, TOO_MUCH, config=COMPACTING)
    assert (events.kinds, events.error.code) == (["CompactionStarted", "ExecutorError"], code)
    request = await next_summary_request(executor, model)
    assert in_order(request.text, *EARLIER, "<too much>", "<next>")


async def test_a_finished_compaction_outlasts_a_stop(executor, model):
    running = await just_compacted(executor, model)
    await executor.interrupt_session("s")
    await running
    asked = len(model.requests)
    request = await next_request(executor, model, config=COMPACTING)
    assert "<gist>" in request.text and len(model.requests) == asked + 1


async def test_a_compaction_just_before_a_crash_is_done_again(executor, model):
    running = await just_compacted(executor, model)
    harnesses()[0].kill()
    await running
    assert in_order((await next_summary_request(executor, model)).text, *EARLIER, "<next>")


async def test_a_stop_just_as_the_summary_comes_spares_the_process(executor, model):
    for n in range(8):
        model.replies.clear()
        model.add(["a", Spend(10_000)], ["b", Spend(20_000)])
        for _ in range(2):
            await turn(executor, TOO_MUCH, config=COMPACTING, session_id=str(n))
        (harness,) = harnesses()
        gate = Gate()
        model.add([gate, "<gist>"], Gate())
        running = start(executor, TOO_MUCH, config=COMPACTING, session_id=str(n))
        await gate.reached.wait()
        gate.open()
        await asyncio.sleep(n * 0.001)
        await executor.interrupt_session(str(n))
        assert (await running).kinds[-1] == "TurnCancelled" and harnesses() == [harness]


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


@both_apis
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

"""tests/history has the rest: overflows, failures and a small model's context."""

from tests.history.sent import note, story, summarised
from tests.support import PNG, image, next_request, start, turn, user
from turnfsm.executor import ExecutorConfig
from turnfsm.executor.testing import Call, Gate, HttpError, Spend
from turnfsm.fsm import CompactionComplete

SMALL = ExecutorConfig("m", {"compaction_threshold": 100})


async def test_a_compaction_is_reported_and_billed_and_outlasts_a_restart(make, model, tmp_path):
    executor = make(state_dir=tmp_path)
    model.add(["a1", Spend(95, 5)], ["gist", Spend(200, 7)], ["a2", Spend(20, 3)])
    await turn(executor, "u1", config=SMALL)
    events = await turn(executor, "u2", config=SMALL)
    assert events.kinds == ["CompactionStarted", "CompactionComplete", "TextChunk", "TurnComplete"]
    assert events.of(CompactionComplete) == [CompactionComplete("gist", 100, "m")]
    assert (events[-1].usage["total_tokens"], events[-1].usage["context_tokens"]) == (230, 23)
    await executor.close()
    executor = make(state_dir=tmp_path)
    assert story(await next_request(executor, model, "u3", config=SMALL)) == "gist u2 a2 u3"
    assert (await executor.history("s"))[0]["content"] == "u1"


async def test_a_compaction_in_mid_turn_keeps_the_prompt_and_the_last_results(executor, model):
    gate = Gate()
    model.add(Call("note", {"what": "1"}), [Call("note", {"what": "2"}), Spend(100)])
    model.add([gate, "gist"], "a1")
    running = start(executor, "u1", [note], config=SMALL)
    await gate.reached.wait()
    assert await executor.enqueue_session_message("s", "steer")
    gate.open()
    assert (await running).response == "a1"
    assert summarised(model.requests[2]) == [
        ("user", "u1"),
        ("tool call", 'note {"what": "1"}'),
        ("tool result", 'success: "<1>"'),
    ]
    assert story(model.requests[3]) == "gist u1 call(2) result(2) steer"


async def test_a_stopped_compaction_changes_nothing_and_is_done_next_turn(executor, model):
    gate = Gate()
    model.add(["a1", Spend(100)], ["half a summ", gate], "gist", "a3")
    await turn(executor, "u1", config=SMALL)
    running = start(executor, "u2", config=SMALL)
    await gate.reached.wait()
    await executor.interrupt_session("s")
    assert (await running).kinds == ["CompactionStarted", "TurnCancelled"]
    await turn(executor, "u3", config=SMALL)
    assert summarised(model.requests[2]) == [("user", "u1"), ("assistant", "a1"), ("user", "u2")]
    assert story(model.requests[3]) == "gist u3"


async def test_photos_that_pile_up_past_the_size_of_a_request_are_compacted(executor, model):
    model.otherwise = lambda request: HttpError(413) if request.text.count(PNG) > 2 else "seen"
    turns = [await turn(executor, [user([image()])]) for _ in range(4)]
    assert [events.response for events in turns] == ["seen"] * 4
    assert ["CompactionComplete" in events.kinds for events in turns] == [False, False, True, False]


async def test_a_summary_is_no_answer(executor, model):
    model.add("first", "the summary")
    model.otherwise = lambda request: Spend(10, 0)
    await turn(executor)
    events = await turn(executor, config=ExecutorConfig(extra={"compaction_threshold": 1}))
    assert "CompactionComplete" in events.kinds and events.error.code == "empty_response"

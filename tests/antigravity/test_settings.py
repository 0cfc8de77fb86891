import pytest

from tests.support import PNG, image, next_request, turn, user
from turnfsm.executor import ExecutorConfig
from turnfsm.executor.testing import Call, Cut, HttpError, Spend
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


@pytest.fixture
def local(make, model):
    return make(api="chat", model="llama", base_url=f"{model.url}/v1", api_key=None)


async def test_a_local_server_gets_chat_completions(local, model):
    def add(a: int, b: int):
        return a + b

    model.add(["So: ", Call("add", {"a": 2, "b": 3})], "5")
    events = await turn(local, [user([image()])], [add])
    assert (events.completion.result, events.response) == (5, "So: 5")
    assert events[-1].usage["total_tokens"] == 30
    first = model.requests[0]
    assert (first.path, first.body["model"]) == ("/v1/chat/completions", "llama")
    assert PNG in first.text and "authorization" not in first.headers


async def test_a_local_servers_errors_are_coded(local, model):
    model.add(HttpError(400, "the request exceeds the available context size"))
    assert (await turn(local, "too much")).error.code == "context_length_exceeded"
    assert "too much" not in (await next_request(local, model)).text


async def test_the_harness_cannot_tell_that_a_local_stream_ended_early(local, model):
    model.add(["half", Cut(clean=True)])
    assert (await turn(local)).response == "half"


async def test_what_the_harness_would_drop_for_a_local_server_is_refused(local, model):
    pdf = {"type": "input_file", "file_data": "data:application/pdf;base64,JVBERg=="}
    assert "application/pdf" in (await turn(local, [user([pdf])])).error.message
    assert (await turn(local, "x" * 200_000)).error.code == "context_length_exceeded"
    assert not model.requests
    await next_request(local, model)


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

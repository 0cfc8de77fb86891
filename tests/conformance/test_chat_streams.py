"""What servers that imitate Chat Completions really send, on both back ends that speak it."""

import pytest

from tests.support import THINKING, frame, in_order, next_request, turn
from turnfsm.executor import Limits
from turnfsm.executor.testing import Cut, HttpError, Pause, Raw, Thought


@pytest.fixture(params=["antigravity-chat", "chat"])
def backend(request):
    return request.param


@pytest.fixture
def executor(make):
    return make(limits=Limits(retries=0))


def error_frame(error):
    return frame({"error": error})


def finish(reason):
    return frame({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})


@pytest.mark.parametrize(
    ("end", "code", "cause"),
    [
        (Cut(clean=True), "connection_error", "ended before"),
        (Cut(), "connection_error", "Error"),
        (Raw(b"data: [DONE]\n\n"), "connection_error", "ended before"),
        (Raw(b'data: {"choices": [\n\n'), "server_error", ""),
        (error_frame({"message": "out of memory"}), "server_error", "out of memory"),
        (error_frame({"message": "Slow down", "code": 429}), "rate_limit_exceeded", "Slow down"),
        (Raw(b'{"error": {"message": "bare", "code": 503}}\n\n'), "server_error", "bare"),
        (finish("error"), "server_error", "unfinished"),
        (finish("abort"), "server_error", "unfinished"),
    ],
    ids=str,
)
async def test_half_a_reply_is_not_a_success(executor, model, end, code, cause):
    model.add(["half", end, Cut(clean=True)])
    events = await turn(executor, "the question")
    assert (events.text, events.error.code) == ("half", code) and cause in events.error.message
    assert in_order((await next_request(executor, model)).text, "the question", "the next prompt")


@pytest.mark.parametrize("kind", [{"code": 400}, {"code": None, "type": "invalid_request_error"}])
async def test_a_rejection_inside_the_stream_is_left_out(executor, model, kind):
    model.add(error_frame({"message": "bad prompt", **kind}))
    assert (await turn(executor, "poison")).error.code == "invalid_request"
    assert "poison" not in (await next_request(executor, model)).text


async def test_keep_alives_and_frames_with_no_space(executor, model):
    chunk = b'data:{"choices":[{"index":0,"delta":{"content":"tight"}}]}\r\n\r\n'
    model.add([Raw(b": ping\n\ndata:\n\n"), Raw(chunk), " and loose"])
    assert (await turn(executor)).response == "tight and loose"


@pytest.mark.parametrize("page", [b'{"error": "No such endpoint"}', b"<p>No such endpoint</p>\n"])
async def test_an_answer_that_is_no_stream_is_quoted(executor, model, page):
    model.add([Raw(page), Cut(clean=True)])
    error = (await turn(executor)).error
    assert not error.retryable and in_order(error.message, "base_url", "No such endpoint")


async def test_a_huge_error_page_is_cut_short(executor, model):
    model.add(HttpError(502, "x" * 3_000_000))
    assert len((await turn(executor)).error.message) <= 10_000


async def test_reasoning_is_not_silence(make, model):
    model.add([*[Thought("hm"), Pause(0.1)] * 25, "ok"])
    assert (await turn(make(limits=Limits(model_silence=2)), config=THINKING)).response == "ok"

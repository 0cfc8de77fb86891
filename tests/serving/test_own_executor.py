"""A host may serve an executor of its own, which need not keep the contract."""

import asyncio

import httpx
import openai
import pytest

from tests.serving.client import message
from tests.support import eventually
from turnfsm import fsm
from turnfsm.mapping.http.exceptions import code_of

REPLY = httpx.Response(500, request=httpx.Request("POST", "http://127.0.0.1"))


class Own:
    def __init__(self, play):
        self.play = play

    def run_turn(self, *args, **options):
        return self.play()

    async def interrupt_session(self, key):
        return False

    async def close(self):
        pass


def playing(*events):
    async def play():
        for event in events:
            if isinstance(event, Exception):
                raise event
            yield event

    return Own(play)


async def test_odd_events(serve):
    def done(call_id, result):
        return fsm.ToolCallComplete("t", result=result, metadata={"call_id": call_id})

    executor = playing(
        fsm.ReasoningChunk("", "reasoning_started"),
        fsm.ReasoningChunk("s", "reasoning_summary"),
        fsm.CompactionStarted(),
        fsm.CompactionComplete("short", 150),
        *(fsm.ToolCallRequest("mcp__srv__t", {}, {"call_id": call_id}) for call_id in "ab"),
        done("a", [{"type": "text", "text": "x"}, {"type": "text", "text": "y"}]),
        *(done("a", "again"), done(None, "no id"), done("b", "é" * 2**20)),
        fsm.TurnComplete("never streamed"),
    )
    stream = await (await serve(executor)).turn()
    assert [frame["type"].removeprefix("response.") for frame in stream[2:6]] == [
        *("reasoning.started", "reasoning_summary_text.delta"),
        *("compaction.in_progress", "compaction.completed"),
    ]
    assert (stream.items[0]["name"], stream.outputs[0], stream.text) == (
        "t",
        "xy",
        "never streamed",
    )
    assert stream.outputs[1].startswith("é" * 2**19 + "\n[cut short")
    assert "usage" not in stream.end


@pytest.mark.parametrize(
    ("events", "code"),
    [([], "internal_error"), ([httpx.ConnectError("refused")], "connection_error")],
)
async def test_no_ending_or_an_exception_fails_the_turn(serve, caplog, events, code):
    client = await serve(playing(*events))
    for _ in range(2):
        assert (await client.turn()).end["error"]["code"] == code
    caplog.clear()


async def test_an_executor_that_ignores_the_interrupt_is_cut_off(serve):
    async def play():
        while True:
            yield fsm.TextChunk("more")
            await asyncio.sleep(0.05)

    async def each(frame):
        if frame["sequence_number"] == 2:
            await client.post("interrupt")

    client = await serve(Own(play))
    stream = await client.turn(each=each)
    assert stream.end["status"] == "cancelled" and len(stream) < 30


async def test_a_client_that_stops_reading_holds_the_turn_back_and_is_dropped(serve, caplog):
    taken, closed = [], asyncio.Event()

    async def play():
        try:
            while len(taken) < 100_000:
                taken.append(None)
                yield fsm.TextChunk("x" * 10_000)
        finally:
            closed.set()

    async with (await serve(Own(play), send_limit=0.5)).open(message()):
        await closed.wait()
    assert len(taken) < 5000
    await eventually(lambda: "without completing" in caplog.text)  # uvicorn's word for it
    caplog.clear()


def error(name="Odd", cause=None, **fields):
    made = type(name, (Exception,), fields)()
    made.__cause__, made.__context__ = cause, made
    return made


@pytest.mark.parametrize(
    ("raised", "code", "retryable"),
    [
        (fsm.Failure(fsm.ErrorCode.SESSION_LOCKED, "x"), "session_locked", False),
        (openai.APITimeoutError(REPLY.request), "timeout", True),
        (openai.APIConnectionError(request=REPLY.request), "connection_error", True),
        (openai.RateLimitError("x", response=REPLY, body=None), "rate_limit_exceeded", True),
        (openai.InternalServerError("x", response=REPLY, body=None), "server_error", True),
        (httpx.ReadTimeout("x"), "timeout", True),
        (httpx.RemoteProtocolError("x"), "connection_error", True),
        (httpx.ProtocolError("x"), "ProtocolError", False),
        (error("RateLimitError"), "RateLimitError", False),
        (error(code="context_length_exceeded"), "context_length_exceeded", False),
        (error(body={"code": "max_tokens_exceeded"}), "context_length_exceeded", False),
        (
            error(cause=error(body={"error": {"code": "string_above_max_length"}})),
            "context_length_exceeded",
            False,
        ),
    ],
)
def test_exceptions_are_coded(raised, code, retryable):
    assert code_of(raised) == (code, retryable)

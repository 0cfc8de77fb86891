import asyncio
import contextlib
import os
import sqlite3
import time

import psutil
import pytest

from tests.support import (
    KEY,
    Blocker,
    eventually,
    harnesses,
    in_order,
    next_request,
    start,
    turn,
)
from turnfsm.executor import Limits
from turnfsm.executor.testing import Call, Gate


@pytest.mark.parametrize(
    ("options", "sessions", "processes"), [({}, 33, 2), ({"sessions_per_process": 1}, 3, 3)]
)
async def test_sessions_share_processes(make, model, options, sessions, processes):
    executor = make(**options)
    assert not harnesses()
    model.otherwise = lambda request: "ok"
    turns = await asyncio.gather(*(turn(executor, session_id=str(n)) for n in range(sessions)))
    assert {events.response for events in turns} == {"ok"}
    assert len(harnesses()) == processes


async def test_the_spare_conversation_serves_only_a_session_that_it_fits(executor, model, temp):
    def databases():
        return set(temp.glob("*/state/conversations/*.db"))

    await next_request(executor, model, "first", system_prompt="old rules")
    await eventually(lambda: len(databases()) == 2)
    with_spare = databases()
    await eventually(lambda: executor._backend._spare._ready)
    request = await next_request(executor, model, system_prompt="old rules", session_id="same")
    assert "first" not in request.text
    await eventually(lambda: len(databases()) == 3 and with_spare < databases())
    await eventually(lambda: executor._backend._spare._ready)
    (unfit,) = databases() - with_spare
    request = await next_request(executor, model, system_prompt="new rules", session_id="other")
    assert "new rules" in str(request.body) and "old rules" not in str(request.body)
    await eventually(lambda: not unfit.exists())
    assert len(harnesses()) == 1


async def test_the_spare_has_no_stale_key_and_goes_with_its_process(make, model, temp, monkeypatch):
    executor = make(api_key=None)
    for key in ("old", "new"):
        monkeypatch.setenv("GEMINI_API_KEY", key)
        assert (await next_request(executor, model, session_id=key)).headers[
            "x-goog-api-key"
        ] == key
        await eventually(lambda: executor._backend._spare._ready)
    for key in ("old", "new"):
        await executor.delete_session(key)
    await eventually(lambda: not list(temp.glob("*/state/conversations/*")))


async def test_an_empty_process_exits(make, model):
    executor = make(limits=Limits(idle_time=0.05))
    await next_request(executor, model, "first")
    await eventually(lambda: not harnesses())
    assert "first" in (await next_request(executor, model)).text


async def test_the_harness_gets_little_environment_and_no_ctrl_c(make, model, monkeypatch, temp):
    monkeypatch.setenv("HOSTS_SECRET", "x")
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    request = await next_request(make(api_key=None), model)
    assert request.headers["x-goog-api-key"] == KEY
    (harness,) = harnesses()
    environment = harness.environ()
    assert "HOSTS_SECRET" not in environment and KEY not in environment.values()
    assert environment["HTTPS_PROXY"] == "http://127.0.0.1:9"
    assert environment["HOME"].startswith(str(temp))
    assert os.getsid(harness.pid) != os.getsid(0)


@pytest.mark.parametrize("script", [None, "echo \"version 'GLIBC_2.36' not found\" >&2; exit 1"])
async def test_a_harness_that_cannot_start(executor, model, monkeypatch, tmp_path, script):
    path = tmp_path / "harness"
    if script:
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o700)
    monkeypatch.setenv("ANTIGRAVITY_HARNESS_PATH", str(path))
    error = (await turn(executor, "first")).error
    assert (error.code, error.retryable) == ("backend_unavailable", False)
    assert "glibc 2.36" in error.message
    assert ("GLIBC_2.36" if script else "not found") in error.message
    assert executor._sessions.find("s") is None
    monkeypatch.delenv("ANTIGRAVITY_HARNESS_PATH")
    assert in_order((await next_request(executor, model)).text, "first", "the next prompt")


@pytest.mark.parametrize("delay", [0, 0.01, 0.04, 0.08, 0.12])
async def test_a_cancelled_open_leaves_no_process_and_no_session(make, model, delay):
    moves = []
    executor = make(on_transition=moves.append)
    model.add(Gate())
    running = start(executor)
    while not moves:
        await asyncio.sleep(0)
    await asyncio.sleep(delay)
    await executor.interrupt_session("s")
    assert (await running).kinds == ["TurnCancelled"]
    opened = "opened" in [move.trigger for move in moves]
    assert len(harnesses()) == bool(executor._sessions.find("s")) == opened
    assert delay or not opened


@pytest.mark.parametrize("fate", ["kill", "suspend"])
async def test_a_lost_harness_costs_running_turns_one_error_and_idle_ones_nothing(
    executor, model, fate
):
    await next_request(executor, model, "idle one", session_id="idle")
    blocker, gate = Blocker(), Gate()
    model.add(Call("block"), ["partial", gate])
    in_tool = start(executor, "in a tool", [blocker.block], session_id="tool")
    await blocker.started.wait()
    in_text = start(executor, "in text", session_id="text")
    await gate.reached.wait()
    await asyncio.sleep(0.1)
    getattr(harnesses()[0], fate)()
    for events in await asyncio.gather(in_tool, in_text):
        assert (events.error.code, events.error.retryable) == ("connection_error", True)
    done = (await in_tool).completion
    assert (done.status, done.metadata["via"]) == ("error", "sweep") and blocker.cancelled.is_set()
    for key, prompt in [("idle", "idle one"), ("tool", "in a tool"), ("text", "in text")]:
        request = await next_request(executor, model, session_id=key)
        assert in_order(request.text, prompt, "the next prompt")


def stored_steps(temp):
    (marker,) = temp.glob("*/state/sessions/*/*.conversation")
    database = marker.parents[2] / "conversations" / f"{marker.stem}.db"
    with contextlib.closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as connection:
        return connection.execute("SELECT count(*) FROM steps").fetchone()[0]


async def test_calls_left_queued_by_a_crash_do_not_run_or_hang_the_next_turn(make, model, temp):
    moves, blocker = [], Blocker()
    executor = make(on_transition=moves.append)
    model.add([Call("block")] * 3)
    running = start(executor, "first", [blocker.block])
    await blocker.started.wait()
    await eventually(lambda: [move.trigger for move in moves].count("request") == 3)
    await eventually(lambda: stored_steps(temp) >= 5)  # the prompt, the reply and its calls
    harnesses()[0].kill()
    assert (await running).statuses == ["error"] * 3
    model.add("ok")
    assert (await turn(executor, "next", [blocker.block])).kinds == ["TextChunk", "TurnComplete"]
    assert blocker.starts == 1 and "The call was cancelled." in model.requests[-1].text


async def test_a_harness_killed_as_it_starts_is_replaced(executor, model):
    model.add("ok")
    running = start(executor)
    while not (starting := harnesses()):
        await asyncio.sleep(0)
    starting[0].kill()
    assert (await running).response == "ok"


async def test_a_turn_that_begins_just_as_the_harness_dies_does_not_notice(executor, model):
    for n in range(4):
        request = await next_request(executor, model, f"prompt {n}")
        harnesses()[0].kill()
    assert in_order(request.text, *(f"prompt {n}" for n in range(4)))
    assert request.text.count("still here") == 3


@pytest.mark.parametrize(("key", "state"), [("s", "sending"), ("new", "opening")])
async def test_an_interrupt_kills_a_frozen_harness(make, model, key, state):
    moves = []
    executor = make(on_transition=moves.append)
    await next_request(executor, model, "earlier")
    (harness,) = harnesses()
    harness.suspend()
    await eventually(lambda: harness.status() == psutil.STATUS_STOPPED)
    moves.clear()
    running = start(executor, "interrupted", session_id=key)
    await eventually(lambda: state in [move.destination for move in moves])
    began = time.monotonic()
    await executor.interrupt_session(key)
    assert (await running).kinds == ["TurnCancelled"]
    assert time.monotonic() - began < 2  # a promised deadline, made of timers, not of speed
    if state == "sending":  # a cancelled open just walks away, and the pings find the harness out
        assert not harness.is_running()
    request = await next_request(executor, model, session_id=key)
    assert in_order(request.text, "interrupted", "the next prompt")

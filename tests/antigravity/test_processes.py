import asyncio
import os
import time

import psutil
import pytest

from tests.support import (
    KEY,
    eventually,
    harnesses,
    in_order,
    is_running,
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


async def test_the_spare_conversation_serves_any_session(make, model, temp, tmp_path, monkeypatch):
    executor = make(api_key=None, state_dir=tmp_path)
    for name in ("old", "new"):
        monkeypatch.setenv("GEMINI_API_KEY", name)
        request = await next_request(executor, model, name, system_prompt=name, session_id=name)
        assert request.headers["x-goog-api-key"] == request.text == name
        await eventually(lambda: executor._backend._links._spare)
    assert len(list(temp.glob("*/conversations/*"))) == 3
    for name in ("old", "new"):
        await executor.close_session(name)
    await eventually(lambda: not list(temp.glob("*/conversations/*")))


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
async def test_turns_outlive_their_harness(executor, model, fate):
    await next_request(executor, model, "idle one", session_id="idle")
    started, finish, gate = asyncio.Event(), asyncio.Event(), Gate()

    async def work():
        started.set()
        await finish.wait()
        return "the result"

    model.add(Call("work"), ["partial", gate, " and the rest"], "done")
    in_tool = start(executor, "in a tool", [work], session_id="tool")
    await started.wait()
    in_text = start(executor, "in text", session_id="text")
    await gate.reached.wait()
    getattr(harnesses()[0], fate)()
    gate.open()
    finish.set()
    assert (await in_text).response == "partial and the rest"
    assert ((await in_tool).statuses, (await in_tool).response) == (["success"], "done")
    assert len(model.requests) == 4
    for key, said in [("idle", "idle one"), ("tool", "the result"), ("text", "and the rest")]:
        request = await next_request(executor, model, session_id=key)
        assert in_order(request.text, said, "the next prompt")


async def test_a_harness_killed_in_a_reply_of_built_ins_forgets_no_call(make, model, tmp_path):
    async def approver(name, args):
        return True

    lines = ["echo first done", "touch started; sleep 600", "echo third done"]
    options = {"Cwd": str(tmp_path), "WaitMsBeforeAsync": 10_000}
    model.add([Call("run_command", {"CommandLine": line, **options}) for line in lines], "ok")
    running = start(make(builtin_tools=["run_command"], workspace=tmp_path, approver=approver))
    await eventually((tmp_path / "started").exists)
    harnesses()[0].kill()
    assert (await running).statuses == ["success", "unknown", "success"]
    assert in_order(model.requests[1].last, "first done", "outcome is unknown", "third done")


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
async def test_a_frozen_harness_holds_up_no_interrupt(make, model, key, state):
    moves = []
    executor = make(on_transition=moves.append)
    await next_request(executor, model, "earlier")
    (harness,) = harnesses()
    harness.suspend()
    await eventually(lambda: harness.status() == psutil.STATUS_STOPPED)
    moves.clear()
    model.add(Gate())
    running = start(executor, "interrupted", session_id=key)
    await eventually(lambda: state in [move.destination for move in moves])
    began = time.monotonic()
    await executor.interrupt_session(key)
    assert (await running).kinds == ["TurnCancelled"]
    assert time.monotonic() - began < 2  # a promised deadline, made of timers, not of speed
    request = await next_request(executor, model, session_id=key)
    assert in_order(request.text, "interrupted", "the next prompt") and not is_running(harness)

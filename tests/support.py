"""Helpers for the end-to-end tests."""

import asyncio
import base64
import contextlib
import json
import os
import sys
from pathlib import Path
from unittest import mock

import psutil
from google.antigravity.types import McpStreamableHttpServer

from turnfsm.executor import ExecutorConfig
from turnfsm.executor.antigravity import AntigravityExecutor
from turnfsm.executor.testing import Raw
from turnfsm.fsm import (
    ExecutorError,
    ModelCallComplete,
    TextChunk,
    ToolCallComplete,
    TurnComplete,
    check_events,
)

KEY = "sk-scripted-0123456789"
TURNFSM = str(Path(sys.executable).with_name("turnfsm"))
MCP_SERVER = str(Path(__file__).with_name("mcp_server.py"))
BACKENDS = ["antigravity", "responses", "chat"]
THINKING = ExecutorConfig(extra={"reasoning_effort": "low"})  # or no `Thought` is streamed
PNG = base64.b64encode(b"\x89PNG not really").decode()
ADD = {
    "name": "add",
    "description": "Adds two numbers.",
    "parameters": {
        "type": "object",
        "properties": {"a": {"type": "integer", "description": "first"}, "b": {"type": "number"}},
        "required": ["a"],
    },
}


def build(backend, url, **options):
    options = {"api_key": KEY, "base_url": url, **options}
    if backend == "antigravity-chat":
        return AntigravityExecutor(**{"api": "chat", "model": "local", **options})
    if backend == "antigravity":
        return AntigravityExecutor(**options)
    # Not at the top: Omnigent's environment cannot have this SDK.
    from turnfsm.executor.openai_agents import OpenAIAgentsExecutor

    return OpenAIAgentsExecutor(api=backend, **options)


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def assistant(content):
    return {"role": "assistant", "content": content}


def notice(content):
    return user(content, metadata={"framework": True})


def image(data=PNG):
    return {"type": "input_image", "image_url": f"data:image/png;base64,{data}"}


def frame(data):
    return Raw(f"data: {json.dumps(data)}\n\n".encode())


class Events(list):
    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]

    @property
    def kinds(self):
        return [type(event).__name__ for event in self]

    @property
    def text(self):
        return "".join(chunk.text for chunk in self.of(TextChunk))

    @property
    def response(self):
        assert isinstance(self[-1], TurnComplete), self[-1]
        return self[-1].response

    @property
    def error(self):
        assert isinstance(self[-1], ExecutorError), self[-1]
        return self[-1]

    @property
    def completion(self):
        (only,) = self.of(ToolCallComplete)
        return only

    @property
    def statuses(self):
        return [done.status for done in self.of(ToolCallComplete)]


async def turn(executor, messages="hi", *args, session_id="s", each=None, **options):
    """Runs a turn, awaits `each` on every event, and checks the stream against the contract.

    Its `ModelCallComplete`s are then moved to `model_calls`.
    """
    events = Events()
    async for event in executor.run_turn(messages, *args, session_id=session_id, **options):
        events.append(event)
        if each:
            await each(event)
    check_events(events)
    events.model_calls = events.of(ModelCallComplete)
    events[:] = [event for event in events if not isinstance(event, ModelCallComplete)]
    return events


def start(*args, **options):
    return asyncio.create_task(turn(*args, **options))


def interrupt_on(executor, kind, key="s"):
    async def each(event):
        if isinstance(event, kind):
            await executor.interrupt_session(key)

    return each


async def next_request(executor, model, prompt="the next prompt", **options):
    """Shows that the session takes another turn, and returns what the model then saw."""
    model.replies.clear()
    # Not from the script, whose one reply a request that was just abandoned could take.
    with mock.patch.object(model, "otherwise", lambda request: "still here"):
        assert (await turn(executor, prompt, **options)).response == "still here"
    return model.requests[-1]


async def eventually(holds):
    async with asyncio.timeout(20):
        while not holds():
            await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def mcp_over_http(port=0):
    process = await asyncio.create_subprocess_exec(sys.executable, MCP_SERVER, str(port))
    try:
        await eventually(listening := psutil.Process(process.pid).net_connections)
        port = listening()[0].laddr.port
        yield McpStreamableHttpServer(name="sums", url=f"http://127.0.0.1:{port}/mcp")
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def in_order(text, *pieces):
    """Whether each piece occurs exactly once, and in this order."""
    places = [text.find(piece) for piece in pieces]
    return all(text.count(piece) == 1 for piece in pieces) and places == sorted(places)


def contents(folder):
    """All the bytes under a folder, in which a harness may be making and removing files."""
    found = []
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                found.append(Path(parent, name).read_bytes())
    return b"".join(found)


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def harnesses():
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.name() == "localharness" and is_running(child):
                found.append(child)
    return found


class Blocker:
    """A tool that runs until it is cancelled."""

    def __init__(self):
        self.started, self.cancelled, self.starts = asyncio.Event(), asyncio.Event(), 0

    async def block(self):
        self.starts += 1
        self.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.set()

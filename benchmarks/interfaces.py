"""The other ways in: HTTP, the OpenAI back end beside its bare SDK, and starting up."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import agents
import httpx
from common import lookup, median_time, scripted_world, spread, timed
from openai import AsyncOpenAI

from turnfsm.executor.antigravity import AntigravityExecutor
from turnfsm.executor.openai_agents import OpenAIAgentsExecutor
from turnfsm.fsm import TurnComplete

TURNFSM = str(Path(sys.executable).with_name("turnfsm"))
ROUNDS = 3


@contextlib.asynccontextmanager
async def in_process(executor):
    async def say(key, prompt):
        tools = [lookup] * ("calls" in prompt)
        *_, last = [event async for event in executor.run_turn(prompt, tools, session_id=key)]
        assert isinstance(last, TurnComplete), last

    async with executor:
        yield say


@contextlib.asynccontextmanager
async def over_http():
    command = [TURNFSM, "serve", "--port", "0", "--token", "t"]
    server = await asyncio.create_subprocess_exec(
        *command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    url = re.search(r"http://\S+", (await server.stderr.readuntil(b"(Press")).decode())[0]

    async def say(key, prompt):
        path, tools = f"/v1/sessions/{key}/events", [{"name": "lookup"}] * ("calls" in prompt)
        body = {"type": "message", "role": "user", "model": "a", "content": prompt, "tools": tools}
        async with client.stream("POST", path, json=body) as response:
            async for line in response.aiter_lines():
                assert line != "event: response.failed"
                if "action_required" in line:
                    call_id = re.search(r'"call_id":"(\w+)"', line)[1]
                    result = {"type": "tool_result", "call_id": call_id, "output": "fetched"}
                    await client.post(path, json=result)

    try:
        async with httpx.AsyncClient(base_url=url, headers={"Authorization": "Bearer t"}) as client:
            yield say
    finally:
        server.terminate()
        await server.communicate()


@contextlib.asynccontextmanager
async def bare_runner(model_class):
    histories = {}

    async def say(key, prompt):
        agent = agents.Agent("a", model=model, tools=tools * ("calls" in prompt))
        items = [*histories.get(key, []), {"role": "user", "content": prompt}]
        result = agents.Runner.run_streamed(agent, items, max_turns=99)
        async for _ in result.stream_events():
            pass
        histories[key] = result.to_input_list()

    async with AsyncOpenAI() as client:
        model, tools = model_class("model", client), [agents.function_tool(lookup)]
        yield say


INTERFACES = {
    "Antigravity, in process": lambda: in_process(AntigravityExecutor()),
    "with a `state_dir`": lambda: in_process(
        AntigravityExecutor(state_dir=tempfile.mkdtemp(dir=Path.home()))
    ),
    'with `api="chat"`': lambda: in_process(
        AntigravityExecutor("model", api="chat", base_url=os.environ["OPENAI_BASE_URL"])
    ),
    "over HTTP": over_http,
    "OpenAI Responses": lambda: in_process(OpenAIAgentsExecutor()),
    "its bare `Runner`": lambda: bare_runner(agents.OpenAIResponsesModel),
    "OpenAI Chat": lambda: in_process(OpenAIAgentsExecutor(api="chat")),
    "its bare `Runner` ": lambda: bare_runner(agents.OpenAIChatCompletionsModel),
}


async def one_round(interface):
    async with interface() as say:
        await say("cold", "hi")
        return [
            await median_time(lambda n: say(f"s{n}", "hi"), 9, pause=0.1),
            await median_time(lambda n: say(f"s{n % 5}", "hi"), 20, pause=0.02),
            await median_time(lambda n: say(f"tools{n}", "do:calls=10"), 3) / 10,
            await timed(say("long", "do:chunks=1200")),
        ]


def start_up(*command):
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return (time.perf_counter() - began) * 1000


with scripted_world() as environment:
    os.environ.clear()
    os.environ.update(environment)
    print("| Interface | First turn, ms | Warm turn, ms | Tool round trip, ms | 1,200 chunks, ms |")
    print("|---" * 5 + "|")
    for name, interface in INTERFACES.items():
        rounds = [asyncio.run(one_round(interface)) for _ in range(ROUNDS)]
        print(f"| {name.strip()} | {' | '.join(map(spread, zip(*rounds, strict=True)))} |")
    print("\n| Start-up | ms |\n|---|---|")
    programs = {"turnfsm --help": (TURNFSM, "--help"), "turnfsm chat hi": (TURNFSM, "chat", "hi")}
    for module in ("turnfsm.fsm", "turnfsm.executor.antigravity", "google.antigravity"):
        programs[f"import {module}"] = (sys.executable, "-c", f"import {module}")
    for name, command in programs.items():
        print(f"| `{name}` | {spread([start_up(*command) for _ in range(ROUNDS)])} |")

"""The chaos run: `python -m tests.chaos`. Random faults, stops, kills and slow readers.

The seed fixes what each turn does, but not how the turns interleave.
"""

import asyncio
import contextlib
import gc
import json
import random
import re
import tempfile
import time
from collections import Counter

import click
import psutil
from openai import AsyncOpenAI

from tests.support import BACKENDS, KEY, build, harnesses, image, mcp_over_http, user
from turnfsm.executor import ExecutorConfig, Limits, current_call
from turnfsm.executor.testing import (
    Call,
    Cut,
    Finish,
    HttpError,
    Pause,
    ScriptedModel,
    Stall,
    Thought,
)
from turnfsm.fsm import ExecutorError, TextChunk, ToolCallComplete, check_events

MARK = re.compile(r"\[s(\d+)-t(\d+)\]")
PROMPT = re.compile(r"ask\[s(\d+)-t(\d+)\]")
HANG = 90
VARIANTS = [*BACKENDS, "antigravity-chat"]
SCHEMA = {"type": "object", "properties": {"tag": {"type": "string"}}}
LIMITS = Limits(model_silence=8, tool=3, retries=2, first_backoff=0.02, idle_sessions=10)


def mark(session, number):
    return f"[s{session}-t{number}]"


def plan_replies(rng, tag, workspace):
    def words():
        return [piece for _ in range(rng.randint(1, 5)) for piece in (f"{tag} ", Pause(0.005))]

    def call():
        if workspace and rng.random() < 0.2:
            command = {"CommandLine": f"echo '{tag}'", "Cwd": workspace, "WaitMsBeforeAsync": 5000}
            view = {"AbsolutePath": rng.choice([f"{workspace}/missing", "/outside"])}
            return rng.choice([Call("run_command", command), Call("view_file", view)])
        if workspace and rng.random() < 0.15:
            mcp = [Call("mcp_sums_echo", {"tag": tag}), Call("mcp_sums_explode")]
            return rng.choice(mcp)
        kind = rng.choice(["echo", "echo", "echo", "fail", "fail", "nonsense", "linger"])
        return Call(kind, {"tag": tag} if rng.random() < 0.9 else {})

    makers = {
        lambda: [Thought(tag), *words()]: 30,
        lambda: [*words(), *(call() for _ in range(rng.randint(1, 3)))]: 30,
        lambda: HttpError(rng.choice([429, 503, 500, 401, 400])): 12,
        lambda: [*words(), Cut()]: 5,
        lambda: [*words(), Finish(rng.choice(["MAX_TOKENS", "SAFETY"]))]: 5,
        lambda: [call(), Pause(0.05), Cut()]: 2,
        list: 5,
        lambda: [*words(), Stall()]: 1,
    }
    return [make() for make in rng.choices(list(makers), list(makers.values()), k=3)]


async def agree(name, args):
    return True


class Chaos:
    def __init__(self, seed, model, workspace):
        self.seed, self.model, self.workspace = seed, model, workspace
        self.scripts, self.tally, self.leaks = {}, Counter(), []
        self.stalled = set()
        model.otherwise = self.reply

    def reply(self, request):
        self.model.requests.clear()
        text = request.text
        if len({session for session, _ in MARK.findall(text)}) != 1:
            self.leaks.append(text)
        tag = mark(*PROMPT.findall(text)[-1])
        if "Stall" in str(self.scripts.get(tag, [])[:1]):
            self.stalled.add(tag)
        return self.scripts[tag].pop(0) if self.scripts.get(tag) else tag

    async def echo(self, tag: str):
        if not tag.startswith(f"[s{current_call().session_id}-"):
            self.leaks.append(tag)
        return tag

    def fail(self, tag: str):
        raise ValueError(tag)

    async def linger(self, tag: str):
        await asyncio.sleep(0.3)

    async def turn(self, executor, session, number):
        rng, tag, key = (
            random.Random(f"{self.seed}/{session}/{number}"),
            mark(session, number),
            str(session),
        )
        self.scripts[tag] = plan_replies(rng, tag, self.workspace)
        upsets = {
            "none": 60,
            "interrupt": 12,
            "steer": 8,
            "leave": 5,
            "cancel": 5,
            "close": 4,
            "kill": 0.6,
        }
        (upset,) = rng.choices(list(upsets), list(upsets.values()))
        slow, approve = rng.random() < 0.15, rng.random() < 0.3
        attach, deny = rng.random() < 0.1, rng.random() < 0.03
        extra, events = {}, []
        if rng.random() < 0.1:
            extra["response_schema"] = SCHEMA
            answer = Call("finish", {"tag": tag}) if self.workspace else json.dumps({"tag": tag})
            self.scripts[tag].insert(rng.randrange(2), answer)

        async def policy(request):
            await asyncio.sleep(0.002)
            return "no" if deny else None

        async def approver(name, args):
            await asyncio.sleep(rng.random() * 0.02)
            return rng.random() < 0.7

        async def read():
            tools = [self.echo, self.fail, self.linger]
            prompt = [{"type": "text", "text": f"ask{tag}"}, *[image()] * attach]
            stream = executor.run_turn(
                [user(prompt)],
                tools,
                config=ExecutorConfig(extra=extra),
                policy=policy,
                session_id=key,
                approver=approver if approve else None,
            )
            async with contextlib.aclosing(stream):
                async for event in stream:
                    events.append(event)
                    if upset == "leave":
                        return
                    await asyncio.sleep(0.03 * slow)
            check_events(events)
            self.tally["streams checked"] += 1

        reading = asyncio.create_task(read())
        await asyncio.wait([reading], timeout=rng.expovariate(3))
        if upset == "interrupt":
            await executor.interrupt_session(key)
        elif upset == "steer":
            self.tally["steers taken"] += await executor.enqueue_session_message(key, f"also {tag}")
        elif upset == "cancel":
            reading.cancel()
        elif upset == "close":
            await executor.close_session(key)
        elif upset == "kill" and (victims := harnesses()):
            with contextlib.suppress(psutil.NoSuchProcess):
                rng.choice(victims).kill()
            self.tally["harnesses killed"] += 1
        await asyncio.wait([reading], timeout=HANG)
        assert reading.done(), f"{tag} hangs after {events}"
        if not reading.cancelled():
            reading.result()
        del self.scripts[tag]
        self.judge(events, tag, left=upset == "leave" or reading.cancelled())

    def judge(self, events, tag, left):
        said = "".join(event.text for event in events if isinstance(event, TextChunk))
        results = str([(e.result, e.error) for e in events if isinstance(e, ToolCallComplete)])
        output = getattr(events and events[-1], "structured_output", None)
        found = MARK.findall(f"{said} {results} {output}")
        assert {mark(*numbers) for numbers in found} <= {tag}, (tag, events)
        self.tally["structured outputs"] += output is not None
        self.tally["MCP calls"] += sum(
            "server" in e.metadata for e in events if isinstance(e, ToolCallComplete)
        )
        self.tally.update(f"calls {e.status}" for e in events if isinstance(e, ToolCallComplete))
        ending = "left by the host" if left else type(events[-1]).__name__
        if not left and isinstance(events[-1], ExecutorError):
            ending = events[-1].code
            assert ending not in ("internal_error", "backend_unavailable", "session_locked"), events
            assert "silent" not in events[-1].message or tag in self.stalled, f"{tag} hung"
        self.stalled.discard(tag)
        self.tally[f"ended {ending}"] += 1

    async def round(self, executor, sessions, numbers):
        async def session_life(session):
            for number in numbers:
                await self.turn(executor, session, number)

        await asyncio.gather(*map(session_life, range(sessions)))
        assert not self.leaks, self.leaks[0]
        for session in range(sessions):  # no dead sessions
            tag = mark(session, f"9999{numbers[0]}")
            *_, ending = [e async for e in executor.run_turn(f"ask{tag}", session_id=str(session))]
            assert getattr(ending, "response", None) == tag, ending
            await executor.close_session(str(session))


def levels_now(helpers):
    gc.collect()
    me = psutil.Process()
    return {
        "processes": len(set(me.children(recursive=True)) - helpers),
        "descriptors": me.num_fds(),
        "tasks": len(asyncio.all_tasks()),
        "objects": len(gc.get_objects()),
        "MiB": me.memory_info().rss // 2**20,
    }


async def at_rest(helpers, first):
    """Waits for the last closes, and fails if anything stays above its level after round one."""
    for _ in range(100):
        await asyncio.sleep(0.2)
        now = levels_now(helpers)
        limits = first or now
        if not now["processes"] and all(now[n] <= limits[n] for n in ("descriptors", "tasks")):
            return now
    raise AssertionError(f"{now} after {first}")


async def run(backend, turns, sessions, seed, rounds=4):
    """Returns the tally, and what the process held after each round."""
    each, levels = turns // sessions // rounds, []
    async with contextlib.AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        model = await stack.enter_async_context(ScriptedModel())
        options = {"limits": LIMITS, "state_dir": f"{folder}/state"}
        if backend.startswith("antigravity"):
            options |= {"builtin_tools": ["run_command", "view_file"], "workspace": folder}
            options["mcp_servers"] = [await stack.enter_async_context(mcp_over_http())]
        else:  # with no pool of idle connections, whose size would pass for a leak
            headers = {"Connection": "close"}
            client = AsyncOpenAI(api_key=KEY, base_url=model.url, default_headers=headers)
            options["client"] = await stack.enter_async_context(client)
        helpers = set(psutil.Process().children())
        async with build(backend, model.url, approver=agree, **options) as executor:
            chaos = Chaos(seed, model, options.get("workspace"))
            for start in range(0, each * rounds, each):
                await chaos.round(executor, sessions, range(start, start + each))
                levels.append(await at_rest(helpers, levels and levels[0]))
    first, last = levels[0], levels[-1]
    assert last["objects"] < first["objects"] * 1.05 and last["MiB"] < first["MiB"] * 1.2, levels
    return chaos.tally, levels


@click.command()
@click.option("--backend", "backends", type=click.Choice(VARIANTS), multiple=True, default=VARIANTS)
@click.option("--turns", default=2000)
@click.option("--sessions", default=50)
@click.option("--seed", default=1)
def main(backends, turns, sessions, seed):
    for backend in backends:
        began = time.monotonic()
        tally, levels = asyncio.run(run(backend, turns, sessions, seed))
        print(f"{backend}: {turns} turns, {sessions} sessions, {time.monotonic() - began:.0f} s")
        for name, count in sorted(tally.items()):
            print(f"  {name:<32}{count:>6}")
        for name in levels[0]:
            print(f"  {name + ' after each round':<32}{[level[name] for level in levels]}")


if __name__ == "__main__":
    main()

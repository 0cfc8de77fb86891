"""The chaos run: `python -m tests.chaos`. Random faults, compactions, stops, kills, slow readers.

The seed fixes what each turn does, but not how the turns interleave.
"""

import asyncio
import contextlib
import gc
import json
import logging
import random
import re
import tempfile
import time
from collections import Counter

import click
import psutil
from openai import AsyncOpenAI

from tests.history.sent import OVERFLOW, VARIANTS, items, summarised
from tests.support import KEY, build, harnesses, image, mcp_over_http, user
from turnfsm.executor import ExecutorConfig, Limits, current_call
from turnfsm.executor.testing import (
    Call,
    Cut,
    Finish,
    HttpError,
    Pause,
    ScriptedModel,
    Spend,
    Stall,
    Thought,
)
from turnfsm.fsm import (
    CompactionComplete,
    CompactionStarted,
    ExecutorError,
    TextChunk,
    TextWithdrawn,
    ToolCallComplete,
    check_events,
)

MARK = re.compile(r"\[s(\d+)-t(\d+)\]")
PROMPT = re.compile(r"ask\[s(\d+)-t(\d+)\]")
HANG = 90
THRESHOLD = 1000
SCHEMA = {"type": "object", "properties": {"tag": {"type": "string"}}}
LIMITS = Limits(model_silence=8, tool=3, retries=2, first_backoff=0.02, idle_sessions=10)


def mark(session, number):
    return f"[s{session}-t{number}]"


def plan_replies(rng, tag, workspace, stalls):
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
        lambda: OVERFLOW: 4,
        lambda: [*words(), Stall()]: stalls,
    }
    replies = [make() for make in rng.choices(list(makers), list(makers.values()), k=3)]
    large = [Spend(THRESHOLD)]
    return [r + large if r and isinstance(r, list) and rng.random() < 0.15 else r for r in replies]


def plan_summary(rng, gist):
    summaries = [
        ([Pause(0.03), gist], 70),
        (HttpError(rng.choice([429, 500, 400])), 10),
        (OVERFLOW, 5),
        ([gist, Cut()], 5),
        ([gist, Finish(rng.choice(["MAX_TOKENS", "SAFETY"]))], 5),
        ([], 5),
    ]
    return rng.choices(*zip(*summaries, strict=True))[0]


async def agree(name, args):
    return True


class Chaos:
    def __init__(self, seed, model, workspace, stalls):
        self.seed, self.model, self.workspace, self.stalls = seed, model, workspace, stalls
        self.scripts, self.tally, self.faults = {}, Counter(), []
        self.last_replies, self.summaries = {}, random.Random(seed)
        model.otherwise = self.reply

    def reply(self, request):
        self.model.requests.clear()
        text = request.text
        sessions = {session for session, _ in MARK.findall(text)}
        if lines := summarised(request):  # a part of a history may hold no mark at all
            self.faults += [lines] * (len(sessions) > 1)
            return plan_summary(self.summaries, f"gist{''.join(mark(s, 0) for s in sessions)}")
        self.faults += [text] * (len(sessions) != 1)
        try:
            items(request)
        except AssertionError as error:  # a call with no result, say
            self.faults.append((error, request.history))
        tag = mark(*PROMPT.findall(text)[-1])
        reply = self.scripts[tag].pop(0) if self.scripts.get(tag) else tag
        self.last_replies[tag] = str(reply)
        return reply

    async def echo(self, tag: str):
        if not tag.startswith(f"[s{current_call().session_id}-"):
            self.faults.append(tag)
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
        self.scripts[tag] = plan_replies(rng, tag, self.workspace, self.stalls)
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
        extra, events = {"compaction_threshold": THRESHOLD, "reasoning_effort": "low"}, []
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
        assert "gist" not in said, events
        results = str([(e.result, e.error) for e in events if isinstance(e, ToolCallComplete)])
        output = getattr(events and events[-1], "structured_output", None)
        found = MARK.findall(f"{said} {results} {output}")
        assert {mark(*numbers) for numbers in found} <= {tag}, (tag, events)
        self.tally["structured outputs"] += output is not None
        for kind in (CompactionStarted, CompactionComplete, TextWithdrawn):
            self.tally[kind.__name__] += sum(isinstance(event, kind) for event in events)
        self.tally["MCP calls"] += sum(
            "server" in e.metadata for e in events if isinstance(e, ToolCallComplete)
        )
        self.tally.update(f"calls {e.status}" for e in events if isinstance(e, ToolCallComplete))
        last_reply = self.last_replies.pop(tag, "")
        ending = "left by the host" if left else type(events[-1]).__name__
        if not left and isinstance(events[-1], ExecutorError):
            ending = events[-1].code
            assert ending not in ("internal_error", "backend_unavailable", "session_locked"), events
            # Only the model's stream can fail a turn in this way: a killed harness is replaced.
            is_cut = "Cut" in last_reply or "compacted" in events[-1].message
            assert ending != "connection_error" or is_cut, events
            assert "silent" not in events[-1].message or "Stall" in last_reply, f"{tag} hung"
        self.tally[f"ended {ending}"] += 1

    async def round(self, executor, sessions, numbers):
        async def session_life(session):
            for number in numbers:
                await self.turn(executor, session, number)

        await asyncio.gather(*map(session_life, range(sessions)))
        assert not self.faults, self.faults[0]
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


async def run(backend, turns, sessions, seed, rounds=4, stalls=True):
    """Returns the tally, and what the process held after each round. Each stall takes 8 s."""
    each, levels = turns // sessions // rounds, []
    async with contextlib.AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        model = await stack.enter_async_context(ScriptedModel())
        options = {"limits": LIMITS, "state_dir": f"{folder}/state"}
        if backend.startswith("antigravity"):
            options |= {"builtin_tools": ["run_command", "view_file"], "workspace": folder}
            options["mcp_servers"] = [await stack.enter_async_context(mcp_over_http())]
        else:  # with no pool: this client keeps a closed connection until its next request
            headers = {"Connection": "close"}
            client = AsyncOpenAI(api_key=KEY, base_url=model.url, default_headers=headers)
            options["client"] = await stack.enter_async_context(client)
        helpers = set(psutil.Process().children())
        async with build(backend, model.url, approver=agree, **options) as executor:
            chaos = Chaos(seed, model, options.get("workspace"), stalls)
            for start in range(0, each * rounds, each):
                await chaos.round(executor, sessions, range(start, start + each))
                for connection in model._runner.server.connections:
                    connection.force_close()  # or the size of an idle pool would pass for a leak
                levels.append(await at_rest(helpers, levels and levels[0]))
    assert not model.refusals, set(model.refusals)
    first, last = levels[0], levels[-1]
    assert last["objects"] < first["objects"] * 1.05 and last["MiB"] < first["MiB"] * 1.2, levels
    return chaos.tally, levels


@click.command()
@click.option("--backend", "backends", type=click.Choice(VARIANTS), multiple=True, default=VARIANTS)
@click.option("--turns", default=2000)
@click.option("--sessions", default=50)
@click.option("--seed", default=1)
def main(backends, turns, sessions, seed):
    logging.getLogger("turnfsm").setLevel(logging.ERROR)  # tools raise on purpose here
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

"""Our own cost: a step through the machines, ten times the usual sizes, and 1,000 sessions."""

import asyncio
import gc
import os
import time
import tracemalloc
from collections import deque

from common import figure, harness_clock, lookup, mebibytes, scripted_world, spread, stalls, timed
from google.antigravity import types

from turnfsm.executor import Tool
from turnfsm.executor.antigravity import AntigravityExecutor
from turnfsm.fsm import TextChunk, TurnComplete
from turnfsm.fsm.table import Wiring
from turnfsm.fsm.turn import Turn, TurnTrigger
from turnfsm.mapping.antigravity.mapper import StepMapper
from turnfsm.mapping.providers.reader import Piece


def microseconds_a_step(steps=20_000):
    """No public interface takes a step that is already parsed, so this one uses internals."""
    events = []
    turn = Turn(Wiring(lambda entry, event: events.append(type(event)), lambda move: None))
    turn.fire(TurnTrigger.SEND, None)
    turn.fire(TurnTrigger.ASK)
    text, mapper = "x" * 130, StepMapper()
    mapper.expect_words(deque([Piece(text, False)] * steps), turn)
    step = types.Step(
        step_index=1,
        source=types.StepSource.MODEL,
        target=types.StepTarget.USER,
        content_delta=text,
    )
    began = time.process_time()
    for _ in range(steps):
        mapper.feed(step)
    elapsed = time.process_time() - began
    assert events.count(TextChunk) == steps
    return elapsed / steps * 1e6


async def say(executor, messages, key):
    async for event in executor.run_turn(messages, [lookup], session_id=key):
        last = event
    assert isinstance(last, TurnComplete), last


async def many_turns(executor, key, count):
    for _ in range(count):
        await say(executor, "hi", key)


def transcript(length):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": f"{n} " * 100} for n in range(length + 1)]


SIZES = {
    "Chunks in a reply": (300, lambda e, key, n: say(e, f"do:chunks={n}", key)),
    "Turns in a session": (20, many_turns),
    "Calls in a turn": (15, lambda e, key, n: say(e, f"do:calls={n}", key)),
    "Messages in a seed": (200, lambda e, key, n: say(e, transcript(n), key)),
    "Characters in a result": (500_000, lambda e, key, n: say(e, f"do:result={n}", key)),
}


async def ten_times():
    print("| Size | Usual | Python CPU, ms | At ten times | Peak allocation, MiB | At ten times |")
    print("|---" * 6 + "|")
    async with AntigravityExecutor() as executor:
        await say(executor, "do:calls=1", "warm")
        for name, (usual, work) in SIZES.items():
            times, peaks = [], []
            for size in (usual, 10 * usual):
                times.append(await timed(work(executor, f"{name}{size}", size), time.process_time))
                tracemalloc.start()
                await work(executor, f"{name}{size} traced", size)
                peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
                tracemalloc.stop()
            print(f"| {name} | {usual:,} | {' | '.join(map(figure, times + peaks))} |")


async def warm_turn_profile(turns=200):
    async with AntigravityExecutor() as executor:

        async def converse(count):
            for number in range(count):
                await say(executor, "hi", str(number % 20))

        await converse(20)
        clocks = (time.perf_counter, time.process_time, harness_clock())
        before = [clock() for clock in clocks]
        await converse(turns)
        wall, ours, its = (
            figure((c() - b) * 1000 / turns) for c, b in zip(clocks, before, strict=True)
        )
    print(f"A warm turn: {wall} ms, with {ours} ms of Python CPU and {its} ms of harness CPU\n")


async def stalls_in_tools():
    def numbered(n):
        def tool(x: int, y: str = ""):
            return n

        return Tool(tool, name=f"tool{n}")

    async def run_spec(name, args):
        return "fetched"

    costly = {"rows": {"uniqueItems": True}, "text": {"pattern": r"^(\w+\s?)*$"}}
    specs = [{"name": f"t{n}", "parameters": {"properties": {f"x{n}": {}}}} for n in range(128)]
    cases = {
        "a costly pattern, and uniqueItems over 1,000 objects": (
            "do:check=1000",
            [{"name": "lookup", "parameters": {"properties": costly}}],
        ),
        "128 new specs": ("hi", specs),
        "128 new functions": ("hi", [*map(numbered, range(128))]),
    }
    async with AntigravityExecutor(tool_executor=run_spec) as executor:
        await say(executor, "do:calls=1", "warm")
        for name, (prompt, tools) in cases.items():
            with stalls() as late:
                *_, ending = [e async for e in executor.run_turn(prompt, tools, session_id=name)]
            assert ending.response
            print(f"\nWorst stall with {name}: {figure(max(late))} ms")


async def thousand_sessions():
    async with AntigravityExecutor() as executor:
        peak = 0

        async def everyone():
            nonlocal peak
            for first in range(0, 1000, 50):
                await asyncio.gather(
                    *(say(executor, "hi", str(n)) for n in range(first, first + 50))
                )
                peak = max(peak, await asyncio.to_thread(mebibytes))

        collector = []  # when each garbage collection began and ended
        gc.callbacks.append(lambda phase, info: collector.append(time.perf_counter() * 1000))
        with stalls() as late:
            seconds = [await timed(everyone()) / 1000 for _ in range(2)]
    longest = max(end - start for start, end in zip(collector[::2], collector[1::2], strict=False))
    print(
        f"\n1,000 sessions, 50 at a time: first turns {figure(seconds[0])} s, second turns "
        f"{figure(seconds[1])} s, at most {figure(peak)} MiB, worst stall {figure(max(late))} ms, "
        f"longest garbage collection {figure(longest)} ms\n"
    )


print(f"Mapper and machines: {spread([microseconds_a_step() for _ in range(5)])} µs a step")
with scripted_world() as environment:
    os.environ.clear()
    os.environ.update(environment)
    asyncio.run(warm_turn_profile())
    asyncio.run(ten_times())
    asyncio.run(stalls_in_tools())
    asyncio.run(thousand_sessions())

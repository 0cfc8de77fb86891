"""One round of one long run, in a fresh process. Prints a sample for each turn or call, as JSON."""

import asyncio
import itertools
import json
import sys
import time
from pathlib import Path

from common import harness_clock, lookup, timed
from contenders import CONTENDERS, Turnfsm, say

from turnfsm.executor import Limits
from turnfsm.fsm import ToolCallComplete, ToolCallStatus, TurnComplete

HOME = Path.home()  # also the temporary folder and the working one, so it has all that is written
STATE_DIR = HOME / "state"
BETWEEN_TURNS = 0.02  # seconds, as for the warm turn


def megabytes_on_disk():
    total = 0
    for path in HOME.rglob("*"):
        try:
            total += path.lstat().st_blocks * 512
        except FileNotFoundError:  # a conversation's files can go at any time
            continue
    return total / 1e6


class Costs:
    """Milliseconds from each mark to the next. The model's CPU is in neither count."""

    def __init__(self):
        self._clocks = {"wall": time.perf_counter, "python": time.process_time}
        self._clocks["harness"] = harness_clock()
        self._marks = []
        self.mark()

    def mark(self):
        self._marks.append({name: clock() * 1000 for name, clock in self._clocks.items()})

    def samples(self):
        pairs = itertools.pairwise(self._marks)
        return [{name: end[name] - start[name] for name in start} for start, end in pairs]


async def tool_turn(contender, number, result_size):
    answer = await say(contender, "long", f"do:recall={result_size}")
    # The model counts what it is sent, so a tool that did not run, or a lost turn, shows.
    assert answer == f"{number} prompts, {number} results", f"turn {number}: {answer}"


async def time_and_disk(turns, result_size, name):
    options = {"state_dir": STATE_DIR} if name == "turnfsm" else {}
    contender, samples = CONTENDERS[name](tools=1, **options), []
    for number in range(1, turns + 1):
        wall = await timed(tool_turn(contender, number, result_size))
        await asyncio.sleep(BETWEEN_TURNS)
        samples.append({"wall": wall, "disk": megabytes_on_disk()})
    await contender.close()
    return samples


async def cost_of_turns(turns, result_size):
    contender = Turnfsm(tools=1, state_dir=STATE_DIR)
    await say(contender, "starts the harness")
    costs = Costs()
    for number in range(1, turns + 1):
        await tool_turn(contender, number, result_size)
        costs.mark()
    await contender.close()
    return costs.samples()


async def cost_of_calls(calls, result_size, tool):
    file = HOME / "workspace" / "notes.txt"
    file.parent.mkdir()
    file.write_text(await lookup(result_size))
    prompt, tools, options = f"do:calls={calls} <size {result_size}>", [lookup], {}
    if tool == "view_file":
        prompt, tools = f"do:views={calls} <file {file}>", []
        options = {"builtin_tools": [tool], "workspace": file.parent}
    contender = Turnfsm(tools=0, state_dir=STATE_DIR, limits=Limits(model_calls=None), **options)
    await say(contender, "long")
    await asyncio.sleep(0.5)  # or the opening of a spare conversation would weigh on early calls
    costs = Costs()
    async for event in contender.executor.run_turn(prompt, tools, session_id="long"):
        if isinstance(event, ToolCallComplete):
            assert event.status is ToolCallStatus.SUCCESS, event
            costs.mark()
    await contender.close()
    # The model stops calling only when it is sent that many results.
    assert isinstance(event, TurnComplete) and len(costs.samples()) == calls, event
    return costs.samples()


RUNS = {run.__name__: run for run in (time_and_disk, cost_of_turns, cost_of_calls)}

if __name__ == "__main__":
    run, count, result_size, *more = sys.argv[1:]
    print(json.dumps(asyncio.run(RUNS[run](int(count), int(result_size), *more))))

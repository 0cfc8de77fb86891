"""What the benchmarks share."""

import asyncio
import contextlib
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import psutil

HERE = Path(__file__).parent


@contextlib.contextmanager
def scripted_world():
    """Yields an environment in which every SDK finds the scripted model, and a scratch folder."""
    command = [sys.executable, HERE / "model.py"]
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(command, stdout=subprocess.PIPE) as model,
    ):
        url = model.stdout.readline().decode().strip()
        try:
            yield {
                "PATH": os.environ["PATH"],
                "HOME": home,
                "TMPDIR": home,
                "GOOGLE_GEMINI_BASE_URL": url,
                "GEMINI_API_KEY": "scripted",
                "OPENAI_BASE_URL": f"{url}/v1",
                "OPENAI_API_KEY": "scripted",
                "OPENAI_AGENTS_DISABLE_TRACING": "1",
                "OMNIGENT_DISABLE_TELEMETRY": "1",
                "DO_NOT_TRACK": "1",
            }
        finally:
            model.kill()


def in_fresh_process(script, *arguments):
    """Runs a script in a world of its own, and returns the JSON that it prints last."""
    with scripted_world() as env:
        command = [sys.executable, HERE / script, *map(str, arguments)]
        done = subprocess.run(command, env=env, cwd=env["HOME"], capture_output=True, timeout=300)
    if done.returncode:
        raise click.ClickException(f"{script} {arguments} failed:\n{done.stderr.decode()[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


async def lookup(size: int, wait: float = 0) -> str:
    """Looks something up."""
    if wait:
        await asyncio.sleep(wait)
    return "fetched".ljust(int(size), ".")


async def timed(work, clock=time.perf_counter):
    began = clock()
    await work
    return (clock() - began) * 1000


async def median_time(make_work, times, pause=0.0):
    samples = []
    for number in range(times):
        await asyncio.sleep(pause)
        samples.append(await timed(make_work(number)))
    return statistics.median(samples)


def mebibytes():
    """The proportional set size of this process and its descendants."""
    me = psutil.Process()
    return sum(p.memory_full_info().pss for p in (me, *me.children(recursive=True))) / 2**20


def harness_clock():
    """A clock of the CPU seconds of the harnesses now running. It raises once one has exited."""
    clocks = []
    for child in psutil.Process().children():
        if child.name() == "localharness":
            clock = ctypes.c_int()  # psutil's times move in steps of 10 ms
            assert ctypes.CDLL(None).clock_getcpuclockid(child.pid, ctypes.byref(clock)) == 0
            clocks.append(clock.value)
    assert clocks, "no harness is running"
    return lambda: sum(map(time.clock_gettime, clocks))


@contextlib.contextmanager
def stalls():
    """Yields a list of the milliseconds by which a 1 ms timer was late."""
    loop, late = asyncio.get_running_loop(), []

    def tick(due):
        nonlocal timer
        late.append((loop.time() - due) * 1000)
        timer = loop.call_later(0.001, tick, loop.time() + 0.001)

    timer = loop.call_soon(tick, loop.time())
    try:
        yield late
    finally:
        timer.cancel()


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def spread(samples):
    return (
        f"{figure(statistics.median(samples))} ({figure(min(samples))} to {figure(max(samples))})"
    )


def print_table(heading, rows):
    for cells in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def print_comparison(rounds, measures, peers):
    """A round has each contender's figures, and a measure has a title and a target."""
    names, rows = list(rounds[0]), []
    for key, (title, target) in measures.items():
        samples = {name: [figures[name][key] for figures in rounds] for name in names}
        theirs = [statistics.median(samples[name]) for name in peers if name in names]
        ours = samples.get("turnfsm")
        ratio = figure(min(theirs) / statistics.median(ours)) if theirs and ours else ""
        rows.append([title, *map(spread, samples.values()), ratio, str(target or "")])
    print_table(["Measure", *names, "Better peer ÷ ours", "Target"], rows)

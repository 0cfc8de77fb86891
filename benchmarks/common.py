"""What the benchmarks share."""

import asyncio
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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


async def lookup(size: int) -> str:
    """Looks something up."""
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

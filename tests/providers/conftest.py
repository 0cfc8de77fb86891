"""Unless a test names its back ends, it runs on every back end and API."""

import asyncio

import pytest

from tests.providers.support import EVERY_API, RETRIES
from turnfsm.executor import Limits
from turnfsm.executor.turn.clock import Clock


@pytest.fixture(params=EVERY_API)
def backend(request):
    return request.param


@pytest.fixture
def executor(make):
    return make(limits=Limits(retries=RETRIES, first_backoff=0.001))


@pytest.fixture
async def waits(monkeypatch):
    """The seconds of each backoff. The loop's clock jumps over them, so its timers still fire."""
    loop, waited, back_off = asyncio.get_running_loop(), [], Clock.back_off
    real_time = loop.time
    loop.time = lambda: real_time() + sum(waited)

    async def jump(clock, seconds):
        loop.call_soon(waited.append, seconds)
        await back_off(clock, seconds)

    monkeypatch.setattr(Clock, "back_off", jump)
    return waited

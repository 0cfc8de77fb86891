import asyncio
import logging
import os
import re
import resource
import tempfile

import pytest
import uvloop
from hypothesis import settings

from tests.support import build, harnesses
from turnfsm.executor.testing import ScriptedModel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The load test holds both ends of 200 streams, which is more than the usual 1,024 descriptors.
_soft, _hard = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (max(_soft, min(_hard, 4096)), _hard))


def pytest_asyncio_loop_factories(config, item):
    """The conformance suite runs on both loops, and the servers' tests on uvicorn's choice."""
    loops = {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}
    names = {"conformance": loops, "serving": ["uvloop"]}.get(item.path.parent.name, ["asyncio"])
    return {name: loops[name] for name in names}


@pytest.fixture(autouse=True)
def no_credentials_or_proxies(monkeypatch):
    for name in list(os.environ):
        if (
            name.startswith(("GEMINI_", "GOOGLE_", "OPENAI_", "DATABRICKS_"))
            or "PROXY" in name.upper()
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


@pytest.fixture
def backend():
    return "antigravity"


@pytest.fixture
async def model():
    """A test that expects a refusal takes it out of `refusals`."""
    async with ScriptedModel() as scripted:
        yield scripted
    assert not scripted.refusals


@pytest.fixture
def temp(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temp")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
async def make(backend, model, temp, caplog):
    """Builds executors. Afterwards it closes them, and holds every test to rule 8."""
    executors = []

    def make_executor(**options):
        executors.append(build(backend, model.url, **options))
        return executors[-1]

    yield make_executor
    for executor in executors:
        await executor.close()
    assert not harnesses()
    assert not list(temp.iterdir())
    modules = [task.get_coro().cr_frame.f_globals["__name__"] for task in asyncio.all_tasks()]
    assert not [name for name in modules if re.match(r"turnfsm\.(?!executor\.testing)", name)]
    errors = [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert not [error for error in errors if error.name != "openai.agents"]  # it logs each fault


@pytest.fixture
def executor(make):
    return make()

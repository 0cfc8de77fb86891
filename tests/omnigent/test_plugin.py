"""The installed example plugin, found and started by Omnigent's own code, and the docs page."""

import importlib

import pytest
from omnigent import harness_plugins
from omnigent.spec.types import AgentSpec, ExecutorSpec

from tests import test_docs
from tests.omnigent.runner import serving
from tests.support import KEY, harnesses

PROGRAMS = test_docs.programs_in(test_docs.OMNIGENT_PAGE)


async def test_omnigent_loads_the_plugin_and_it_takes_a_turn(model, monkeypatch):
    assert harness_plugins.plugin_state().load_errors == {}
    assert "turnfsm" in harness_plugins.valid_harnesses()

    spawn_env = harness_plugins.load_object(harness_plugins.spawn_env_builders()["turnfsm"])
    spec = AgentSpec(spec_version=1, executor=ExecutorSpec(model="gemini-x"))
    services = {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": model.url}
    for name, value in (spawn_env(spec, cwd=None, workdir=None) | services).items():
        monkeypatch.setenv(name, value)

    model.add("It is 5.")
    module = importlib.import_module(harness_plugins.harness_modules()["turnfsm"])
    async with serving(module.create_app()) as runner:
        assert (await runner.turn()).text == "It is 5."
    assert "gemini-x" in model.requests[0].path
    assert not harnesses()


@pytest.mark.parametrize("code", PROGRAMS.values(), ids=PROGRAMS)
async def test_a_program_runs(code, model, tmp_path):
    await test_docs.check_program(code, model, tmp_path)

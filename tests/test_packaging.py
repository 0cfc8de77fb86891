import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

from turnfsm import executor, fsm
from turnfsm.executor.antigravity import AntigravityExecutor
from turnfsm.executor.openai_agents import OpenAIAgentsExecutor


@pytest.mark.parametrize(
    "program",
    [
        "import turnfsm.fsm",
        "import turnfsm.executor.cli as c; c.main(['--help'], standalone_mode=False)",
    ],
)
def test_no_sdk_is_loaded(program):
    command = [sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "turnfsm" in loaded
    assert not {"google.antigravity", "agents", "openai"} & set(loaded)


def test_the_api_reference_names_everything_public():
    reference = (Path(__file__).parents[1] / "docs/api.md").read_text()
    documented = re.findall(r"\w+", " ".join(re.findall("`(.*?)`", reference)))
    names = [*fsm.__all__, *executor.__all__]
    names += [name for name in vars(executor.Executor) if not name.startswith("_")]
    for public in (AntigravityExecutor, OpenAIAgentsExecutor):
        names += inspect.signature(public).parameters
    assert [name for name in names if name not in documented] == []

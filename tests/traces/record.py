"""Records real harness turns: `python -m tests.traces.record [NAME...]`.

A recording holds the frames that `sdk.parse` was given, one a line, in the order of their arrival.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

from attrs import evolve
from google.antigravity.types import McpStdioServer

from tests.support import build, interrupt_on, turn
from tests.traces import host
from tests.traces.replay import load, replay
from tests.traces.scenarios import FILES, MODEL, RECORDED, SCENARIOS, WORKSPACE
from tests.traces.story import story
from turnfsm.executor import ExecutorConfig, Limits
from turnfsm.executor.testing import Call, ScriptedModel
from turnfsm.mapping.antigravity import sdk

SHOP = McpStdioServer(
    name="shop", command=sys.executable, args=[str(Path(__file__).with_name("mcp_server.py"))]
)


def placed(reply, workspace):
    """The reply, with the real workspace in its calls' paths."""
    if isinstance(reply, list):
        return [placed(piece, workspace) for piece in reply]
    if isinstance(reply, Call):
        return evolve(reply, args=json.loads(json.dumps(reply.args).replace(WORKSPACE, workspace)))
    return reply


def scrubbed(frame, root):
    return json.dumps(json.loads(frame), separators=(",", ":")).replace(str(root), "")


async def record(scenario, root):
    """Returns the turn's frames and its events. Every path in them is under `root`."""
    workspace = root / Path(WORKSPACE).name
    workspace.mkdir()
    for name, text in FILES.items():
        (workspace / name).write_text(text)
    async with (
        ScriptedModel(*placed(scenario.replies, str(workspace))) as model,
        build(
            "antigravity",
            model.url,
            model=MODEL,
            approver=host.approve,
            builtin_tools=scenario.builtins,
            workspace=workspace,
            mcp_servers=[SHOP] if scenario.mcp else [],
            state_dir=root / "state",
            limits=Limits(turn=30, retries=2, first_backoff=0.01),
        ) as executor,
    ):
        each = scenario.interrupt_on and interrupt_on(executor, scenario.interrupt_on)
        config = ExecutorConfig(extra=scenario.extra)
        if scenario.earlier_prompt:
            await turn(executor, scenario.earlier_prompt, host.TOOLS, "", config)
        with mock.patch.object(sdk, "parse", wraps=sdk.parse) as parse:
            events = await turn(executor, scenario.prompt, host.TOOLS, "", config, each=each)
    return [scrubbed(call.args[0], root) for call in parse.call_args_list], events


async def main(names):
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder).resolve()
            lines, events = await record(SCENARIOS[name], root)
        (RECORDED / f"{name}.jsonl").write_text("".join(f"{line}\n" for line in lines))
        print(f"{name}: {len(lines)} frames")
        # The replay stands in for the driver, and must not drift from it.
        live = repr(story(events)).replace(str(root), "")
        replayed = repr(story(replay(SCENARIOS[name], load(name))))
        if live != replayed:
            sys.exit(f"The replay differs from the turn.\nturn:   {live}\nreplay: {replayed}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or SCENARIOS))

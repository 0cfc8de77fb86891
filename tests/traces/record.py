"""Records real harness turns: `python -m tests.traces.record [NAME...]`.

A recording has a line for each thing that passed between us and the harness, in order: the `words`
or the `call` that the relay played, our `verdict` on a call, a `frame` from the WebSocket, or a
`request` to the relay, cut down to the answer that it has for the last call.
"""

import asyncio
import contextlib
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

from attrs import evolve

from tests.support import THINKING, build, turn
from tests.traces.replay import load, replay
from tests.traces.scenarios import FILES, RECORDED, SCENARIOS, WORKSPACE, approve
from tests.traces.story import story
from turnfsm.executor import Limits
from turnfsm.executor.testing import Call, ScriptedModel
from turnfsm.mapping.antigravity import sdk, wire


def placed(reply, workspace):
    """The reply, with the real workspace in its calls' paths."""
    if isinstance(reply, list):
        return [placed(piece, workspace) for piece in reply]
    if isinstance(reply, Call):
        return evolve(reply, args=json.loads(json.dumps(reply.args).replace(WORKSPACE, workspace)))
    return reply


def answers(request, call_id):
    contents = json.loads(request)["contents"]
    kept = [c for c in contents if "functionResponse" in json.dumps(c) and call_id in json.dumps(c)]
    return {"id": call_id, "contents": kept}


TAPS = [
    (wire, "words", "words", lambda pieces: [[p.text, p.is_reasoning] for p in pieces]),
    (wire, "call", "call", lambda call: [call.id, call.name, call.arguments]),
    (wire, "report_in", "request", answers),
    (sdk, "verdict", "verdict", lambda request_id, refusal, edited: refusal),
    (sdk, "parse", "frame", json.loads),
]


@contextlib.contextmanager
def tapped():
    lines = []

    def tap(function, kind, to_json):
        def listening(*args):
            lines.append(json.dumps({kind: to_json(*args)}, separators=(",", ":")))
            return function(*args)

        return listening

    with contextlib.ExitStack() as stack:
        for module, name, *how in TAPS:
            stack.enter_context(mock.patch.object(module, name, tap(getattr(module, name), *how)))
        yield lines


async def record(scenario, root):
    """Returns the turn's lines and its events. Every path in them is under `root`."""
    workspace = root / Path(WORKSPACE).name
    workspace.mkdir()
    for name, content in FILES.items():
        (workspace / name).write_bytes(content)
    async with (
        ScriptedModel(*placed(scenario.replies, str(workspace))) as model,
        build(
            "antigravity",
            model.url,
            approver=approve,
            builtin_tools=scenario.builtins,
            workspace=workspace,
            limits=Limits(turn=20),
        ) as executor,
    ):
        with tapped() as lines:
            events = await turn(executor, config=THINKING)
    return [line.replace(str(root), "") for line in lines], events


async def main(names):
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder).resolve()
            with mock.patch.object(tempfile, "tempdir", str(root)):
                lines, events = await record(SCENARIOS[name], root)
        (RECORDED / f"{name}.jsonl").write_text("".join(f"{line}\n" for line in lines))
        print(f"{name}: {len(lines)} lines")
        # The replay stands in for the executor, and must not drift from it.
        live = repr(story(events)).replace(str(root), "")
        replayed = repr(story(replay(load(name)).events))
        if live != replayed:
            sys.exit(f"The replay differs from the turn.\nturn:   {live}\nreplay: {replayed}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or SCENARIOS))

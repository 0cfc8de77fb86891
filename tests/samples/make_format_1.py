"""Makes format-1.tar.xz, a state_dir with a session "<back end>/<story>" for each story below.

Run it with the Python of a checkout of 5649db1, the last release that wrote format 1:

    git clone . /tmp/release && git -C /tmp/release checkout 5649db1
    python3 -m venv /tmp/release/.venv && /tmp/release/.venv/bin/pip install '/tmp/release[openai]'
    /tmp/release/.venv/bin/python tests/samples/make_format_1.py
"""

import asyncio
import base64
import json
import os
import shutil
import signal
import sys
import tarfile
from pathlib import Path

import psutil
from google.antigravity.types import McpStdioServer

from turnfsm.executor import ExecutorConfig
from turnfsm.executor.antigravity import AntigravityExecutor
from turnfsm.executor.openai_agents import OpenAIAgentsExecutor
from turnfsm.executor.testing import (
    Call,
    Compaction,
    Cut,
    HttpError,
    Raw,
    ScriptedModel,
    Spend,
    Stall,
    Thought,
)
from turnfsm.fsm import CompactionComplete, TextChunk

ROOT = Path("/tmp/turnfsm-sample")  # fixed, since the harness writes paths into its files
STATE, WORKSPACE = ROOT / "state", ROOT / "workspace"
PNG = base64.b64encode(b"\x89PNG not really").decode()
DOT = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
PICTURE = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


async def lookup(what: str):
    return {"found": f"<{what} result>"}


async def long():
    return "<long begins>" + "0123456789" * 6000 + "<long ends>"


async def broken():
    raise ValueError("<broken result>")


async def forbidden():
    return "never seen"


async def die():
    """Kills the host and its harness, once the call before has had time to be stored."""
    await asyncio.sleep(1)
    for child in psutil.Process().children(recursive=True):
        child.kill()
    os.kill(os.getpid(), signal.SIGKILL)


async def approver(name, args):
    return name != "forbidden" and "forbidden" not in str(args)


async def policy(request):
    return "no" if "<denied>" in str(request) else None


class Host:
    def __init__(self, backend, story, model):
        self.backend, self.key, self.model = backend, f"{backend}/{story}", model

    def open(self, **options):
        options |= {"approver": approver, "policy": policy, "state_dir": STATE}
        options |= {"api_key": "sample", "base_url": self.model.url, "model": "sample"}
        if self.backend.startswith("antigravity"):
            api = "chat" if self.backend.endswith("chat") else "gemini"
            self.executor = AntigravityExecutor(api=api, **options)
        else:
            self.executor = OpenAIAgentsExecutor(api=self.backend, **options)
        return self.executor

    async def steer(self):
        await self.executor.enqueue_session_message(self.key, "<steer>")
        return "<steer result>"

    async def turn(self, messages, *replies, interrupt=False, **extra):
        self.model.replies.clear()
        self.model.add(*replies)
        tools = [lookup, long, broken, forbidden, die, self.steer]
        config, events = ExecutorConfig(extra=extra), []
        async for event in self.executor.run_turn(
            messages, tools, config=config, session_id=self.key
        ):
            events.append(event)
            if interrupt and isinstance(event, TextChunk):
                await self.executor.interrupt_session(self.key)
        print(self.key, type(events[-1]).__name__, getattr(events[-1], "message", ""), flush=True)
        return events


def look(what):
    return Call("lookup", {"what": what})


def signed(what):
    call = {"name": "lookup", "args": {"what": what}}
    part = {"functionCall": call, "thoughtSignature": base64.b64encode(b"signature").decode()}
    frame = {"candidates": [{"content": {"role": "model", "parts": [part]}}]}
    return Raw(f"data: {json.dumps(frame)}\n\n".encode())


async def calls(host):
    async with host.open():
        first = signed("a") if host.backend == "antigravity" else look("a")
        await host.turn(
            [user([{"type": "text", "text": "<first>"}, PICTURE])],
            [Thought("<thought>"), "<looking>", first, look("b")],
            Call("long"),
            [Call("broken"), Call("forbidden")],
            "<first answer>",
        )
        await host.turn("<denied>")
        await host.turn(
            [user("<notice>", metadata={"framework": True}), user("<second>")],
            Call("steer"),
            "<second answer>",
        )
        await host.turn("<third>", ["<half>", Stall()], interrupt=True)


async def faults(host):
    async with host.open():
        await host.turn(
            "<first>",
            Call("missing"),
            ["<cut>", Cut()],
            [look("a"), look("a")],
            "<first answer>",
        )
        await host.turn("<second>", look("b"), HttpError(404))
        retry = [user("<first>"), {"role": "assistant", "content": "<first answer>"}]
        await host.turn([*retry, user("<second>")], Call("long"), "<second answer>")


async def rejected(host):
    async with host.open():
        await host.turn([user([{"type": "text", "text": "<first>"}, PICTURE])], "<first answer>")
        await host.turn("<second>", HttpError(400, "This model takes no images."))
        await host.turn("<third>", look("a"), "<third answer>")
        await host.turn("<rejected>", HttpError(400))
        await host.turn("<fourth>", "<fourth answer>")
        await host.turn("<fifth>", look("refused"), HttpError(400))
        await host.turn("<sixth>", Call("long"), "<sixth answer>")


async def edited(host):
    async with host.open():
        await host.turn("<first>", look("gone"), "<first answer>")
        await host.turn("<replaced>", "<replaced answer>")
        earlier = [user("<first>"), {"role": "assistant", "content": "<first answer>"}]
        await host.turn([*earlier, user("<second>")], Call("long"), "<second answer>")


async def compacted(host):
    async with host.open():
        await host.turn("<first>", look("a"), ["<first answer>", Spend(10_000)])
        if host.backend == "responses":
            await host.turn("<second>", "<second answer>")
            await host.turn("<third>", [Compaction(), look("b")], "<third answer>")
        else:
            filler, settings = " word" * 12_000, {"compaction_threshold": 30_000}
            await host.turn(f"<second>{filler}", ["<second answer>", Spend(25_000)], **settings)
            replies = ("<gist>", look("b"), "<third answer>")
            events = await host.turn(f"<third>{filler}", *replies, **settings)
            assert any(isinstance(event, CompactionComplete) for event in events)
        await host.turn("<fourth>", "<fourth answer>")


async def killed(host):
    async with host.open():
        await host.turn("<first>", "<first answer>")
        await host.turn(
            "<second>",
            Call("steer"),
            look("a"),
            ["<working>", look("b"), Call("die"), look("c")],
        )


async def recovered(host):
    """The release went on after a crash, so only the back end has the crashed turn's calls."""
    await in_child(host.backend, "killed", "recovered")
    async with host.open():
        await host.turn("<third>", look("a"), "<third answer>")


async def moved(host):
    """The other back end cannot read the conversation, so it is set aside."""
    await in_child(host.backend, "killed", "moved")
    host.backend = "responses"
    async with host.open():
        await host.turn("<third>", Call("long"), "<third answer>")


async def abandoned(host):
    """A rejection abandons the conversation, but its files stay until there is another."""
    await compacted(host)
    async with host.open():
        await host.turn("<rejected>", HttpError(400))


async def builtins(host):
    def call(name, **args):
        return Call(name, {**args, "toolAction": "Working", "toolSummary": "Work"})

    def command(line, wait=5000):
        return call("run_command", CommandLine=line, Cwd=str(WORKSPACE), WaitMsBeforeAsync=wait)

    WORKSPACE.mkdir(exist_ok=True)
    (WORKSPACE / "notes.txt").write_text("<file text>\n")
    (WORKSPACE / "dot.png").write_bytes(base64.b64decode(DOT))
    shutil.copy(Path(__file__).parents[1] / "mcp_server.py", ROOT)
    (ROOT / "python").unlink(missing_ok=True)
    (ROOT / "python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (ROOT / "python").chmod(0o700)
    server = McpStdioServer(
        name="sums", command=str(ROOT / "python"), args=[str(ROOT / "mcp_server.py")]
    )
    tools = ["view_file", "list_directory", "create_file", "run_command"]
    async with host.open(builtin_tools=tools, workspace=WORKSPACE, mcp_servers=[server]):
        await host.turn(
            "<first>",
            [
                call("view_file", AbsolutePath=str(WORKSPACE / "notes.txt")),
                call("list_dir", DirectoryPath=str(WORKSPACE)),
            ],
            call("view_file", AbsolutePath=str(WORKSPACE / "absent.txt")),
            call(
                "write_to_file",
                TargetFile=str(WORKSPACE / "new.txt"),
                CodeContent="<new text>",
                Overwrite=True,
                Description="A new file",
            ),
            [command("echo '<output>'; exit 3"), command("echo forbidden")],
            call("view_file", AbsolutePath=str(WORKSPACE / "dot.png")),
            call("mcp_sums_run_command", size=60_000),
            command("sleep 1.5; echo '<late>'", wait=500),
            "<waiting>",
            "<first answer>",
        )
        schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
        await host.turn("<second>", call("finish", n=1), response_schema=schema)
        await host.turn("<third>", [look("a"), command(f"sleep 1; kill -9 {os.getpid()}; sleep 3")])


EVERYWHERE = ["calls", "faults", "rejected", "edited", "killed", "recovered"]
STORIES = {
    "antigravity": [*EVERYWHERE, "compacted", "abandoned", "moved", "builtins"],
    "antigravity-chat": ["calls"],
    "responses": [*EVERYWHERE, "compacted"],
    "chat": EVERYWHERE,
}


async def play(backend, story, name):
    async with ScriptedModel() as model:
        await globals()[story](Host(backend, name, model))


async def in_child(backend, story, name):
    environment = {"PATH": os.defpath, "TMPDIR": str(ROOT), "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    child = await asyncio.create_subprocess_exec(
        sys.executable, __file__, backend, story, name, env=environment
    )
    assert await child.wait() in (0, -signal.SIGKILL)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


async def main():
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir()
    for backend, stories in STORIES.items():
        for story in stories:
            await in_child(backend, story, story)
    await asyncio.sleep(5)  # for harnesses that lost their hosts to exit
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz"), "w:xz") as archive:
        archive.add(STATE, ".", filter=anonymous)


if __name__ == "__main__":
    asyncio.run(play(*sys.argv[1:]) if sys.argv[1:] else main())

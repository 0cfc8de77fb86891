import asyncio
import json
import os
import signal

import pexpect
import pytest

from tests.support import TURNFSM, in_order
from turnfsm.executor.testing import Call, Gate, HttpError, Stall


@pytest.fixture
def chat(model, tmp_path):
    async def start(*arguments):
        return await asyncio.create_subprocess_exec(
            *(TURNFSM, "chat", "--base-url", model.url, *arguments),
            env={**os.environ, "XDG_CONFIG_HOME": str(tmp_path)},
            **dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE),
        )

    return start


@pytest.mark.parametrize(
    ("reply", "status", "ending"),
    [
        ("hi", 0, "TurnComplete"),
        (HttpError(500), 1, "ExecutorError"),
        (["hi", Stall()], 130, "TurnCancelled"),
    ],
)
async def test_json_gives_one_event_a_line_and_the_ending_as_the_status(
    chat, model, reply, status, ending
):
    model.add(reply)
    process = await chat("--json", "hello")
    first = await process.stdout.readline()
    if ending == "TurnCancelled":
        process.send_signal(signal.SIGINT)
    rest, _ = await process.communicate()
    events = [json.loads(line) for line in (first + rest).splitlines()]
    assert (process.returncode, events[-1]["type"]) == (status, ending)


async def test_a_local_server_gets_its_key_from_the_environment(chat, model, monkeypatch):
    monkeypatch.setenv("TURNFSM_API_KEY", "local-key")
    model.add("hi")
    await (await chat("--api", "chat", "--model", "m", "hello")).communicate()
    assert model.requests[0].headers["authorization"] == "Bearer local-key"


async def test_a_session_is_resumed_and_a_pipe_cannot_approve(chat, model, tmp_path):
    command = {"CommandLine": "touch ran", "Cwd": str(tmp_path), "WaitMsBeforeAsync": 5000}
    model.add("\x1b[2Jreply one", Call("run_command", command), "reply two", "reply three")
    output, _ = await (await chat("--session", "s", "first")).communicate()
    assert output == b"\\x1b[2Jreply one\n"
    tools = ["--tool", "run_command", "--workspace", tmp_path]
    output, notes = await (await chat("--session", "s", "--transitions", *tools)).communicate(
        b"second\ny\n"
    )
    assert b"run_command: blocked" in notes and b"--ask--> streaming" in notes
    assert in_order(model.requests[1].text, "first", "reply one", "second")
    assert not (tmp_path / "ran").exists()


async def test_a_conversation_in_a_terminal(model, tmp_path):
    command = Call(
        "run_command",
        {"CommandLine": "echo $((6*7))", "Cwd": str(tmp_path), "WaitMsBeforeAsync": 5000},
    )
    gate, loop = Gate(), asyncio.get_running_loop()
    model.add(
        ["Wait.", gate, command],
        command,
        "It ran.",
        ["Once upon", Stall()],
        command,
        "Still here.",
    )
    arguments = [
        "chat",
        "--base-url",
        model.url,
        "--tool",
        "run_command",
        "--workspace",
        str(tmp_path),
    ]

    def converse():
        with pexpect.spawn(TURNFSM, arguments, env={**os.environ, "TERM": "dumb"}) as terminal:
            for expected, keys in [
                (">", "run it\r"),
                ("Wait.", "y\r"),  # too early to count
                ("Allow run_command", "n\r"),
                ("blocked.*Allow run_command", "y\r"),
                ("42.*It ran.*30 tokens in.*>", "a story\r"),
                ("Once upon", "\x03"),
                ("interrupted.*>", "again\r"),
                ("Allow run_command", "\x03"),
                ("cancelled.*interrupted.*>", "there?\r"),
                ("Still here.*>", "\x04"),
            ]:
                terminal.expect(expected)
                terminal.send(keys)
                if expected == "Wait.":
                    loop.call_soon_threadsafe(gate.open)
            terminal.expect(pexpect.EOF)
        return terminal.exitstatus

    assert await asyncio.to_thread(converse) == 0


@pytest.mark.parametrize("api", ["responses", "chat"])
async def test_the_other_back_end(chat, model, api):
    model.add("hi there")
    output, _ = await (await chat("--backend", "openai", "--api", api, "hello")).communicate()
    assert output == b"hi there\n" and api in model.requests[0].path


async def test_sigterm_cleans_up(chat, model, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    model.add(["words", Stall()])
    process = await chat("hello")
    await process.stdout.readexactly(5)
    process.terminate()
    await process.communicate()
    assert process.returncode == 130 and not list(tmp_path.iterdir())

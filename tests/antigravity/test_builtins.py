import asyncio
import base64
import json
import os
import re
import uuid

import psutil
import pytest

from tests.support import (
    BACKENDS,
    KEY,
    build,
    contents,
    eventually,
    harnesses,
    in_order,
    is_running,
    next_request,
    start,
    turn,
)
from turnfsm.executor import Approve, Limits
from turnfsm.executor.testing import Call, Cut, Gate
from turnfsm.fsm import TextChunk, ToolCallComplete, ToolCallRequest
from turnfsm.mapping.antigravity import sdk
from turnfsm.mapping.antigravity.builtins import BUILTINS, REFUSED

DOT = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


async def yes(name, args):
    return True


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    (folder / "a.txt").write_text("one\ntwo\n")
    (tmp_path / "outside.txt").write_text("outside secret\n")
    return folder


@pytest.fixture
def agent(make, workspace):
    defaults = {"builtin_tools": list(BUILTINS), "workspace": workspace, "approver": yes}
    return lambda **options: make(**{**defaults, **options})


def view(path):
    return Call("view_file", {"AbsolutePath": str(path)})


def write(path, text="new\n"):
    args = {"TargetFile": str(path), "CodeContent": text, "Overwrite": True, "Description": "d"}
    return Call("write_to_file", args)


def grep(path, query="secret"):
    return Call("grep_search", {"SearchPath": str(path), "Query": query, "MatchPerLine": True})


def find(path, pattern="*"):
    return Call("find_by_name", {"SearchDirectory": str(path), "Pattern": pattern})


def run(line, folder, wait=10_000):
    return Call("run_command", {"CommandLine": line, "Cwd": str(folder), "WaitMsBeforeAsync": wait})


async def test_each_call_has_one_name_its_arguments_and_its_real_outcome(agent, model, workspace):
    change = {"TargetContent": "two", "ReplacementContent": "2", "StartLine": 1, "EndLine": 2}
    notes = {"Instruction": "i", "Description": "d", "AllowMultiple": False}
    calls = [
        view(workspace / "a.txt"),
        write(workspace / "b.txt"),
        Call("replace_file_content", {"TargetFile": str(workspace / "a.txt"), **change, **notes}),
        Call("list_dir", {"DirectoryPath": str(workspace)}),
        grep(workspace, "one"),
        find(workspace),
        run("cat b.txt", workspace),
        run("echo oops; exit 3", workspace),
        view(workspace / "missing"),
    ]
    gate = Gate()

    async def each(event):
        gate.open()

    model.add(["First words. ", gate, *calls], "Done.")
    events = await turn(agent(), each=each)
    assert events.kinds == [
        "TextChunk",
        *["ToolCallRequest", "ToolCallComplete"] * 9,
        "TextChunk",
        "TurnComplete",
    ]
    assert [request.args for request in events.of(ToolCallRequest)] == [call.args for call in calls]
    done = events.of(ToolCallComplete)
    assert [d.name for d in done[:7]] == [
        *("view_file", "create_file", "edit_file", "list_directory"),
        *("search_directory", "find_file", "run_command"),
    ]
    assert events.statuses == ["success"] * 7 + ["error"] * 2
    assert done[0].result["text"] == "one\ntwo\n"
    assert done[1].result == {"path": str(workspace / "b.txt"), "diff": "@@ line 1 @@\n+new\n"}
    assert done[2].result["diff"] == "@@ line 1 @@\n one\n-two\n+2\n"
    assert [entry["name"] for entry in done[3].result["results"]] == ["a.txt", "b.txt"]
    assert (done[4].result["num_results"], done[5].result["output"]) == (1, "a.txt\nb.txt")
    assert done[6].result == {"exit_code": 0, "output": "new\n"}
    assert done[7].result == {"exit_code": 3, "output": "oops\n"} and "code 3" in done[7].error
    assert "does not exist" in done[8].error


async def test_only_the_listed_tools_are_offered(agent, model):
    request = await next_request(agent(builtin_tools=["run_command"]), model)
    offered = [f["name"] for tool in request.body["tools"] for f in tool["functionDeclarations"]]
    assert offered == ["run_command"]


async def test_file_tools_stay_inside_the_workspace(agent, model, workspace):
    outside = workspace.parent / "outside.txt"
    (workspace / "link").symlink_to(outside)
    (workspace / "up").symlink_to(workspace.parent)
    (workspace / "dangling").symlink_to(workspace.parent / "created.txt")
    other_case = Call("view_file", {**view(workspace / "a.txt").args, "absolutepath": str(outside)})
    paths = [outside, f"{workspace}/../outside.txt", workspace / "link", f"file://{outside}"]
    calls = [*map(view, paths), view(f"{workspace}/%2e%2e/outside.txt"), view("../outside.txt")]
    calls += [write(workspace / "dangling"), grep(workspace / "up"), run("true", "/"), other_case]
    model.add(*calls, [grep(workspace), find(workspace, "outside*")], "ok")
    events = await turn(agent())
    *escapes, _, found = events.of(ToolCallComplete)
    assert len(escapes) >= 7 and {done.status for done in escapes} == {"blocked"}
    assert "outside secret" not in model.requests[-1].text
    assert "outside.txt" not in str(found.result)
    assert not (workspace.parent / "created.txt").exists()


async def test_a_search_pattern_stays_text(agent, model, workspace):
    script = workspace / "script.sh"
    script.write_text(f"#!/bin/sh\ntouch {workspace}/ran\n")
    script.chmod(0o700)
    model.add(find(workspace, f"-X{script}"), grep(workspace, f"--pre={script}"), "ok")
    events = await turn(agent(builtin_tools=["find_file", "search_directory"], approver=None))
    assert events.statuses == ["success"] * 2 and not (workspace / "ran").exists()


async def test_a_path_is_judged_after_the_calls_before_it(agent, model, workspace):
    model.add(
        [run("sleep 0.2; ln -s ../outside.txt late", workspace), view(workspace / "late")], "ok"
    )
    statuses = {done.name: done.status for done in (await turn(agent())).of(ToolCallComplete)}
    assert statuses == {"run_command": "success", "view_file": "blocked"}


async def test_stored_history_is_out_of_reach_inside_the_workspace(agent, model, workspace):
    state = workspace / "state"
    executor = agent(state_dir=state)
    await next_request(executor, model, "another user's secret", session_id="other")
    record = state / "log/sessions.db-wal"
    model.add(
        [view(record), write(record), grep(workspace), find(workspace), view(workspace / "a.txt")],
        "ok",
    )
    assert (await turn(executor)).statuses == ["blocked"] * 4 + ["success"]
    assert "user's secret" not in model.requests[-1].text


async def test_the_key_is_not_in_a_commands_environment(agent, model, workspace, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    model.add(run("env", workspace), "ok")
    output = (await turn(agent(api_key=None))).completion.result["output"]
    assert "PATH=" in output and KEY not in output


def sleepers(seconds):
    processes = psutil.process_iter(["cmdline"])
    return [p for p in processes if p.info["cmdline"] == ["sleep", seconds] and is_running(p)]


@pytest.mark.parametrize("how", ["interrupt", "close", "crash"])
async def test_no_command_outlives_a_stop(agent, model, workspace, how):
    seconds, executor = f"600.{uuid.uuid4().int % 10**9}", agent()
    line = f"setsid nohup sleep {seconds} >/dev/null 2>&1 & env -i sleep {seconds}"
    model.add(run(line, workspace), "ok")
    running = start(executor, "first")
    await eventually(lambda: len(sleepers(seconds)) == 2)
    if how == "crash":
        harnesses()[0].kill()
    else:
        await (executor.close() if how == "close" else executor.interrupt_session("s"))
    assert (await running).statuses == ["unknown" if how == "crash" else "cancelled"]
    assert not sleepers(seconds)
    if how != "close":
        assert in_order((await next_request(executor, model)).text, "first", "the next prompt")
        assert not sleepers(seconds)


async def test_a_background_command_holds_the_turn_but_not_other_calls(agent, model, workspace):
    waits = run("until test -f go; do sleep 0.05; done; echo late", workspace, wait=100)
    model.add(waits, ["Meanwhile. ", write(workspace / "go")])
    model.otherwise = lambda request: "Done."
    events = await turn(agent())
    results = {done.name: done.result for done in events.of(ToolCallComplete)}
    assert results["run_command"] == {"exit_code": 0, "output": "late\n"}
    assert events.statuses == ["success"] * 2 and events.response.startswith("Meanwhile. Done.")
    assert (
        "background task" in model.requests[1].last
        and "late" in model.requests[-1].text.split("echo late")[-1]
    )


async def test_a_command_times_out_alone(agent, model, workspace):
    seconds = f"600.{uuid.uuid4().int % 10**9}"
    model.add(run(f"sleep {seconds}", workspace))
    model.otherwise = lambda request: "ok"
    events = await turn(agent(limits=Limits(tool=1)))
    assert events.statuses == ["error"] and events.response
    await eventually(lambda: not sleepers(seconds))


async def test_a_refusal_stops_the_write_and_the_turn_goes_on(agent, model, workspace):
    async def only_reads(name, args):
        return name == "view_file"

    model.add(["Trying. ", write(workspace / "no"), view(workspace / "a.txt")], "ok")
    events = await turn(agent(approver=only_reads))
    assert events.statuses == ["blocked", "success"] and not (workspace / "no").exists()
    assert [chunk.text for chunk in events.of(TextChunk)] == ["Trying. ", "ok"]
    assert "did not approve" in model.requests[-1].text


async def test_no_call_of_a_cut_reply_runs(agent, model, workspace):
    model.add([run("touch cut", workspace), Cut()], run("echo c", workspace), "ok")
    events = await turn(agent(limits=Limits(first_backoff=0.01)))
    assert events.completion.result["output"] == "c\n" and not (workspace / "cut").exists()


async def test_what_a_built_in_showed_stays_in_the_history(agent, model, workspace, tmp_path):
    (workspace / "dot.png").write_bytes(base64.b64decode(DOT))
    model.add([view(workspace / "a.txt"), view(workspace / "dot.png")], "ok")
    async with agent(state_dir=tmp_path / "state") as executor:
        assert (await turn(executor)).statuses == ["success"] * 2
    for backend in BACKENDS:
        async with build(backend, model.url, state_dir=tmp_path / "state") as executor:
            assert in_order((await next_request(executor, model)).text, "2: two", DOT)


async def test_a_long_turn_outlasts_its_conversations(agent, model, workspace, temp):
    model.add(*(run(f"echo {n}", workspace) for n in range(20)), "ok")
    done = (await turn(executor := agent())).of(ToolCallComplete)
    assert [d.result["output"] for d in done] == [f"{n}\n" for n in range(20)]
    await executor.close_session("s")
    assert b"echo 1" not in contents(next(temp.glob("*/conversations")))


async def test_a_persistent_terminal_keeps_its_conversation(agent, model, workspace):
    executor = agent()
    model.add(Call("run_command", {**run("export A=kept", workspace).args, "RunPersistent": True}))
    model.add(*[run("true", workspace)] * 10, "ok")
    await turn(executor)
    terminal = re.search(r"Terminal ?ID: *(\S+)", model.requests[1].last)[1]
    again = {"RunPersistent": True, "RequestedTerminalID": terminal}
    model.add(Call("run_command", {**run("echo $A", workspace).args, **again}), "ok")
    assert "kept" in (await turn(executor)).completion.result["output"]


async def test_arguments_that_the_harness_refuses_go_back_to_the_model(agent, model, workspace):
    bad = Call("view_file", {"AbsolutePath": str(workspace / "a.txt"), "StartLine": "one"})
    model.add(*[bad] * 7, view(workspace / "a.txt"), "ok")
    assert (await turn(agent())).statuses == ["error"] * 7 + ["success"]
    assert "StartLine" in model.requests[1].last


async def test_host_tools_and_built_ins_mix(agent, model, workspace):
    async def note(text: str):
        await asyncio.sleep(0.1)
        (workspace / "note").write_text(text)

    model.add(
        [Call("note", {"text": "noted"}), run("cat note", workspace), Call("note", {"text": ""})],
        "ok",
    )
    done = (await turn(agent(), "hi", [note])).of(ToolCallComplete)
    assert [d.result["output"] for d in done if d.name == "run_command"] == ["noted"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(({"builtin_tools": [name]}, reason) for name, reason in REFUSED.items()),
        ({"builtin_tools": ["teleport"]}, "view_file"),
        ({"builtin_tools": "view_file"}, "list"),
        ({"workspace": None}, "workspace"),
        ({"workspace": os.devnull}, "workspace"),
        ({"approver": None}, "approver"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_what_cannot_be_done_is_refused_with_the_reason(agent, options, cause):
    error = (await turn(agent(**options))).error
    assert error.code == "invalid_request" and cause in error.message


async def test_a_host_tool_may_not_shadow_a_built_in_that_is_on(agent):
    def write_to_file():
        pass

    assert "built-in" in (await turn(agent(), "hi", [write_to_file])).error.message


async def test_another_executors_store_is_out_of_reach(agent, make, model, workspace):
    await next_request(make(state_dir=workspace / "deep/other"), model)
    record = workspace / "deep/other/log/sessions.db"
    (workspace / "src").mkdir()
    model.add([view(record), grep(workspace), find(workspace), grep(workspace / "src")], "ok")
    assert (await turn(agent())).statuses == ["blocked"] * 3 + ["success"]


async def test_a_search_does_not_follow_a_link_into_a_store(agent, make, model, workspace):
    state = workspace.parent / "state"
    await next_request(make(state_dir=state), model, "another user's secret")
    (workspace / "folder").symlink_to(state)
    (workspace / "file").symlink_to(state / "log/sessions.db-wal")
    model.add([grep(workspace), find(workspace)], "ok")
    assert (await turn(agent())).statuses == ["success"] * 2
    assert "user's secret" not in model.requests[-1].text
    assert "sessions.db" not in model.requests[-1].text


async def test_a_diff_shows_the_change_not_the_whole_file(agent, model, workspace):
    lines = [f"{n}\n" for n in range(1, 100)]
    (workspace / "long").write_text("".join(lines))
    model.add(write(workspace / "long", "".join(lines).replace("50", "fifty")), "ok")
    diff = (await turn(agent())).completion.result["diff"]
    assert diff == "@@ line 47 @@\n 47\n 48\n 49\n-50\n+fifty\n 51\n 52\n 53\n"


async def test_an_approvers_arguments_run_and_are_guarded_too(agent, model, workspace):
    async def approver(name, args):
        return Approve({**args, **edits.pop(0)})

    edits = [{"CommandLine": "echo edited"}, {"Cwd": "/"}]
    model.add([run("echo original", workspace)] * 2, "ok")
    first, second = (await turn(agent(approver=approver))).of(ToolCallComplete)
    assert (first.result["output"], second.status) == ("edited\n", "blocked")
    assert "changed the arguments" in model.requests[1].last


async def test_a_sandboxed_command_cannot_write_outside(agent, model, workspace):
    model.add(run("touch inside ../escaped", workspace), "ok")
    done = (await turn(agent(enable_sandbox=True))).completion
    # On a machine that cannot make the sandbox, the command does not run at all.
    assert (workspace / "inside").exists() == (done.result is not None)
    assert not (workspace.parent / "escaped").exists()


async def test_no_command_runs_if_the_sandbox_is_unavailable(agent, model, workspace, monkeypatch):
    # On Linux the harness cannot be made to say so, so its answer is read as if it had.
    status = {"sandboxStatus": {"unavailableReason": "no seatbelt"}}
    why = sdk.no_sandbox(json.dumps({"initializeConversationResponse": status}).encode())
    monkeypatch.setattr(sdk, "no_sandbox", lambda opened: why)
    model.add(run("touch ran", workspace), "ok")
    done = (await turn(agent(enable_sandbox=True))).completion
    assert done.status == "blocked" and "no seatbelt" in done.error
    assert not (workspace / "ran").exists()


async def test_a_background_commands_news_is_in_no_other_calls_result(agent, model, workspace):
    waits = run("until test -f go; do sleep 0.05; done; echo 7: late", workspace, wait=100)
    gate = Gate()
    model.add(waits, ["Meanwhile.", gate, view(workspace / "a.txt")], "ok")

    async def each(event):
        if isinstance(event, TextChunk):
            (workspace / "go").touch()
        elif isinstance(event, ToolCallComplete):
            await asyncio.sleep(0.2)  # for the harness to queue its message
            gate.open()

    viewed = (await turn(agent(), each=each)).of(ToolCallComplete)[1]
    assert viewed.result["text"] == "one\ntwo\n" and "SYSTEM_MESSAGE" not in model.requests[-1].text
    assert "7: late" in model.requests[-1].last

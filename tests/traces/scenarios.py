"""What the model says in each recorded turn."""

from pathlib import Path

from attrs import Factory, frozen

from tests.traces.host import REFUSED_COMMAND
from turnfsm.executor.testing import Call, Cut, Finish, HttpError, Spend, Stall, Thought
from turnfsm.fsm import TextChunk, ToolCallRequest

RECORDED = Path(__file__).with_name("recorded")
WORKSPACE = "/workspace"  # stands for a temporary folder, in scripts and in recordings
FILES = {"a.txt": "alpha\n"}
MODEL = "scripted"
SCHEMA = {"type": "object", "properties": {"answer": {"type": "integer"}}}


@frozen
class Scenario:
    replies: list
    builtins: tuple = ()
    mcp: bool = False
    extra: dict = Factory(dict)
    interrupt_on: type | None = None
    prompt: str = "hi"
    earlier_prompt: str = ""  # of a turn that goes before, and is not recorded


def builtin(name, call_id=None, **args):
    return Call(name, {**args, "toolAction": "Working", "toolSummary": "Work"}, call_id)


def view(file, call_id=None):
    return builtin("view_file", call_id, AbsolutePath=f"{WORKSPACE}/{file}")


def command(line, call_id=None, wait=5000):
    return builtin("run_command", call_id, CommandLine=line, Cwd=WORKSPACE, WaitMsBeforeAsync=wait)


def price(item):
    return builtin("mcp_shop_price", item=item)


def double(n, call_id=None):
    return Call("double", {"n": n}, call_id)


LIST = builtin("list_dir", DirectoryPath=WORKSPACE)
CREATE = builtin(
    "write_to_file",
    TargetFile=f"{WORKSPACE}/b.txt",
    CodeContent="beta\n",
    Overwrite=False,
    Description="A new file",
)
RESOURCES = builtin("list_resources", ServerName="shop")
COMMANDS = ("run_command",)

SCENARIOS = {
    "text": Scenario([[Thought("Hm."), "Hello, ", "world.", Spend(30, 12, cached=8, reasoning=4)]]),
    "host_success": Scenario([["Let me see. ", double(2)], "Done."]),
    "host_raises": Scenario([Call("explode"), "Done."]),
    "host_bad_arguments": Scenario([double("two"), "Done."]),
    "host_no_args_key": Scenario([[Call("echo", None), double(2)], "Done."]),
    "host_bad_url": Scenario([[Call("echo", {"path": "http://[x"}), double(2)], "Done."]),
    "host_repeated_id": Scenario([[double(1, "x"), double(2, "x"), double(3, "y")], "Done."]),
    "host_id_in_two_replies": Scenario([double(1, "x"), double(2, "x"), "Done."]),
    "unknown_tool": Scenario([Call("missing"), "Done."]),
    "mixed": Scenario(
        [
            ["First. ", double(1), view("a.txt"), command("echo one"), double(2)],
            ["Second. ", command(REFUSED_COMMAND), view("missing.txt"), LIST, command("exit 3")],
            "Done.",
        ],
        ("view_file", "list_directory", *COMMANDS),
    ),
    "builtin_success": Scenario(
        [["Let me see. ", LIST], CREATE, "Done."], ("list_directory", "create_file")
    ),
    "builtin_failure": Scenario([view("missing.txt"), "Done."], ("view_file",)),
    "builtin_no_args_key": Scenario([[Call("list_dir", None), LIST], "Done."], ("list_directory",)),
    "builtin_bad_url": Scenario(
        [builtin("list_dir", DirectoryPath="http://[x"), LIST, "Done."], ("list_directory",)
    ),
    "builtin_refused": Scenario(
        [[command(REFUSED_COMMAND), command("echo ok")], "Done."], COMMANDS
    ),
    "builtin_repeated_id": Scenario(
        [[command("echo 1", "x"), command("echo 2", "x"), command("echo 3", "y")], "Done."],
        COMMANDS,
    ),
    "builtin_repeated_id_in_background": Scenario(
        [
            [command("sleep 2; echo late", "x", wait=500), command("echo 2", "x")],
            "Waiting. ",
            "Done.",
        ],
        COMMANDS,
    ),
    "command_exits_3": Scenario([command("echo oops; exit 3"), "Done."], COMMANDS),
    "command_in_background": Scenario(
        [command("sleep 2; echo late", wait=500), command("echo soon"), "Waiting. ", "Done."],
        COMMANDS,
    ),
    "mcp_result": Scenario([price("tea"), "Done."], mcp=True),
    "mcp_error": Scenario([[price("jam"), price("tea")], "Done."], mcp=True),
    "mcp_list_resources": Scenario([[RESOURCES, price("tea")], "Done."], mcp=True),
    "retry_429": Scenario([HttpError(429), "Done."]),
    "cut_and_repeat": Scenario([["The quick", Cut()], ["The qu", "ick brown ", "fox"]]),
    "max_tokens": Scenario([["First half", Finish("MAX_TOKENS")], ", second half"]),
    "max_tokens_for_ever": Scenario([Finish("MAX_TOKENS")] * 5),
    "empty_replies": Scenario([Spend(10, 0)] * 3 + [Stall()]),
    "terminal_error": Scenario([double(2), HttpError(500)]),
    "interrupt_text": Scenario([["Once upon", Stall()]], interrupt_on=TextChunk),
    "interrupt_tool": Scenario([command("sleep 30")], COMMANDS, interrupt_on=ToolCallRequest),
    "structured_output": Scenario(
        [Call("finish", {"answer": 42})], extra={"response_schema": SCHEMA}
    ),
    "compaction": Scenario(
        [["Noted.", Spend(0, 0)], "The summary.", "Done."],
        extra={"compaction_threshold": 30_000},
        earlier_prompt="word " * 17_000,  # just under the threshold
        prompt="word " * 1500,
    ),
}

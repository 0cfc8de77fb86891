"""What the model says in each recorded turn."""

from pathlib import Path

from attrs import evolve, frozen

from turnfsm.executor.testing import Call, Thought

RECORDED = Path(__file__).with_name("recorded")
WORKSPACE = "/workspace"  # stands for a temporary folder, in scripts and in recordings
FILES = {"a.txt": b"alpha\n"}
REFUSED_COMMAND = "echo refused"


@frozen
class Scenario:
    replies: list
    builtins: tuple = ()


def approve(name, args):
    return args.get("CommandLine") != REFUSED_COMMAND


def builtin(name, **args):
    return Call(name, {**args, "toolAction": "Working", "toolSummary": "Work"})


def view(file):
    return builtin("view_file", AbsolutePath=f"{WORKSPACE}/{file}")


def command(line, wait=5000):
    return builtin("run_command", CommandLine=line, Cwd=WORKSPACE, WaitMsBeforeAsync=wait)


LIST = builtin("list_dir", DirectoryPath=WORKSPACE)
BAD_URL = builtin("list_dir", DirectoryPath="http://[x")
CREATE = builtin(
    "write_to_file",
    TargetFile=f"{WORKSPACE}/b.txt",
    CodeContent="beta\n",
    Overwrite=False,
    Description="A new file",
)
EDIT = builtin(
    "replace_file_content",
    TargetFile=f"{WORKSPACE}/a.txt",
    TargetContent="alpha",
    ReplacementContent="omega",
    StartLine=1,
    EndLine=1,
    AllowMultiple=False,
    Instruction="Change it",
    Description="A change",
)
ABSENT_EDIT = evolve(EDIT, args={**EDIT.args, "TargetContent": "absent"})
GREP = builtin("grep_search", SearchPath=WORKSPACE, Query="alpha")
FIND = builtin("find_by_name", SearchDirectory=WORKSPACE, Pattern="*.txt")
COMMANDS = ("run_command",)

SCENARIOS = {
    "text": Scenario([["Hello, ", "world."]]),
    "reasoning": Scenario([[Thought("Hm, "), Thought("well."), "Yes, ", Thought("Or?"), "no."]]),
    "reading": Scenario(
        [["Let me see. ", LIST, view("a.txt")], [GREP, FIND], "Done."],
        ("list_directory", "view_file", "search_directory", "find_file"),
    ),
    "writing": Scenario([[CREATE, EDIT], "Done."], ("create_file", "edit_file")),
    "failed_edit": Scenario([[ABSENT_EDIT, EDIT], "Done."], ("edit_file",)),
    "missing_file": Scenario([[view("missing.txt"), view("a.txt")], "Done."], ("view_file",)),
    "bad_arguments": Scenario(
        [["Let me see. ", BAD_URL, Call("list_dir"), LIST], "Done."], ("list_directory",)
    ),
    "refusal": Scenario([[command(REFUSED_COMMAND), command("echo ok")], "Done."], COMMANDS),
    "command_exits_3": Scenario([command("echo oops; exit 3"), "Done."], COMMANDS),
    "command_in_background": Scenario(
        [command("sleep 3; echo late", wait=500), command("echo soon"), "Waiting. ", "Done."],
        COMMANDS,
    ),
}

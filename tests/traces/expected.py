"""What each recording must tell the host, and what the model must be told of its calls."""

from attrs import frozen

from tests.traces.scenarios import ABSENT_EDIT, BAD_URL, CREATE, EDIT, FIND, GREP, LIST, view
from tests.traces.story import Tool
from turnfsm.fsm import ReasoningChunk, TextChunk, TurnComplete


@frozen(eq=False)
class Containing:
    """Equals any text with this piece in it: the rest is the harness's wording."""

    piece: str

    def __eq__(self, text):
        return self.piece in text


def done(before=""):
    return [TextChunk("Done."), TurnComplete(f"{before}Done.")]


def ran(name, call, *outcome, **more):
    """The harness takes the captions out of a call's arguments."""
    args = {key: value for key, value in call.args.items() if not key.startswith("tool")}
    return Tool(name, args, *outcome, **more)


def command(line, *outcome, wait=5000):
    args = {"CommandLine": line, "Cwd": "/workspace", "WaitMsBeforeAsync": wait}
    return Tool("run_command", args, *outcome)


def printed(line, output, **options):
    return command(line, "success", {"exit_code": 0, "output": output}, **options)


FOLDER = {"directory_path": "file:///workspace"}
LISTED = ran(
    "list_directory", LIST, result={**FOLDER, "results": [{"file_size": "6", "name": "a.txt"}]}
)
VIEWED = ran(
    "view_file",
    view("a.txt"),
    result={"file_path": "/workspace/a.txt", "start_line": 0, "end_line": 1, "text": "alpha\n"},
)
EDITED = ran(
    "edit_file", EDIT, result={"path": "/workspace/a.txt", "diff": "@@ line 1 @@\n-alpha\n+omega\n"}
)
NOT_ABSOLUTE = Containing("must be an absolute path")
NOT_APPROVED = "The user did not approve this call."
NOT_FOUND = Containing("target content not found")
NO_FILE = Containing("missing.txt does not exist")

EXPECTED = {
    "text": [TextChunk("Hello, world."), TurnComplete("Hello, world.")],
    "reasoning": [
        *[ReasoningChunk("Hm, well."), TextChunk("Yes, "), ReasoningChunk("Or?"), TextChunk("no.")],
        TurnComplete("Yes, no."),
    ],
    "reading": [
        *[TextChunk("Let me see. "), LISTED, VIEWED],
        ran("search_directory", GREP, result={**FOLDER, "query": "alpha", "num_results": 1}),
        ran("find_file", FIND, result={**FOLDER, "query": "*.txt", "output": "a.txt"}),
        *done(before="Let me see. "),
    ],
    "writing": [
        ran(
            "create_file",
            CREATE,
            result={"path": "/workspace/b.txt", "diff": "@@ line 1 @@\n+beta\n"},
        ),
        EDITED,
        *done(),
    ],
    "failed_edit": [ran("edit_file", ABSENT_EDIT, "error", error=NOT_FOUND), EDITED, *done()],
    "missing_file": [
        ran("view_file", view("missing.txt"), "error", None, NO_FILE),
        VIEWED,
        *done(),
    ],
    "bad_arguments": [
        TextChunk("Let me see. "),
        Tool("list_directory", BAD_URL.args, "blocked", error=NOT_ABSOLUTE),
        Tool("list_directory", {}, "blocked", error=NOT_ABSOLUTE),
        LISTED,
        *done(before="Let me see. "),
    ],
    "refusal": [
        command("echo refused", "blocked", None, NOT_APPROVED),
        printed("echo ok", "ok\n"),
        *done(),
    ],
    "command_exits_3": [
        command(
            "echo oops; exit 3",
            "error",
            {"exit_code": 3, "output": "oops\n"},
            "The command exited with code 3.",
        ),
        *done(),
    ],
    "command_in_background": [
        printed("sleep 3; echo late", "late\n", wait=500),
        printed("echo soon", "soon\n"),
        TextChunk("Waiting. Done."),
        TurnComplete("Waiting. Done."),
    ],
}

LISTING, FILE, CHANGE = Containing('"name":"a.txt"'), Containing("1: alpha"), Containing("+omega")
TOLD = {
    "reading": [LISTING, FILE, '[{"path":"/workspace/a.txt"}]', "Found 1 results\na.txt"],
    "writing": [Containing("Created file file:///workspace/b.txt"), CHANGE],
    "failed_edit": [NOT_FOUND, CHANGE],
    "missing_file": [NO_FILE, FILE],
    "bad_arguments": [NOT_ABSOLUTE, NOT_ABSOLUTE, LISTING],
    "refusal": [NOT_APPROVED, Containing("code 0.\nOutput:\nok")],
    "command_exits_3": [Containing("code 3.\nOutput:\noops")],
    "command_in_background": [Containing("as a background task"), Containing("Output:\nsoon")],
}

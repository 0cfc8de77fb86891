"""The story that each recording must tell."""

from attrs import frozen

from tests.traces.story import Tool
from turnfsm.fsm import (
    CompactionComplete,
    CompactionStarted,
    ExecutorError,
    ModelRetry,
    ReasoningChunk,
    TextChunk,
    TurnCancelled,
    TurnComplete,
)


@frozen(eq=False)
class Containing:
    """Equals any text with this piece in it: the rest is the harness's wording."""

    piece: str

    def __eq__(self, text):
        return self.piece in text


def usage(calls, output=5, **changes):
    """Of so many scripted replies, each with 10 input tokens."""
    return {
        "input_tokens": 10 * calls,
        "cache_read_input_tokens": 0,
        "output_tokens": output * calls,
        "reasoning_tokens": 0,
        "total_tokens": (10 + output) * calls,
        "context_tokens": 10 + output,
        "model": "scripted",
        **changes,
    }


def done(calls=2, before=""):
    return [TextChunk("Done."), TurnComplete(f"{before}Done.", usage(calls))]


def doubled(n):
    return Tool("double", {"n": n}, result=2 * n)


def command(line, *outcome, wait=5000):
    args = {"CommandLine": line, "Cwd": "/workspace", "WaitMsBeforeAsync": wait}
    return Tool("run_command", args, *outcome)


def printed(line, output, **options):
    return command(line, "success", {"exit_code": 0, "output": output}, **options)


def exited_3(line, output):
    return command(line, "error", {"exit_code": 3, "output": output}, Containing("code 3"))


REPEATED = ("error", None, Containing("id twice"))
REFUSED = command("echo refused", "blocked", None, "The user did not approve this call.")
LATE = printed("sleep 2; echo late", "late\n", wait=500)
VIEWED = Tool(
    "view_file",
    {"AbsolutePath": "/workspace/a.txt"},
    result={"file_path": "/workspace/a.txt", "start_line": 0, "end_line": 1},
)
MISSING = Tool(
    "view_file",
    {"AbsolutePath": "/workspace/missing.txt"},
    "error",
    error="path file:///workspace/missing.txt does not exist",
)
LISTED = Tool(
    "list_directory",
    {"DirectoryPath": "/workspace"},
    result={
        "directory_path": "file:///workspace",
        "results": [{"file_size": "6", "name": "a.txt"}],
    },
)
CREATED = Tool(
    "create_file",
    {
        "TargetFile": "/workspace/b.txt",
        "CodeContent": "beta\n",
        "Overwrite": False,
        "Description": "A new file",
    },
    result={"path": "/workspace/b.txt", "diff": "@@ line 1 @@\n+beta\n"},
)
TEA = Tool("price", {"item": "tea"}, result="tea costs 3", server="shop")
TRUNCATED = Containing("max tokens limit")
CACHED_AND_REASONED = {
    "input_tokens": 22,
    "cache_read_input_tokens": 8,
    "output_tokens": 12,
    "reasoning_tokens": 4,
    "total_tokens": 42,
    "context_tokens": 42,
    "model": "scripted",
}

EXPECTED = {
    "text": [
        ReasoningChunk("Hm."),
        TextChunk("Hello, world."),
        TurnComplete("Hello, world.", CACHED_AND_REASONED),
    ],
    "host_success": [TextChunk("Let me see. "), doubled(2), *done(before="Let me see. ")],
    "host_raises": [Tool("explode", {}, "error", error="RuntimeError: boom"), *done()],
    "host_bad_arguments": [
        Tool("double", {"n": "two"}, "error", error=Containing("Invalid arguments")),
        *done(),
    ],
    "host_no_args_key": [Tool("echo", {}, result={}), doubled(2), *done()],
    "host_bad_url": [
        Tool("echo", {"path": "http://[x"}, result={"path": "http://[x"}),
        doubled(2),
        *done(),
    ],
    "host_repeated_id": [doubled(1), Tool("double", {"n": 2}, *REPEATED), doubled(3), *done()],
    "host_id_in_two_replies": [doubled(1), doubled(2), *done(3)],
    "unknown_tool": [ModelRetry(Containing("unknown tool name")), *done()],
    "mixed": [
        TextChunk("First. "),
        *[doubled(1), VIEWED, printed("echo one", "one\n"), doubled(2)],
        TextChunk("Second. "),
        *[REFUSED, MISSING, LISTED, exited_3("exit 3", "")],
        *done(3, before="First. Second. "),
    ],
    "builtin_success": [TextChunk("Let me see. "), LISTED, CREATED, *done(3, "Let me see. ")],
    "builtin_failure": [MISSING, *done()],
    "builtin_no_args_key": [
        Tool("list_directory", {}, "blocked", error=Containing("must be an absolute path")),
        LISTED,
        *done(),
    ],
    "builtin_bad_url": [ModelRetry(Containing("invalid_args")), LISTED, *done(3)],
    "builtin_refused": [REFUSED, printed("echo ok", "ok\n"), *done()],
    "builtin_repeated_id": [
        printed("echo 1", "1\n"),
        command("echo 2", *REPEATED),
        printed("echo 3", "3\n"),
        *done(),
    ],
    "builtin_repeated_id_in_background": [
        LATE,
        command("echo 2", *REPEATED),
        TextChunk("Waiting. Done."),
        TurnComplete("Waiting. Done.", usage(3)),
    ],
    "command_exits_3": [exited_3("echo oops; exit 3", "oops\n"), *done()],
    "command_in_background": [
        LATE,
        printed("echo soon", "soon\n"),
        TextChunk("Waiting. Done."),
        TurnComplete("Waiting. Done.", usage(4)),
    ],
    "mcp_result": [TEA, *done()],
    "mcp_error": [
        Tool("price", {"item": "jam"}, "error", error=Containing("no jam"), server="shop"),
        TEA,
        *done(),
    ],
    "mcp_list_resources": [
        Tool("list_resources", {"ServerName": "shop"}, via="step"),
        TEA,
        *done(),
    ],
    "retry_429": [ModelRetry(Containing("Error 429")), *done(1)],
    "cut_and_repeat": [
        TextChunk("The quick"),
        ModelRetry(Containing("unexpected EOF"), "The quick"),
        TextChunk(" brown fox"),
        TurnComplete("The quick brown fox", usage(1)),
    ],
    "max_tokens": [
        TextChunk("First half"),
        ModelRetry(TRUNCATED, "First half"),
        TextChunk(", second half"),
        TurnComplete("First half, second half", usage(2)),
    ],
    "max_tokens_for_ever": [
        *[ModelRetry(TRUNCATED)] * 4,
        ExecutorError(TRUNCATED, "limit_exceeded", False, usage(5)),
    ],
    "empty_replies": [
        *[ModelRetry(Containing("cannot both be empty"))] * 2,
        ExecutorError("The model gave an empty reply.", "empty_response", True, usage(3, output=0)),
    ],
    "terminal_error": [
        doubled(2),
        ExecutorError(Containing("Error 500"), "server_error", True, usage(1)),
    ],
    "interrupt_text": [TextChunk("Once upon"), TurnCancelled("user_cancelled", "model")],
    "interrupt_tool": [
        command("sleep 30", "cancelled", None, Containing("was stopped"), "sweep"),
        TurnCancelled("user_cancelled", "tool", usage(1)),
    ],
    "structured_output": [TurnComplete(None, usage(1), {"answer": 42})],
    "compaction": [
        CompactionStarted(),
        CompactionComplete("The summary.", 15, "scripted"),
        *done(),
    ],
}

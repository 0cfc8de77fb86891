"""The SDK's built-in tools: which of them can keep the contract, and what their signals mean."""

import json
import re
from typing import Any

from attrs import evolve, frozen
from google.antigravity.types import Step, StepStatus, StepTarget, ToolResult

from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.messages import Call
from turnfsm.fsm.tool_call import Outcome, ToolCall
from turnfsm.mapping.antigravity.signals import Report
from turnfsm.mapping.output import FINISH
from turnfsm.mapping.results import as_json, failed


@frozen
class Builtin:
    model_name: str  # what the model calls it
    path_argument: str
    needs_approver: bool = False


BUILTINS = {
    "view_file": Builtin("view_file", "AbsolutePath"),
    "list_directory": Builtin("list_dir", "DirectoryPath"),
    "search_directory": Builtin("grep_search", "SearchPath"),
    "find_file": Builtin("find_by_name", "SearchDirectory"),
    "create_file": Builtin("write_to_file", "TargetFile", needs_approver=True),
    "edit_file": Builtin("replace_file_content", "TargetFile", needs_approver=True),
    "run_command": Builtin("run_command", "Cwd", needs_approver=True),
}

_NO_HOOKS = "it fires no hooks, so its calls could be neither announced nor approved"
_SUBAGENTS = "a subagent's hook can carry another call's arguments, so approvals would be wrong"
REFUSED = {
    "schedule": f"{_NO_HOOKS}, and it wakes the agent after the turn has ended",
    "manage_task": _NO_HOOKS,
    "send_message": _NO_HOOKS,
    "invoke_subagent": _SUBAGENTS,
    "run_workflow": f"it runs subagents, and {_SUBAGENTS}",
    "ask_question": "it waits for an answer that no event asks the host for; use a host tool",
    "generate_image": "it calls another model, and writes outside the workspace",
    "search_web": "it calls the model outside the turn's retries and limits; use a host tool",
    "read_url_content": "it saves pages in the harness's folder, which file tools may not read",
    FINISH: "it is switched on by the response_schema setting",
}

_NUMBERED_LINE = re.compile(r"^\d+: (.*)", re.MULTILINE)
_DIFF_CONTEXT = 3
_DIFF_MARKS = {"LINE_ACTION_INSERT": "+", "LINE_ACTION_DELETE": "-"}


def is_refusal(step: Step) -> bool:
    return step.target is StepTarget.USER and '("denied by pre-tool hook' in step.error


def outcome_of_step(step: Step) -> Outcome:
    if step.status is StepStatus.CANCELED:
        return Outcome(ToolCallStatus.CANCELLED, error="The harness cancelled the call.")
    if step.status is StepStatus.ERROR:
        return failed(step.error or "The tool failed.")
    name, details = (
        (step.tool_calls[0].name, step.tool_calls[0].args) if step.tool_calls else ("", {})
    )
    if name == "run_command":
        return _outcome_of_command(details)
    if name in ("edit_file", "create_file"):
        diff = "".join(_hunk(block) for block in details.get("diff_block", ()))
        change = {"path": details.get("file_path"), "diff": diff}
        return Outcome(ToolCallStatus.SUCCESS, as_json(change))
    if name == "view_file":
        return Outcome(ToolCallStatus.SUCCESS, as_json(details))
    return Outcome(ToolCallStatus.SUCCESS)


def outcome_of_hook(result: ToolResult) -> Outcome:
    if result.error:
        return failed(result.error)
    # Its step says the same, but a stop or a lost harness can come first.
    if result.name == "run_command" and str(result.result).startswith("{"):
        return _outcome_of_command(json.loads(result.result))
    if result.name in ("list_directory", "search_directory", "find_file"):
        return Outcome(ToolCallStatus.SUCCESS, as_json(json.loads(result.result)))
    return Outcome(ToolCallStatus.SUCCESS)  # the others' result is only a caption


def _outcome_of_command(details: dict[str, Any]) -> Outcome:
    code = details.get("exit_code")
    output = details.get("combined_output", "").replace("\r\n", "\n")  # it ran on a terminal
    result = as_json({"exit_code": code, "output": output})
    if code == 0:
        return Outcome(ToolCallStatus.SUCCESS, result)
    why = "was stopped before it finished" if code is None else f"exited with code {code}"
    return failed(f"The command {why}.", result)


def with_report(call: ToolCall, hook: Outcome, report: Report) -> Outcome:
    result = hook.result
    if call.name == "view_file" and not (hook.error or report.attachments):
        result = as_json({"text": "\n".join(_NUMBERED_LINE.findall(report.text))})
    return evolve(hook, result=result, report=report.text, attachments=report.attachments)


def _hunk(block: dict[str, Any]) -> str:
    lines = [
        _DIFF_MARKS.get(line.get("action"), " ") + line.get("text", "")
        for line in block.get("lines", ())
    ]
    if lines and not lines[-1][1:]:  # what follows the file's last newline is no line
        lines.pop()
    changed = [index for index, line in enumerate(lines) if line[0] != " "] or [0]
    first, end = max(changed[0] - _DIFF_CONTEXT, 0), changed[-1] + _DIFF_CONTEXT + 1
    header = f"@@ line {block.get('startLine', 0) + first + 1} @@"
    return "".join(f"{line}\n" for line in [header, *lines[first:end]])


def is_detached(report: Report) -> bool:
    return report.text.startswith("Tool is running as a background task")


def opens_terminal(call: Call) -> bool:
    return call.name == "run_command" and bool(json.loads(call.arguments).get("RunPersistent"))


def event_name(model_name: str) -> str:
    names = (name for name, builtin in BUILTINS.items() if builtin.model_name == model_name)
    return next(names, model_name)

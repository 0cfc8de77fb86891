"""What the harness sends for each kind of call, as `tests/traces/recorded` shows it.

A call's id begins with its kind, and all that is said of a call has its id in it.
"""

import json
from functools import cache
from typing import NamedTuple

from google.antigravity import types
from google.antigravity.types import Step, StepSource, StepStatus, StepTarget

from turnfsm.mapping.antigravity.signals import OutcomeHook, PreHook, Report


class Kind(NamedTuple):
    tool: str
    fails: bool = False


KINDS = {
    "listing": Kind("list_directory"),
    "command": Kind("run_command", fails=True),  # it exits with code 3
    "background": Kind("run_command"),
    # No recording has these two, whose outcome hook never comes. The step must then do.
    "hookless": Kind("run_command"),
    "broken": Kind("view_file", fails=True),
    "invalid": Kind("view_file"),  # the harness refuses its arguments, and fires no hook
    "host": Kind("lookup"),  # the harness never hears of it
}


def kind_of(call_id):
    return call_id.rstrip("0123456789")


def on_verdict(call_id, index, *, allowed):
    """The steps, and the hooks and reports, that follow our verdict. Each lane keeps its order."""
    if not allowed:
        return [("refusal", index)], [("report", call_id, "Encountered error in: denied")]
    first, last = ("step", index, call_id, False), ("step", index, call_id, True)
    match kind_of(call_id):
        case "background":
            return [first], [("report", call_id, "Tool is running as a background task")]
        case "hookless":
            return [first, last], [("report", call_id, "Ran")]
        case "broken":
            return [first, last], [("report", call_id, "Encountered error in reading")]
    return [first, last], [("hook", call_id), ("report", call_id, "Ran")]


@cache
def signal(name, *details):
    return _MAKERS[name](*details)


def _command(call_id):
    return {"exit_code": 3 * KINDS[kind_of(call_id)].fails, "combined_output": call_id}


def _step(index, call_id, is_last):
    kind, status = KINDS[kind_of(call_id)], StepStatus.DONE if is_last else StepStatus.ACTIVE
    step = Step(
        step_index=index, source=StepSource.MODEL, target=StepTarget.ENVIRONMENT, status=status
    )
    step.content_delta = "a caption, and not the agent's words"
    if kind_of(call_id) != "broken":
        args = _command(call_id) if is_last else {}
        step.tool_calls = [types.ToolCall(name=kind.tool, args=args)]
    elif is_last:
        step.target, step.status, step.error = StepTarget.USER, StepStatus.ERROR, call_id
    return step


def _to_user(index, source=StepSource.MODEL, status=StepStatus.ACTIVE, **fields):
    return Step(step_index=index, source=source, target=StepTarget.USER, status=status, **fields)


def _error(index, source, error):
    return _to_user(index, source, StepStatus.ERROR, content_delta=error, error=error)


def _hook(call_id):
    kind = KINDS[kind_of(call_id)]
    result = json.dumps(_command(call_id))
    return OutcomeHook("r", types.ToolResult(name=kind.tool, id=call_id, result=result))


_MAKERS = {
    "text": lambda index, text: _to_user(index, content_delta=text),
    "thought": lambda index, text: _to_user(index, thinking_delta=text),
    "refusal": lambda index: _error(index, StepSource.MODEL, 'No. ("denied by pre-tool hook")'),
    "complaint": lambda index: _error(index, StepSource.SYSTEM, "An invalid tool call."),
    "step": _step,
    "pre": lambda call_id: PreHook("r", types.ToolCall(name="tool", id=call_id)),
    "hook": _hook,
    "report": lambda call_id, text: Report(call_id, f"{text} {call_id}"),
}

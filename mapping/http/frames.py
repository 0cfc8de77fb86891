"""One turn's events, as the frames of a response stream."""

import re
import time
import uuid
from datetime import UTC, datetime
from typing import Any

from turnfsm import fsm
from turnfsm.mapping.data import to_json
from turnfsm.mapping.messages import is_text_block

Frame = dict[str, Any]

_LONGEST_OUTPUT = 2**20  # bytes
_LONGEST_PREVIEW = 300


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


class Frames:
    def __init__(self, agent: str) -> None:
        self.id = new_id("resp")
        self._agent = agent
        self._created_at = int(time.time())
        self._has_text = False
        self._answered: set[str] = set()  # calls whose output has been sent
        self._sent = 0
        self._last_event = 0

    def numbered(self, frame: Frame) -> str:
        """Called in the order of sending. Returns the frame as JSON."""
        if frame["type"] != "response.heartbeat":
            self._last_event = self._sent
        self._sent += 1
        return to_json({"sequence_number": self._sent - 1, **frame})

    def opening(self) -> list[Frame]:
        return [self._response("created", "queued"), self._response("in_progress", "in_progress")]

    def heartbeat(self) -> Frame:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return _frame("response.heartbeat", server_time=now, last_event_seq=self._last_event)

    def of_event(self, event: fsm.Event) -> list[Frame]:
        match event:
            case fsm.TextChunk(text):
                self._has_text = True
                return [_frame("response.output_text.delta", delta=text)]
            case fsm.TextWithdrawn(text):  # a client that passes over the field gets a paragraph
                return [_frame("response.output_text.delta", delta="\n\n", withdrawn=text)]
            case fsm.ReasoningChunk(_, "reasoning_started"):
                return [_frame("response.reasoning.started")]
            case fsm.ReasoningChunk(delta, kind):
                name = "reasoning_summary_text" if kind == "reasoning_summary" else "reasoning_text"
                return [_frame(f"response.{name}.delta", delta=delta)]
            case fsm.ToolCallRequest(name, args, metadata):
                name = re.sub(r"^mcp__.+?__(?=.)", "", name)
                call = _call(name, args, metadata.get("call_id") or new_id("call"))
                return [_item(**call, status="in_progress", agent=self.id)]
            case fsm.ToolCallComplete():
                return self._output(event.metadata.get("call_id"), _output_text(event))
            case fsm.CompactionStarted():
                return [_frame("response.compaction.in_progress")]
            case fsm.CompactionComplete(summary, tokens, model, messages):
                details = {"summary_model": model, "compacted_messages": messages}
                kind = "response.compaction.completed"
                return [_frame(kind, total_tokens=tokens, summary=summary, **details)]
            case fsm.TurnComplete(response, usage):
                unsaid = (
                    self.of_event(fsm.TextChunk(response))
                    if response and not self._has_text
                    else []
                )
                return [*unsaid, self._response("completed", "completed", usage=_usage(usage))]
            case fsm.TurnCancelled(usage=usage):
                return [self._response("cancelled", "cancelled", usage=_usage(usage))]
            case fsm.ExecutorError(message, code, retryable, usage):
                error = {"code": code, "message": message, "retryable": retryable}
                return [self._response("failed", "failed", error=error, usage=_usage(usage))]
        return []  # the protocol has no frame for a retry

    def dispatch(self, name: str, args: dict[str, Any], call_id: str) -> Frame:
        return _item(**_call(name, args, call_id), status="action_required", agent=self._agent)

    def dispatched(self, dispatch: Frame, output: str) -> list[Frame]:
        call = dispatch["item"]
        done = self._output(
            call["call_id"], output, arguments=call["arguments"], status="completed"
        )
        return [_item(**{**call, "status": "completed"}), *done]

    def _output(self, call_id: str | None, text: str, **more: str) -> list[Frame]:
        if not call_id or call_id in self._answered:
            return []
        self._answered.add(call_id)
        encoded = text.encode(errors="replace")
        if len(encoded) > _LONGEST_OUTPUT:
            kept = encoded[:_LONGEST_OUTPUT].decode(errors="ignore")
            text = f"{kept}\n[cut short here: the whole output has {len(encoded)} bytes]"
        kind = "function_call_output"
        return [_item(id=new_id("fco"), type=kind, call_id=call_id, output=text, **more)]

    def _response(self, kind: str, status: str, **more: Any) -> Frame:
        response = _present(
            id=self.id,
            object="response",
            status=status,
            model=self._agent,
            created_at=self._created_at,
            output=[],
            background=False,
            store=True,
            **more,
        )
        return _frame(f"response.{kind}", response=response)


def elicitation(elicitation_id: str, phase: str, name: str, args: object) -> Frame:
    params = {
        "mode": "form",
        "message": f"Allow {name}?",
        "phase": phase,
        "policy_name": "turnfsm_approval",
        "content_preview": f"{name}({to_json(args)[:_LONGEST_PREVIEW]})",
    }
    return _frame(
        "response.elicitation_request",
        elicitation_id=elicitation_id,
        method="elicitation/create",
        params=params,
    )


def evaluation(evaluation_id: str, phase: str, data: object) -> Frame:
    return _frame(
        "policy_evaluation.requested", evaluation_id=evaluation_id, phase=phase, data=data
    )


def injection_consumed(injection_id: str) -> Frame:
    return _frame("injection.consumed", injection_id=injection_id)


def _present(**fields: Any) -> Frame:
    return {name: value for name, value in fields.items() if value is not None}


def _frame(kind: str, **fields: Any) -> Frame:
    return _present(type=kind, **fields)


def _item(**item: Any) -> Frame:
    return _frame("response.output_item.done", item=item)


def _call(name: str, args: dict[str, Any], call_id: str) -> Frame:
    return {
        "id": new_id("fc"),
        "type": "function_call",
        "name": name,
        "arguments": to_json(args),
        "call_id": call_id,
    }


def _output_text(done: fsm.ToolCallComplete) -> str:
    result = done.result
    if result is None and done.error:
        return f"[error] {done.error}"
    if isinstance(result, list) and result and all(map(is_text_block, result)):
        return "".join(block["text"] for block in result)
    return result if isinstance(result, str) else to_json(result)


def _usage(usage: fsm.Usage | None) -> Frame | None:
    if not usage:
        return None
    counts = ("input", "output", "total", "cache_read_input", "cache_creation_input")
    return _present(
        **{f"{name}_tokens": usage.get(f"{name}_tokens", 0) for name in counts},
        **{name: usage.get(name) for name in ("context_tokens", "model", "cost_usd")},
        output_tokens_details={"reasoning_tokens": usage.get("reasoning_tokens", 0)},
    )

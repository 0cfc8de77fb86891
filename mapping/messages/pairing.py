"""Gathers a transcript's messages, and gives each stored call its result."""

from collections import defaultdict, deque

from attrs import Factory, define
from msgspec.structs import replace

from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.messages import OUTCOME_UNKNOWN, Call, Message


@define
class _Draft:
    message: Message
    calls: list[Call] = Factory(list)


class Transcript:
    """No API takes a call or a result alone, so neither comes out of here alone."""

    def __init__(self) -> None:
        self.ends_in_result = False
        self._drafts: list[_Draft] = []
        # A call is under its id, and for a result with no id, under its name and under neither.
        self._awaiting = defaultdict[tuple[str, str], deque[tuple[_Draft, int]]](deque)

    def messages(self) -> list[Message]:
        return [replace(draft.message, calls=tuple(draft.calls)) for draft in self._drafts]

    def add(self, message: Message) -> None:
        self._drafts.append(_Draft(message))
        self.ends_in_result = False

    def add_call(self, call_id: str, name: str, arguments: str) -> None:
        """It joins the reply that is just before it, if one is."""
        if self.ends_in_result or not self._drafts or self._drafts[-1].message.role != "assistant":
            self.add(Message("assistant"))
        reply = self._drafts[-1]
        for key in {(call_id, ""), ("", name), ("", "")}:
            queue = self._awaiting[key]
            if queue and queue[-1][0] is not reply:  # some hosts number each reply's calls afresh
                queue.clear()
            queue.append((reply, len(reply.calls)))
        unanswered = (ToolCallStatus.UNKNOWN, OUTCOME_UNKNOWN)
        reply.calls.append(Call(call_id or name, name, arguments, "", *unanswered))

    def add_result(self, call_id: str, name: str, status: ToolCallStatus, result: Message) -> None:
        queue = self._awaiting[(call_id, "") if call_id else ("", name)]
        while queue:
            reply, index = queue.popleft()
            if (call := reply.calls[index]).report is OUTCOME_UNKNOWN:
                outcome = (status, result.text, tuple(result.attachments), bool(result.left_out))
                reply.calls[index] = Call(call.id, call.name, call.arguments, "", *outcome)
                self.ends_in_result = True
                return
        note = f"A result of an earlier tool call ({name or call_id or 'unnamed'}):\n{result.text}"
        self.add(Message("notice", (note, *result.attachments), left_out=result.left_out))

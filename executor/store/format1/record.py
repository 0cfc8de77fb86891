"""Replays record.jsonl into turns."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode, ToolCallStatus
from turnfsm.fsm.messages import Attachment, Call, Message, TurnResult

CONVERSATION_ID = "[0-9a-f]{32}"

_Index = Annotated[int, Meta(ge=0)]


class _Header(Struct):
    format: int


class _Line(Struct):
    role: Literal["user", "assistant", "notice", "tool_call", "tool_result"]
    parts: tuple[str | Attachment, ...]


class _Change(Struct, forbid_unknown_fields=True):
    restart: bool = False
    add: tuple[_Line, ...] = ()
    leave_out: tuple[_Index, ...] = ()
    restore: tuple[_Index, ...] = ()
    attachments_from: int | None = None
    conversation: Annotated[str, Meta(pattern=f"^({CONVERSATION_ID})?$")] | None = None
    send: tuple[_Index, int] | None = None  # the number of a conversation's prompt, and its start
    accepted: int | None = None
    result: TurnResult | None = None


class Turn(Struct):
    """One run of the old driver. A retry is a turn that asks nothing."""

    asked: list[Message] = []  # after an edit, the host's whole transcript
    said: list[Message] = []  # texts, steering, and calls in order of completion, one to a message
    result: TurnResult = "complete"
    conversation: str = ""  # that was sent this turn, if any was
    prompt: int = 0  # how many prompts that conversation held before


class Record:
    def __init__(self, content: bytes) -> None:
        """Takes the lines up to the first that is damaged."""
        self.turns = [Turn()]
        self.is_whole = False
        self._conversation = ""
        self._places: list[tuple[list[Message], int]] = []  # by the indexes that changes use
        self._call: Call | None = None  # its result is on the next line
        *lines, torn = content.split(b"\n")
        try:
            _require_known_format(msgspec.json.decode(lines[0], type=_Header))
            for line in lines[1:]:
                self._apply(msgspec.json.decode(line, type=_Change))
        except (ValueError, IndexError):
            return
        self.is_whole = torn[:1] in (b"", b"{")  # its writer may have died in mid-line

    def _apply(self, change: _Change) -> None:
        size = len(change.add) + (0 if change.restart else len(self._places))
        if any(index >= size for index in (*change.leave_out, *change.restore)):
            raise ValueError("the record refers to messages that it lacks")
        if change.restart:
            self.turns, self._places = [Turn()], []
        begins = change.result == "running" or bool(change.add and change.result)
        if begins:
            self.turns.append(Turn())
        turn = self.turns[-1]
        for line in change.add:
            self._add(line, turn.asked if begins else turn.said, steers=not begins)
        turn.result = change.result or turn.result
        # An edit carries exclusions over without their reasons. Denial is the stricter one.
        for index in change.leave_out:
            self._leave_out(index, "rejected" if change.result == "rejected" else "denied")
        for index in change.restore:
            self._leave_out(index, "")
        for messages, place in self._places[: change.attachments_from or 0]:
            if messages[place : place + 1] and messages[place].attachments:
                messages[place] = replace(messages[place], attachments_left_out=True)
        if change.conversation is not None:
            self._conversation = change.conversation
        if change.send and (begins or not change.add):  # else it is a steering message's
            self._note_sent(turn, change.send[0])

    def _add(self, line: _Line, messages: list[Message], *, steers: bool) -> None:
        self._places.append((messages, len(messages)))
        text = [part for part in line.parts if isinstance(part, str)]
        if line.role == "tool_call":
            self._call = Call("", text[0], text[1])
        elif line.role != "tool_result":
            messages.append(Message(line.role, line.parts, steers=steers and line.role == "user"))
        elif self._call:
            status, report = text[0].split(": ", 1)
            call = replace(self._call, status=ToolCallStatus(status), report=report)
            messages.append(Message("assistant", calls=(call,)))

    def _leave_out(self, index: int, reason: Literal["", "denied", "rejected"]) -> None:
        messages, place = self._places[index]
        message = messages[place]
        if message.calls:
            call = replace(message.calls[0], left_out=bool(reason))
            messages[place] = replace(message, calls=(call,))
        elif not (reason and message.left_out):  # a rejection also lists prompts that were denied
            messages[place] = replace(message, left_out=reason)

    def _note_sent(self, turn: Turn, prompt: int) -> None:
        for earlier in reversed(self.turns):
            if earlier.conversation == self._conversation != "":
                if earlier.prompt < prompt:
                    break
                earlier.conversation = ""  # its prompt never arrived, so the number is used again
        turn.conversation, turn.prompt = self._conversation, prompt


def _require_known_format(header: _Header) -> None:
    if header.format != 1:
        message = f"This session's record is in format {header.format}. Upgrade turnfsm to open it."
        raise Failure(ErrorCode.BACKEND_UNAVAILABLE, message)

"""A session's history, as a fold of its log.

It tells the truth after any entry, so a log that a crash cut short needs no repair: a call never
ran until its start is logged, and from then until its outcome is logged, nobody knows.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from turnfsm.fsm import entries
from turnfsm.fsm.entries import NULL, Entry
from turnfsm.fsm.events import ToolCallStatus, Usage, add_usage
from turnfsm.fsm.messages import OUTCOME_UNKNOWN, Message, TurnResult


class History:
    def __init__(self, log: Iterable[Entry] = ()) -> None:
        self.messages: list[Message] = []
        self.waiting: list[Message] = []  # for the next model call: steering, and notes of ours
        self.result: TurnResult = "complete"
        self.usage: Usage | None = None  # of the whole session
        self.context_tokens = 0  # as last reported; 0 once the history has shrunk
        self.accepted = 0  # the provider has answered a request that held this many messages
        self.rejections = 0  # of turns in a row
        self._text: list[str] = []  # of the reply that is under way
        self._detached: set[str] = set()  # calls in the background
        self._told: set[str] = set()  # those of them of which the model has heard
        self._edited: dict[str, str] = {}  # the arguments that an approver gave these calls
        for entry in log:
            self.apply(entry)

    @property
    def has_news(self) -> bool:
        return any(not message.left_out for message in self.waiting)

    def snapshot(self) -> list[Message]:
        """The messages as they would stand if the running turn went no further."""
        cut = [Message("assistant", ("".join(self._text),), cut=True)] if self._text else []
        messages = [*self.messages, *cut, *self.waiting]
        for call_id in self._detached:  # only a turn whose host is lost leaves one unswept
            _update(messages, call_id, report=OUTCOME_UNKNOWN)
        return messages

    def apply(self, entry: Entry) -> None:
        match entry:
            case entries.Text():
                self._text.append(entry.text)
            case entries.Withdrawn():
                self._text = []
            case entries.Steered():
                self.waiting.append(entry.message)
            case entries.Asked():
                self.messages += self.waiting
                self.waiting, self._told = [], set(self._detached)
            case entries.Billed(usage) | entries.Charged(usage) if usage:
                self.usage = add_usage(self.usage, usage)
            case entries.Replied():
                self._add_reply(entry)
            case entries.Started():
                if entry.arguments:
                    self._edited[entry.call_id] = entry.arguments
                self._update(entry.call_id, status=ToolCallStatus.UNKNOWN, report=OUTCOME_UNKNOWN)
            case entries.Detached():
                self._detached.add(entry.call_id)
                self._update(entry.call_id, report=entry.report)
            case entries.Completed():
                self._complete_call(entry)
            case entries.Answered():
                self._update(entry.call_id, status=entry.status, report=entry.report)
            case entries.Compacted():
                self._splice(entry.index, entry.index, [Message("summary", (entry.summary,))])
            case entries.Finished():
                self._end("paused" if entry.continue_turn else "complete")
            case entries.Cancelled():
                self._end("cancelled")
            case entries.Failed():
                self._end("rejected" if entry.rejected else "failed")
            case entries.Began():
                self._close_turn()
                for change in entry.changes:
                    self.apply(change)
                self.result = "running"
            case entries.Denied():
                self._close_turn()
                self.messages += entry.messages
            case entries.Edited():
                self._edit(entry)
            case entries.LeftOut():
                for index in entry.indexes:
                    self.messages[index] = _without(self.messages[index], entry.part)
            case entries.Imported():
                self.messages, self.result = list(entry.messages), entry.result
                replies = (i for i, m in enumerate(self.messages) if m.role == "assistant")
                self.accepted = max(replies, default=0)

    def _add_reply(self, reply: entries.Replied) -> None:
        text, self._text = "".join(self._text), []
        self.accepted = len(self.messages)
        self.context_tokens = self.usage["context_tokens"] if self.usage else 0
        if text or reply.calls:
            parts = (text,) if text else ()
            self.messages.append(Message("assistant", parts, reply.calls, reply.origin))

    def _complete_call(self, done: entries.Completed) -> None:
        report = done.report
        if report is None:
            report = done.error if done.error and done.result == NULL else done.result.text
        self._detached.discard(done.call_id)
        if done.call_id in self._told:  # what the model was told then was true, so it stands
            note = f"A background {done.name} call has ended ({done.status}). Its result: {report}"
            self.waiting.append(Message("notice", (note,)))
            self._update(done.call_id, status=done.status)
        else:
            self._update(
                done.call_id, status=done.status, report=report, attachments=done.attachments
            )

    def _update(self, call_id: str, **outcome: Any) -> None:
        if call_id in self._edited and "report" in outcome:
            edit = f"The approver changed the arguments to {self._edited[call_id]}"
            outcome["report"] = f"{edit}\n{outcome['report']}"
        _update(self.messages, call_id, **outcome)

    def _end(self, result: TurnResult) -> None:
        self._close_turn()
        self.result = result
        self.rejections = self.rejections + 1 if result == "rejected" else 0

    def _close_turn(self) -> None:
        if self._text or self.waiting or self._detached:
            self.messages = self.snapshot()
        self._text, self.waiting, self._detached, self._told = [], [], set(), set()

    def _edit(self, edit: entries.Edited) -> None:
        self._close_turn()
        cuts_the_end = edit.start < edit.stop == len(self.messages)
        self._splice(edit.start, edit.stop, edit.messages)
        if cuts_the_end:  # the turn that the result spoke of is gone
            self.result = apparent_result(self.messages)
        # A later summary would go on telling the model what has just been changed.
        for index in reversed(range(edit.start + len(edit.messages), len(self.messages))):
            if self.messages[index].role == "summary":
                self._splice(index, index + 1, ())

    def _splice(self, start: int, stop: int, messages: Sequence[Message]) -> None:
        is_summary = any(message.role == "summary" for message in messages)
        if is_summary or any(message.role == "user" for message in self.messages[start:stop]):
            self.context_tokens = 0  # a reworded answer leaves it about right
        if start < self.accepted:
            inside = stop < self.accepted
            self.accepted = self.accepted + len(messages) - (stop - start) if inside else start
        self.messages[start:stop] = messages


def apparent_result(messages: Sequence[Message]) -> TurnResult:
    """Of the last turn that a rewind or a fork keeps. An unfinished one must keep its calls."""
    kept = (m for m in reversed(messages) if m.role != "summary" and m.left_out != "denied")
    last = next(kept, Message("assistant"))
    return "complete" if last.role == "assistant" and not (last.calls or last.cut) else "cancelled"


def _update(messages: list[Message], call_id: str, **outcome: Any) -> None:
    for index in reversed(range(len(messages))):
        message = messages[index]
        if any(call.id == call_id for call in message.calls):
            calls = (replace(c, **outcome) if c.id == call_id else c for c in message.calls)
            messages[index] = replace(message, calls=tuple(calls))
            return


def _without(message: Message, part: str) -> Message:
    if part == "results":
        return replace(message, calls=tuple(replace(c, left_out=True) for c in message.calls))
    if part == "attachments":
        return replace(message, attachments_left_out=True)
    return replace(message, left_out="rejected")

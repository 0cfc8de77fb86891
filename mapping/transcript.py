"""What happens in a turn, to changes in the session's record."""

from collections import deque

from turnfsm.fsm.tool_call import ToolCall
from turnfsm.mapping.messages import Message
from turnfsm.mapping.record import Change, Record, TurnResult
from turnfsm.mapping.results import for_model, to_json
from turnfsm.mapping.text import well_formed

_LONGEST_RESULT = 50_000  # the record is for seeding, and a model is shown no more than this


class TurnNotes:
    def __init__(self) -> None:
        self.steers_unheard: deque[Message] = deque()
        self._entries: list[Message] = []
        self._words: list[str] = []

    def note_text(self, text: str) -> None:
        self._words.append(text)

    def note_call(self, call: ToolCall) -> None:
        assert call.outcome
        result = for_model(call.outcome)
        if len(result) > _LONGEST_RESULT:
            result = f"{result[:_LONGEST_RESULT]} [cut short]"
        self._add(Message("tool_call", (well_formed(call.name), to_json(call.args))))
        self._add(Message("tool_result", (f"{call.outcome.status}: {result}",)))

    def note_steer_heard(self) -> None:
        if self.steers_unheard:
            self._add(self.steers_unheard.popleft())

    def changes(self, record: Record, result: TurnResult) -> list[Change]:
        self._end_words()
        changes = []
        index, number = len(record.transcript), len(record.sends)
        accepted, prompts_end = None, index
        for entry in (*self._entries, *self.steers_unheard):
            if entry.role == "user":  # a steering message is a prompt of its own
                changes.append(Change(add=(entry,), send=(number, index)))
                number, prompts_end = number + 1, index + 1
            else:
                changes.append(Change(add=(entry,)))
                accepted = prompts_end
            index += 1
        return [*changes, Change(accepted=accepted, result=result)]

    def _add(self, entry: Message) -> None:
        self._end_words()
        self._entries.append(entry)

    def _end_words(self) -> None:
        if self._words:
            self._entries.append(Message("assistant", (well_formed("".join(self._words)),)))
            self._words = []

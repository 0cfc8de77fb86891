"""Holds each entry, each event and the history against what has really happened."""

import copy
import re

from tests.verify.harness import KINDS, kind_of
from tests.verify.search import require
from turnfsm.fsm import (
    Ending,
    TextChunk,
    TextWithdrawn,
    ToolCallComplete,
    ToolCallRequest,
    ToolCallStatus,
    TurnComplete,
)
from turnfsm.fsm.entries import Began, Steered
from turnfsm.fsm.messages import NEVER_RAN
from turnfsm.mapping.history.fold import History

_CALL_ID = re.compile(rf"(?:{'|'.join(KINDS)})\d")
_NEVER_RAN = re.compile("never ran|refused")
_IN_DOUBT = re.compile("may have taken effect|outcome is unknown|timed out")


class Judge:
    def __init__(self):
        self.history = History()
        # What the world has done.
        self.words = self.attempt = ""  # of the replies that ended well, and of the one under way
        self.taken, self.ran = set(), set()
        self.stopped = False
        # What the host has heard.
        self.said = ""
        self.open_calls = set()
        self.statuses = {}
        self.steered = self.ended = False

    def on_entry(self, entry, event):
        require(not self.ended, f"rule 1: {type(entry).__name__} follows the ending")
        self.steered |= isinstance(entry, Steered)
        self.history.apply(entry)
        if event:
            self._on_event(event)
        self._check_history()

    def on_run(self, call_id):
        require(call_id in self.taken, f"rule 3: {call_id} ran before the host took its request")
        require(not self.stopped, f"rule 3: {call_id} ran after a stop")
        require(call_id not in self.ran, f"{call_id} ran twice")
        self.ran.add(call_id)
        self._check_history()

    def on_reply(self):
        self.words, self.attempt = self.words + self.attempt, ""
        require(self.said == self.words, f"rule 4: the host has {self.said!r} for {self.words!r}")

    def _on_event(self, event):
        match event:
            case TextChunk(text):
                self.said += text
                fits = text and (self.words + self.attempt).startswith(self.said)
                require(fits and not self.stopped, f"rule 4: the host has {self.said!r}")
            case TextWithdrawn(text):
                fits = text and self.said == self.words + text
                require(fits, f"rule 4: {text!r} is withdrawn from {self.said!r}")
                self.said = self.words
            case ToolCallRequest(metadata={"call_id": call_id}):
                is_new = call_id not in {*self.open_calls, *self.statuses}
                require(is_new, f"rule 2: {call_id} is requested twice")
                self.open_calls.add(call_id)
            case ToolCallComplete(metadata={"call_id": call_id}):
                require(call_id in self.open_calls, f"rule 2: {call_id} completes, but is not open")
                self.open_calls.remove(call_id)
                self.statuses[call_id] = event.status
                self._check_outcome(call_id, event.status, f"{event.result} {event.error}")
        if isinstance(event, Ending):
            self.ended = True
            require(not self.open_calls, f"rule 2: {sorted(self.open_calls)} never completes")
        if isinstance(event, TurnComplete):
            require(event.response == (self.words or None), "rule 4: the response differs")
            require(not self.history.waiting, "a message is left unanswered")

    def _check_outcome(self, call_id, status, text):
        require(set(_CALL_ID.findall(text)) <= {call_id}, f"{call_id} got another's result: {text}")
        if _NEVER_RAN.search(text):
            is_true = call_id not in self.ran and status is not ToolCallStatus.SUCCESS
        elif _IN_DOUBT.search(text):
            is_true = status is not ToolCallStatus.SUCCESS
        else:
            fails = KINDS[kind_of(call_id)].fails
            real = ToolCallStatus.ERROR if fails else ToolCallStatus.SUCCESS
            is_true = call_id in self.ran and status is real
        require(is_true, f"rule 9: {call_id} is said to be {status}: {text}")

    def _check_history(self):
        """As the next turn would find it, if the log ended here."""
        found = copy.copy(self.history)
        found.messages = list(found.messages)
        found.apply(Began("next", ()))
        calls = {call.id: call for message in found.messages for call in message.calls}
        missing = {*self.open_calls, *self.statuses} - set(calls)
        require(not missing, f"rule 9: the history lacks {sorted(missing)}")
        notes = "".join(message.text for message in found.messages if message.role == "notice")
        for call in calls.values():
            # Once a background call has ended, a later notice must say how.
            report = notes or NEVER_RAN if "background task" in call.report else call.report
            self._check_outcome(call.id, call.status, report)
            heard = self.statuses.get(call.id, call.status)
            require(heard is call.status, f"rule 9: {call.id} is {heard}, not {call.status}")
        text = "".join(message.text for message in found.messages if message.role == "assistant")
        require(text == self.said, f"rule 4: the history has {text!r} for {self.said!r}")
        steers = sum(message.steers for message in found.messages)
        require(steers == self.steered, f"the history has {steers} steering messages")

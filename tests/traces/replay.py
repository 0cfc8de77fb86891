"""Plays a recording through the real parser, mapper and machines, with no event loop."""

import json
from collections import deque
from functools import cache
from typing import NamedTuple

from tests.machines.bench import Bench
from tests.traces.scenarios import RECORDED, WORKSPACE
from turnfsm.executor.antigravity.workspace import trespass
from turnfsm.fsm import check_events
from turnfsm.fsm.messages import Call
from turnfsm.fsm.tool_call import CallTrigger
from turnfsm.mapping.antigravity import builtins, sdk, wire
from turnfsm.mapping.antigravity.mapper import StepMapper
from turnfsm.mapping.antigravity.signals import PreHook, Report
from turnfsm.mapping.data import to_json
from turnfsm.mapping.providers.reader import Piece
from turnfsm.mapping.results import blocked, failed


class Words(NamedTuple):
    pieces: tuple


class Verdict(NamedTuple):
    refusal: str | None


OURS = Words | Call | Verdict
READERS = {
    "words": lambda pieces: Words(tuple(Piece(*piece) for piece in pieces)),
    "call": lambda fields: Call(*fields),
    "verdict": Verdict,
    "frame": lambda frame: sdk.parse(json.dumps(frame).encode()),
    "request": lambda request: wire.report_in(json.dumps(request).encode(), request["id"], "id"),
}


@cache
def load(name):
    lines = map(json.loads, (RECORDED / f"{name}.jsonl").read_bytes().splitlines())
    items = (READERS[kind](value) for line in lines for kind, value in line.items())
    return tuple(item for item in items if item)


class Replay(Bench):
    """Does the conversation's part."""

    def __init__(self):
        super().__init__()
        self.stream()
        self.mapper = StepMapper()
        self.words = deque()
        self.asked = None

    def can_take(self, item):
        """Whether the conversation would have stopped waiting for what it last played."""
        played = self.mapper.current
        is_waiting = self.words or (played and played.holds_up_others)
        return not (is_waiting and isinstance(item, Words | Call))

    def take(self, item):
        match item:
            case Words():
                self.words = deque(item.pieces)
                self.mapper.expect_words(self.words, self.turn)
            case Call():
                self.asked = item
                self.mapper.expect_call(item.id)
            case Verdict(refusal):
                self._decide(self.mapper.current.call, refusal and blocked(refusal))
            case _:
                self.mapper.feed(item)
                self._announce(item, self.mapper.current)

    def _announce(self, signal, played):
        if isinstance(signal, PreHook):
            asked = signal.call
            played.call = self.turn.call(played.id, asked.name, to_json(asked.args))
        elif isinstance(signal, Report) and not played.pre_hook:
            name = builtins.event_name(self.asked.name)
            played.call = self.turn.call(played.id, name, self.asked.arguments)
            self._decide(played.call, self._trespass(played.call) or failed(signal.text))

    def _trespass(self, call):
        reason = trespass(call.name, json.loads(call.arguments), WORKSPACE, [])
        return reason and blocked(reason)

    def _decide(self, call, refusal):
        call.fire(CallTrigger.TAKE)
        if refusal:
            call.fire(CallTrigger.RESOLVE, refusal)
        call.fire(CallTrigger.ALLOW)
        call.fire(CallTrigger.START)


def replay(items):
    played = Replay()
    for item in items:
        played.take(item)
    played.turn.halted()
    check_events(played.events)
    return played

"""A turn on its own, with all that it puts out."""

from turnfsm.fsm.entries import Began
from turnfsm.fsm.table import Wiring
from turnfsm.fsm.turn import Turn, TurnTrigger


class Bench:
    def __init__(self, secrets=()):
        self.log, self.events, self.moves = [], [], []
        self.wiring = Wiring(self._record, self.moves.append, "session", "turn")
        self.turn = Turn(self.wiring, secrets)

    def stream(self):
        self.turn.fire(TurnTrigger.SEND, Began("turn", ()))
        self.turn.fire(TurnTrigger.ASK)
        return self

    def of(self, kind):
        return [item for item in (*self.log, *self.events) if isinstance(item, kind)]

    def _record(self, entry, event):
        self.log.append(entry)
        if event:
            self.events.append(event)

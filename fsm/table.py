"""How a table of rows becomes a running machine.

Theory of operation: a `Table` lists every way in which a thing can change state. Firing a
trigger takes the first row that matches and whose guard holds, moves the model, and runs the
row's effect. What the effect returns is emitted; nothing else emits. A (state, trigger) pair
without a row is declared either ignored or illegal, and a table that forgets one does not import.
"""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, ClassVar, NamedTuple

from attrs import frozen
from transitions import Machine

from turnfsm.fsm.events import Event


class Transition(NamedTuple):
    """One move of one machine, as `on_transition` receives it."""

    machine: str
    session: str | None
    turn: str | None
    call_id: str | None
    source: str
    trigger: str
    destination: str
    time: float


class IllegalTrigger(Exception):
    """A trigger arrived in a state where only a bug could have sent it."""


@frozen
class Wiring:
    """Whom a machine works for, and where its output goes."""

    emit: Callable[[Event], None]
    observe: Callable[[Transition], None]
    session: str | None = None
    turn: str | None = None


@frozen
class Row:
    sources: str  # separated by spaces
    trigger: str
    destination: str
    effect: str | None = None  # a method of the model, given the trigger's arguments
    emits: type[Event] | None = None
    guard: str | None = None  # likewise a method


class Table:
    """The rows of one machine. `main_path` starts at the initial state."""

    def __init__(
        self,
        name: str,
        *,
        main_path: str,
        endings: str = "",
        rows: Sequence[Row],
        ignored: Mapping[str, str],
        illegal: Mapping[str, str],
    ) -> None:
        self.name = name
        self.main_path = main_path.split()
        self.endings = endings.split()
        self.rows = [(source, row) for row in rows for source in row.sources.split()]
        self.ignored = _pairs(ignored)
        self.illegal = _pairs(illegal)
        reached = [row.destination for row in rows]
        self.states = list(dict.fromkeys(self.main_path + reached))
        self.triggers = list(dict.fromkeys(row.trigger for row in rows))
        self._require_every_pair_once()
        self.machine = Machine(
            model=None, states=self.states, initial=self.states[0], auto_transitions=False
        )
        for source, row in self.rows:
            self.machine.add_transition(
                row.trigger,
                source,
                None if row.destination == source else row.destination,
                conditions=row.guard and partial(_holds, row.guard),
                after=partial(_take, name, source, row),
            )

    def _require_every_pair_once(self) -> None:
        with_rows = {(source, row.trigger) for source, row in self.rows}
        declared = Counter([*with_rows, *self.ignored, *self.illegal])
        declared.subtract(product(self.states, self.triggers))
        if wrong := sorted(pair for pair, surplus in declared.items() if surplus):
            raise ValueError(f"the {self.name} table must declare each pair once: {wrong}")


class Model:
    """A thing whose state a table governs. The one `Machine` is shared by all of them."""

    __slots__ = ("call_id", "state", "wiring")
    table: ClassVar[Table]

    def __init__(self, wiring: Wiring, call_id: str | None = None) -> None:
        self.wiring = wiring
        self.call_id = call_id
        self.state = self.table.states[0]

    def fire(self, trigger: str, *args: Any) -> bool:
        """Returns whether a row was taken."""
        pair = (self.state, trigger)
        if pair in self.table.ignored:
            return False
        if pair in self.table.illegal:
            raise IllegalTrigger(f"{self.table.name}: {trigger!r} is illegal in {self.state!r}")
        return self.table.machine.events[trigger].trigger(self, self, *args)


def _pairs(triggers_by_states: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    return frozenset(
        pair
        for states, triggers in triggers_by_states.items()
        for pair in product(states.split(), triggers.split())
    )


def _holds(guard: str, model: Model, *args: Any) -> bool:
    return bool(getattr(model, guard)(*args))


def _take(machine: str, source: str, row: Row, model: Model, *args: Any) -> None:
    wiring = model.wiring
    who = (machine, wiring.session, wiring.turn, model.call_id)
    wiring.observe(Transition(*who, source, row.trigger, row.destination, time.time()))
    if row.effect and (event := getattr(model, row.effect)(*args)):
        wiring.emit(event)

"""How a table of rows becomes a running machine.

Theory of operation: a `Table` lists every way in which a thing can change state. Firing a
trigger takes the first row that matches and whose guard holds, moves the model, and runs the
row's effect. The effect returns an entry for the log, and the entry gives the row's event; nothing
else emits. A (state, trigger) pair without a row is declared either ignored or illegal, and a
table that forgets one does not import.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum
from functools import cached_property, partial
from itertools import product
from types import NoneType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from attrs import frozen
from transitions import Machine, State

from turnfsm.fsm.entries import Entry
from turnfsm.fsm.events import Event

S = TypeVar("S", bound=StrEnum)
T = TypeVar("T", bound=StrEnum)
E = TypeVar("E", bound=StrEnum)
Pairs = Mapping[S | tuple[S, ...], T | tuple[T, ...]]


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
    """A machine was asked for a move that only a bug could have asked for."""


@frozen
class Wiring:
    """Whom a machine works for, and where its output goes."""

    emit: Callable[[Entry, Event | None], None]
    observe: Callable[[Transition], None]
    session: str | None = None
    turn: str | None = None


@frozen
class Row(Generic[S, T]):
    sources: S | tuple[S, ...]
    trigger: T
    destination: S
    effect: Callable[..., Entry | None] | None = None  # given the model and the trigger's arguments
    emits: type[Event] | None = None
    guard: Callable[..., bool] | None = None  # likewise


class _State(State):
    @cached_property
    def name(
        self,
    ) -> str:  # the library asks several times in each move, and an enum is slow to say
        return str(super().name)


class Table(Generic[S, T]):
    """The rows of one machine. `main_path` starts at the initial state."""

    def __init__(
        self,
        name: str,
        *,
        main_path: Sequence[S],
        endings: Sequence[S] = (),
        rows: Sequence[Row[S, T]],
        ignored: Pairs[S, T],
        illegal: Pairs[S, T],
    ) -> None:
        self.name = name
        self.main_path = main_path
        self.endings = endings
        self.rows = [(source, row) for row in rows for source in each(row.sources)]
        self.ignored = _pairs(ignored)
        self.illegal = _pairs(illegal)
        self.states: list[S] = list(type(main_path[0]))
        self.triggers: list[T] = list(type(rows[0].trigger))
        self._require_every_pair_once()
        self.machine = Machine(
            model=None,
            states=[_State(state) for state in self.states],
            initial=main_path[0],
            auto_transitions=False,
        )
        for source, row in self.rows:
            move = (source.value, row.trigger.value, row.destination.value)
            self.machine.add_transition(
                row.trigger.value,
                source,
                None if row.destination is source else row.destination,
                conditions=row.guard,
                after=partial(_take, name, move, row),
            )

    def _require_every_pair_once(self) -> None:
        with_rows = {(source, row.trigger) for source, row in self.rows}
        declared = Counter([*with_rows, *self.ignored, *self.illegal])
        declared.subtract(product(self.states, self.triggers))
        if wrong := sorted(f"{s} {t}" for (s, t), surplus in declared.items() if surplus):
            raise ValueError(f"the {self.name} table must declare each pair once: {wrong}")


class Model(Generic[S, T]):
    """A thing whose state a table governs. The one `Machine` is shared by all of them."""

    table: ClassVar[Table[Any, Any]]

    def __init__(self, wiring: Wiring, call_id: str | None = None) -> None:
        self.wiring = wiring
        self.call_id = call_id
        self.state: S = self.table.main_path[0]

    def fire(self, trigger: T, *args: Any) -> bool:
        """Returns whether a row was taken."""
        pair = (self.state, trigger)
        if pair in self.table.ignored:
            return False
        if pair in self.table.illegal:
            raise IllegalTrigger(f"{self.table.name}: '{trigger}' is illegal in '{self.state}'")
        return self.table.machine.events[trigger].trigger(self, self, *args)


def each(members: E | Iterable[E]) -> tuple[E, ...]:
    return (members,) if isinstance(members, StrEnum) else tuple(members)


def _pairs(triggers_by_states: Pairs[S, T]) -> frozenset[tuple[S, T]]:
    return frozenset(
        pair
        for states, triggers in triggers_by_states.items()
        for pair in product(each(states), each(triggers))
    )


def _take(
    machine: str, move: tuple[str, str, str], row: Row[S, T], model: Model[S, T], *args: Any
) -> None:
    wiring = model.wiring
    who = (machine, wiring.session, wiring.turn, model.call_id)
    wiring.observe(Transition(*who, *move, time.time()))
    entry = row.effect(model, *args) if row.effect else None
    event = entry.event() if entry else None
    if not isinstance(event, row.emits or NoneType):
        raise IllegalTrigger(f"{machine}: '{row.trigger}' gave {event!r}, against its row")
    if entry:
        wiring.emit(entry, event)

"""One session's hold on a back-end conversation.

Anything but a clean completion makes the conversation stale, and a stale one is replaced before
it is used. That costs no history, which is all in the log.
"""

from enum import StrEnum, auto

from turnfsm.fsm.table import Model, Row, Table


class SessionState(StrEnum):
    CLOSED = auto()
    OPENING = auto()
    READY = auto()
    BUSY = auto()
    STALE = auto()


class SessionTrigger(StrEnum):
    """All are sent by the executor's session."""

    OPEN = auto()  # a turn needs a conversation, and there is no usable one
    OPENED = auto()  # the back end has opened it
    BEGIN = auto()  # a turn has the conversation to itself
    FINISH = auto()  # that turn completed cleanly
    SPOIL = auto()  # it did not
    RELEASE = auto()  # the open failed, or the session is closed or put away


S = SessionState
T = SessionTrigger

# fmt: off
SESSION = Table[S, T](
    "session",
    main_path=(S.CLOSED, S.OPENING, S.READY, S.BUSY),
    rows=[
        Row((S.CLOSED, S.STALE),           T.OPEN,    S.OPENING),
        Row(S.OPENING,                     T.OPENED,  S.READY),
        Row(S.READY,                       T.BEGIN,   S.BUSY),
        Row(S.BUSY,                        T.FINISH,  S.READY),
        Row(S.BUSY,                        T.SPOIL,   S.STALE),
        Row((S.OPENING, S.READY, S.STALE), T.RELEASE, S.CLOSED),
    ],
    ignored={
        S.CLOSED:                     (T.FINISH, T.SPOIL, T.RELEASE),
        (S.READY, S.STALE):           (T.FINISH, T.SPOIL),  # by a turn that never began
    },
    illegal={
        (S.CLOSED, S.STALE):          (T.OPENED, T.BEGIN),
        S.OPENING:                    (T.OPEN, T.BEGIN, T.FINISH, T.SPOIL),
        S.READY:                      (T.OPEN, T.OPENED),
        S.BUSY:                       (T.OPEN, T.OPENED, T.BEGIN, T.RELEASE),
    },
)
# fmt: on


class SessionMachine(Model[S, T]):
    table = SESSION

    @property
    def is_ready(self) -> bool:
        return self.state is S.READY

    @property
    def is_closed(self) -> bool:
        return self.state is S.CLOSED

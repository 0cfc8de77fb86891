"""One session's hold on a back-end conversation.

Anything but a clean completion makes the conversation stale, and a stale one is reopened before
it is used. That one rule covers cancels, model errors, crashes and changed settings.

Triggers, all sent by the executor's session:

    open     a turn needs a conversation, and there is no usable one
    opened   the back end has opened or resumed it
    begin    a turn has the conversation to itself
    finish   that turn completed cleanly
    spoil    it did not, or the conversation died, or no longer fits the next turn
    release  the open failed, or the session is closed or put away
"""

from turnfsm.fsm.table import Model, Row, Table

# fmt: off
SESSION = Table(
    "session",
    main_path="closed opening ready busy",
    rows=[
        Row("closed stale",        "open",    "opening"),
        Row("opening",             "opened",  "ready"),
        Row("ready",               "begin",   "busy"),
        Row("busy",                "finish",  "ready"),
        Row("ready busy",          "spoil",   "stale"),
        Row("opening ready stale", "release", "closed"),
    ],
    ignored={
        "closed": "spoil release",
        "stale":  "spoil",
    },
    illegal={
        "closed stale": "opened begin finish",
        "opening":      "open begin finish spoil",
        "ready":        "open opened finish",
        "busy":         "open opened begin release",
    },
)
# fmt: on


class SessionMachine(Model):
    __slots__ = ()
    table = SESSION

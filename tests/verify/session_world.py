"""The real `Session`, under every order of turns, failed opens, endings and releases.

The back end here only keeps accounts: what is checked is how the session uses one.
"""

import asyncio
import contextlib

from tests.verify.search import Reached, explore, require
from turnfsm.executor.scratch import Scratch
from turnfsm.executor.session import Session
from turnfsm.executor.store.store import Store
from turnfsm.executor.tasks import Tasks
from turnfsm.executor.tools.mcp.connection import Connections
from turnfsm.fsm import ErrorCode, Failure
from turnfsm.fsm.session import SessionState

OPENS = {
    "opens": None,
    "fails": Failure(ErrorCode.BACKEND_UNAVAILABLE, "no"),
    "is cancelled": asyncio.CancelledError(),
}


class Account:
    def __init__(self, books):
        self.books, self.health = books, "sound"

    async def halt(self):
        self.health = "halted"

    async def close(self):
        self.books.open_ones.remove(self)


class Books:
    def __init__(self):
        self.open_ones, self.fault = [], None

    async def open(self, scratch):
        require(not self.open_ones, "a second conversation is opened beside the first")
        if self.fault:
            raise self.fault
        self.open_ones.append(Account(self))
        return self.open_ones[-1]


async def act(session, books, name, how=None):
    if name == "turn":
        await session.load()
        books.fault = OPENS[how]
        with contextlib.suppress(Failure, asyncio.CancelledError):
            given = await session.begin()
            require(books.open_ones == [given], "a turn got a closed conversation")
            require(given.health == "sound", f"a turn got a conversation that is {given.health}")
    elif name == "end":
        had_begun = session.machine.state is SessionState.BUSY
        await session.end(clean=how == "cleanly")
        halted = all(account.health == "halted" for account in books.open_ones)
        require(halted or how == "cleanly" or not had_begun, "a bad ending halted nothing")
    else:
        await session.release(erase=name == "delete")
        require(session.log is None and not books.open_ones, "a release left something held")
    holds = not session.machine.is_closed
    require(len(books.open_ones) == holds, f"{session.machine.state}, with {books.open_ones} open")


def check():
    moves = set()

    async def replay(trace):
        books, scratch = Books(), Scratch()
        store = Store(None, scratch)
        servers = Connections(Tasks())
        session = Session(
            "key", books, store, scratch, lambda m: moves.add((m[0], *m[4:7])), servers
        )
        try:
            for action in trace:
                await act(session, books, *action)
            healths = (account.health for account in books.open_ones)
            return session.machine.state, session.log is not None, *healths
        finally:
            await store.close()
            scratch.remove()

    def actions(state):
        if state[1] is SessionState.BUSY:
            return [("end", "cleanly"), ("end", "badly")]
        # A turn can end before it has begun: it is denied, stopped, or its open fails.
        return [*(("turn", how) for how in OPENS), ("end", "badly"), ("release",), ("delete",)]

    def take(state, action):
        trace = (*state[0], action)
        key = asyncio.run(replay(trace))
        return Reached(key, (trace, key[0]), key[0] is SessionState.BUSY)

    coverage = explore(((), SessionState.CLOSED), actions, take, "a turn")
    coverage.moves = moves
    return coverage

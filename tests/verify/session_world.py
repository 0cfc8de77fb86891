"""The real `Session`, under every order of turns, failed opens, deaths, edits and releases.

The back end here only keeps accounts: what is checked is how the session uses one.
"""

import asyncio
import contextlib

from tests.verify.search import explore, require
from turnfsm.executor.backend import CannotResume
from turnfsm.executor.session import Session
from turnfsm.executor.store import Store
from turnfsm.fsm import ErrorCode, Failure
from turnfsm.mapping.record import Change

OPENS = {
    "opens": [],
    "fails": [Failure(ErrorCode.BACKEND_UNAVAILABLE, "no")],
    "is cancelled": [asyncio.CancelledError()],
    "cannot resume": [CannotResume()],
    "can do neither": [CannotResume(), Failure(ErrorCode.BACKEND_UNAVAILABLE, "no")],
}


class Account:
    prompts_held = 0

    def __init__(self, books, id, setup):
        self.books, self.id, self.setup, self.health = books, id, setup, "sound"

    def is_alive(self):
        return self.health != "dead"

    async def halt(self):
        self.health = "halted"

    async def close(self):
        self.books.open_ones.remove(self)


class Books:
    def __init__(self):
        self.open_ones, self.faults, self.opened = [], [], 0

    async def open(self, setup, place, resume):
        require(not self.open_ones, "a second conversation is opened beside the first")
        faults = [fault for fault in self.faults if resume or not isinstance(fault, CannotResume)]
        if faults:
            self.faults = faults[1:]
            raise faults[0]
        self.opened += 1
        self.open_ones.append(Account(self, resume or f"c{self.opened}", setup))
        return self.open_ones[-1]


async def act(session, books, name, subject=None, open_=None):
    if name == "turn":
        await session.load()
        await session.save(Change(send=(len(session.record.sends), 0)))
        books.faults = list(OPENS[open_])
        with contextlib.suppress(Failure, asyncio.CancelledError):
            given, _ = await session.begin(subject)
            require(books.open_ones == [given], "a turn got a closed conversation")
            require(given.health == "sound", f"a turn got a conversation that is {given.health}")
            require(given.setup == subject, "a turn got a conversation with other settings")
            require(given.id == session.record.conversation, "a turn got an abandoned conversation")
    elif name == "end":
        await session.end(clean=subject == "cleanly")
        halted = all(account.health == "halted" for account in books.open_ones)
        require(subject == "cleanly" or halted, "a turn ended badly, and nothing was halted")
    elif name == "die":
        for account in books.open_ones:
            account.health = "dead"
    elif name == "edit":
        await session.load()
        await session.save(Change(conversation=""))
    else:
        await session.release(erase=name == "delete")
    holds = session.machine.state != "closed"
    require(len(books.open_ones) == holds, f"{session.machine.state}, with {books.open_ones} open")


def check():
    moves = set()

    async def replay(trace):
        books, store = Books(), Store(None)
        session = Session("key", books, store, lambda m: moves.add((m[0], *m[4:7])))
        try:
            for action in trace:
                await act(session, books, *action)
            loaded = session.files is not None
            await session.load()
            known = session.record.conversation
            accounts = [(a.setup, a.health, a.id == known) for a in books.open_ones]
            return session.machine.state, loaded, bool(known), *accounts
        finally:
            if session.files:
                session.files.unlock()
            await store.close()

    def actions(state):
        if state[1] == "busy":
            return [("end", "cleanly"), ("end", "badly"), ("die",)]
        turns = [("turn", setup, open_) for setup in "AB" for open_ in OPENS]
        return [*turns, ("die",), ("edit",), ("release",), ("delete",)]

    def take(state, action):
        trace = (*state[0], action)
        key = asyncio.run(replay(trace))
        return lambda: (trace, key[0]), key, key[0] == "busy"

    coverage = explore(((), "closed"), actions, take, "a turn")
    coverage.moves = moves
    return coverage

"""An executor's sessions: who has each one, and when an idle one is put away."""

import asyncio
from collections.abc import Awaitable, Callable

from turnfsm.executor.config import Limits
from turnfsm.executor.session import Session, Ticket
from turnfsm.executor.tasks import Tasks


class Sessions:
    def __init__(self, create: Callable[[str | None], Session], limits: Limits) -> None:
        self._create = create
        self._limits = limits
        self._by_key: dict[str, Session] = {}
        self._idle: dict[Session, asyncio.TimerHandle | None] = {}  # the longest idle first
        self._chores = Tasks()

    def find(self, key: str | None) -> Session | None:
        return None if key is None else self._by_key.get(key)

    def join(self, key: str | None) -> tuple[Session, Ticket]:
        """Gets in line. The ticket is done when the session is the caller's, who must `leave`."""
        session = self.find(key) or self._create(key)
        if key is not None:
            self._by_key[key] = session
        if timer := self._idle.pop(session, None):
            timer.cancel()
        ticket: Ticket = asyncio.get_running_loop().create_future()
        session.line.append(ticket)
        _call_next(session)
        return session, ticket

    def leave(self, session: Session, ticket: Ticket) -> None:
        session.line.remove(ticket)
        if session.line:
            _call_next(session)
        elif session.key is not None and session.log is None:
            del self._by_key[session.key]
        elif session.key is not None:
            self._keep_idle(session, session.key)

    def in_line(self, key: str, work: Callable[[Session], Awaitable[None]]) -> asyncio.Task[None]:
        """Takes its place in line at once, behind the turns that are already there."""
        session, ticket = self.join(key)

        async def chore() -> None:
            try:
                await ticket
                await work(session)
            finally:
                self.leave(session, ticket)

        return self._chores.start(chore())

    def release(self, key: str, *, erase: bool = False) -> asyncio.Task[None]:
        return self.in_line(key, lambda session: session.release(erase=erase))

    async def close(self) -> None:
        for key in list(self._by_key):
            self.release(key)
        await self._chores.wait()

    def _keep_idle(self, session: Session, key: str) -> None:
        delay, loop = self._limits.idle_time, asyncio.get_running_loop()
        self._idle[session] = loop.call_later(delay, self.release, key) if delay else None
        if len(self._idle) > self._limits.idle_sessions:
            oldest = next(iter(self._idle))
            assert oldest.key is not None
            self.release(oldest.key)


def _call_next(session: Session) -> None:
    if not session.line[0].done():
        session.line[0].set_result(None)

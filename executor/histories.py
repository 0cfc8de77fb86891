"""Reading, listing, forking and rewinding sessions: all that touches a log outside a turn."""

import asyncio
from collections.abc import Callable

from turnfsm.executor.session import Session
from turnfsm.executor.sessions import Sessions
from turnfsm.executor.store.log import SessionLog
from turnfsm.executor.store.records import SessionInfo
from turnfsm.executor.store.store import Store
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.entries import Edited, Entry, Imported
from turnfsm.fsm.events import ErrorCode
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.history.context import end_of_turns
from turnfsm.mapping.history.fold import History, apparent_result


class Histories:
    def __init__(self, sessions: Sessions, store: Store) -> None:
        self._sessions = sessions
        self._store = store

    async def read(self, key: str) -> History:
        session = self._sessions.find(_checked(key))
        return session.log.history if session and session.log else await self._store.history(key)

    async def sessions(self, prefix: str, limit: int, after: str | None) -> list[SessionInfo]:
        after = None if after is None else _checked(after, "after")
        return await self._store.sessions(_checked(prefix, "prefix"), _count(limit, "limit"), after)

    async def fork(self, key: str, new_key: str, turns: int | None) -> None:
        source = await self.read(key)
        if not (messages := source.snapshot()):
            raise invalid(f"There is no session {key!r} to fork.")
        end = len(messages) if turns is None else end_of_turns(messages, _count(turns, "turns"))
        result = "cancelled" if source.result == "running" else source.result
        kept = tuple(messages[:end])
        copy = Imported(kept, result if end == len(messages) else apparent_result(kept))

        def begin_with_copy(log: SessionLog) -> Entry:
            if not log.is_empty:
                raise invalid(f"There is already a session {new_key!r}.")
            return copy

        await self._change(new_key, begin_with_copy)

    async def rewind(self, key: str, turns: int) -> None:
        def cut(log: SessionLog) -> Entry:
            if log.is_empty:
                raise invalid(f"There is no session {key!r} to rewind.")
            messages = log.history.snapshot()
            return Edited(end_of_turns(messages, turns), len(messages))

        _count(turns, "turns")
        await self._change(key, cut)

    async def _change(self, key: str, entry_for: Callable[[SessionLog], Entry]) -> None:
        async def change(session: Session) -> None:
            log = await session.load()
            try:
                if log.damage:
                    message = f"The session's history is corrupt, and was set aside ({log.damage})."
                    raise Failure(ErrorCode.BACKEND_UNAVAILABLE, message)
                await log.commit()
                log.append(entry_for(log))
                try:
                    await log.commit()
                except Failure:
                    log.unwritten.clear()  # the caller is told that it failed, so it must not stand
                    await session.release()
                    raise
            finally:
                if not session.is_worth_keeping:
                    await session.release()

        await asyncio.shield(self._sessions.in_line(_checked(key), change))


def _checked(key: object, name: str = "A session's key") -> str:
    if not isinstance(key, str):
        raise invalid(f"{name} must be a string, not {type(key).__name__}.")
    return key


def _count(given: object, name: str) -> int:
    if type(given) is not int or not 0 <= given < 2**63:
        raise invalid(f"{name} must be a whole number, 0 or more, not {given!r}.")
    return given

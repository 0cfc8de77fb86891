"""One session: its log, its conversation, and the line of turns that wait for it."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from turnfsm.executor.scratch import Scratch
from turnfsm.executor.store.log import SessionLog
from turnfsm.executor.store.store import Store
from turnfsm.executor.tasks import uninterrupted
from turnfsm.executor.tools.mcp.connection import Connections
from turnfsm.executor.turn.port import Backend, Conversation
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.session import SessionMachine, SessionTrigger
from turnfsm.fsm.table import Transition, Wiring

logger = logging.getLogger("turnfsm")
Ticket = asyncio.Future[None]


class Session:
    """Only the holder of the ticket at the head of `line` may call the coroutines."""

    def __init__(
        self,
        key: str | None,
        backend: Backend,
        store: Store,
        scratch: Scratch,
        observe: Callable[[Transition], None],
        servers: Connections,
    ) -> None:
        self.key = key
        self.machine = SessionMachine(Wiring(lambda entry, event: None, observe, key))
        self.line: deque[Ticket] = deque()
        self.log: SessionLog | None = None
        self.servers = servers
        self._conversation: Conversation | None = None
        self._backend = backend
        self._store = store
        self._scratch = scratch

    @property
    def is_worth_keeping(self) -> bool:
        """Whether it has a conversation or servers for a later turn, or entries to be stored."""
        owes = bool(self.log and self.log.unwritten)
        return self.key is not None and (owes or bool(self.servers) or not self.machine.is_closed)

    async def load(self) -> SessionLog:
        self.log = self.log or await self._store.hold(self.key)
        return self.log

    async def begin(self) -> Conversation:
        if not self.machine.is_ready:
            await self._reopen()
        self.machine.fire(SessionTrigger.BEGIN)
        assert self._conversation
        return self._conversation

    async def end(self, clean: bool) -> None:
        if clean:
            self.machine.fire(SessionTrigger.FINISH)
        elif self.machine.fire(SessionTrigger.SPOIL) and self._conversation:
            await self._conversation.halt()

    async def release(self, *, erase: bool = False) -> None:
        """Frees the conversation, the servers and the lock. A later turn loads it again."""
        servers = self.servers.close()
        await self._close_conversation()
        if self.key is not None:  # otherwise a turn's ending is waiting
            await servers.wait()
        self.machine.fire(SessionTrigger.RELEASE)
        log, self.log = self.log, None
        if self.key is not None and erase:
            await self._store.erase(self.key)
        elif self.key is not None and log:
            try:
                await log.commit()
            except Failure:
                logger.exception("The end of a session's log could not be stored.")
            await self._store.let_go(self.key)

    async def _reopen(self) -> None:
        self.machine.fire(SessionTrigger.OPEN)
        try:
            await uninterrupted(self._close_conversation())
            self._conversation = await self._backend.open(self._scratch)
        except BaseException:
            self.machine.fire(SessionTrigger.RELEASE)
            raise
        self.machine.fire(SessionTrigger.OPENED)

    async def _close_conversation(self) -> None:
        conversation, self._conversation = self._conversation, None
        if conversation:
            await conversation.close()

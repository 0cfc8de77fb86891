"""One session: its record, its conversation, and the line of turns that wait for it."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from turnfsm.executor.backend import Backend, CannotResume, Conversation
from turnfsm.executor.store import SessionFiles, Store
from turnfsm.executor.tasks import uninterrupted
from turnfsm.fsm.session import SessionMachine
from turnfsm.fsm.table import Transition, Wiring
from turnfsm.fsm.turn import Failure
from turnfsm.mapping.record import Change, Prompt, Record
from turnfsm.mapping.settings import Setup

logger = logging.getLogger("turnfsm")
Ticket = asyncio.Future[None]


class Session:
    """Only the holder of the ticket at the head of `line` may call the coroutines."""

    def __init__(
        self, key: str | None, backend: Backend, store: Store, observe: Callable[[Transition], None]
    ) -> None:
        self.key = key
        self.machine = SessionMachine(Wiring(lambda event: None, observe, key))
        self.line: deque[Ticket] = deque()
        self.files: SessionFiles | None = None
        self.record = Record()
        self.conversation: Conversation | None = None
        self._setup: Setup | None = None
        self._backend = backend
        self._store = store

    async def load(self) -> SessionFiles:
        if self.files is None:
            self.files = await self._store.run(self._store.lock, self.key)
            self.record = await self._store.run(self.files.load)
        return self.files

    async def save(self, *changes: Change) -> None:
        assert self.files
        for change in changes:
            self.record.apply(change)
        await self._store.run(self.files.write, changes)

    async def begin(self, setup: Setup) -> tuple[Conversation, Prompt]:
        """Returns a usable conversation, and all that it has yet to be told."""
        last = self.conversation
        is_current = last and last.id == self.record.conversation and last.is_alive()
        if not is_current or setup != self._setup:
            self.machine.fire("spoil")
        if self.machine.state != "ready":
            await self._reopen(setup)
        conversation = self.conversation
        assert conversation
        self.machine.fire("begin")
        held = conversation.prompts_held
        start = self.record.first_untold(held)
        if conversation.id != self.record.conversation:
            await self.save(Change(conversation=conversation.id, send=(0, 0)))
        elif self.record.sends[held:] != [start]:
            await self.save(Change(send=(held, start)))
        return conversation, self.record.prompt(start)

    async def end(self, *, clean: bool) -> None:
        if self.machine.state != "busy":
            return
        assert self.conversation
        self.machine.fire("finish" if clean else "spoil")
        if not clean:
            await self.conversation.halt()

    async def release(self, *, erase: bool = False) -> None:
        """Frees the conversation and the lock. A later turn loads the session again."""
        await self._close_conversation()
        self.machine.fire("release")
        if erase and self.files is None:
            self.files = await self._store.run(self._store.lock, self.key)
        files, self.files, self.record = self.files, None, Record()
        if files:
            try:
                if erase:
                    await self._store.run(files.erase)
                elif files.unwritten:
                    await self._write_the_rest(files)
            finally:
                files.unlock()

    async def _write_the_rest(self, files: SessionFiles) -> None:
        try:
            await self._store.run(files.write, ())
        except Failure:
            logger.exception("The end of a session's record could not be stored.")

    async def _reopen(self, setup: Setup) -> None:
        self.machine.fire("open")
        try:
            await uninterrupted(self._close_conversation())
            self.conversation, self._setup = await self._open(setup), setup
        except BaseException:
            self.machine.fire("release")
            raise
        self.machine.fire("opened")

    async def _open(self, setup: Setup) -> Conversation:
        assert self.files
        known = self.record.conversation or None
        try:
            return await self._backend.open(setup, self.files.place, known)
        except CannotResume:
            # Only if a new one opens was the fault the old one's.
            fresh = self.conversation = await self._backend.open(setup, self.files.place, None)
        if aside := await self._store.run(self.files.set_conversation_aside, known):
            logger.warning("A conversation could not be resumed, and was set aside in %s.", aside)
        return fresh

    async def _close_conversation(self) -> None:
        conversation, self.conversation = self.conversation, None
        if conversation:
            await conversation.close()

"""Opens conversations on the pool's processes."""

import asyncio
import uuid
from collections.abc import Sequence

from turnfsm.executor.antigravity import checks
from turnfsm.executor.antigravity.conversation import HarnessConversation
from turnfsm.executor.antigravity.harness import SOCKET_ERRORS
from turnfsm.executor.antigravity.options import Options
from turnfsm.executor.antigravity.pool import Pool
from turnfsm.executor.antigravity.spare import Spare
from turnfsm.executor.backend import CannotResume, Place
from turnfsm.executor.request import Request
from turnfsm.executor.store import erase_conversation
from turnfsm.executor.tasks import uninterrupted
from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.turn import Failure
from turnfsm.mapping.messages import Message
from turnfsm.mapping.settings import Setup
from turnfsm.mapping.text import describe


class AntigravityBackend:
    largest_integer: int | None = 2**53 - 1  # the harness holds numbers as floats

    def __init__(self, options: Options) -> None:
        self._options = options
        self._pool = Pool(options.sessions_per_process, vertex=options.vertex)
        self._spare = Spare(options, self._pool)

    def secrets(self) -> list[str]:
        return [key] if (key := self._options.key) else []

    def check(self, request: Request, messages: Sequence[Message]) -> None:
        checks.check_tools(self._options, request)
        checks.check_attachments(self._options, messages)
        checks.check_endpoint(self._options, request)

    async def open(self, setup: Setup, place: Place, resume: str | None) -> HarnessConversation:
        conversation = None if resume else self._spare.take(setup, place)
        # A dying process drops its sockets before we learn of its death, so try a second one.
        for _ in range(2):
            conversation = conversation or await self._try(setup, place, resume)
        if conversation is None:
            raise Failure(ErrorCode.CONNECTION_ERROR, "The harness died while opening a session.")
        if not resume:
            self._spare.prepare(setup, conversation.harness)
        return conversation

    async def close(self) -> None:
        await self._pool.close()
        await self._spare.close()

    async def _try(
        self, setup: Setup, place: Place, resume: str | None
    ) -> HarnessConversation | None:
        conversation_id = resume or uuid.uuid4().hex
        harness = await self._pool.lease(place)
        conversation = HarnessConversation(conversation_id, harness, self._pool, self._options)

        async def abandon() -> None:
            await conversation.close(linger=False)
            if not resume:
                await asyncio.to_thread(erase_conversation, place.folder, conversation_id)

        try:
            try:
                await conversation.start(setup, resume=bool(resume))
            except SOCKET_ERRORS as error:
                if not await harness.answers():
                    raise
                if resume:
                    raise CannotResume from None
                message = f"No session could be opened: {describe(error)}. {harness.last_words()}"
                raise Failure(ErrorCode.BACKEND_UNAVAILABLE, message) from None
        except BaseException as error:
            await uninterrupted(abandon())
            if isinstance(error, SOCKET_ERRORS):
                return None
            raise
        return conversation

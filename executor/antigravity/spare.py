"""One conversation opened ahead, on the guess that the next session is set up like the last."""

import asyncio
import contextlib
import uuid

from attrs import frozen

from turnfsm.executor.antigravity.conversation import HarnessConversation
from turnfsm.executor.antigravity.harness import SOCKET_ERRORS, Harness
from turnfsm.executor.antigravity.options import Options
from turnfsm.executor.antigravity.pool import Pool
from turnfsm.executor.backend import Place
from turnfsm.executor.store import erase_conversation
from turnfsm.executor.tasks import Tasks
from turnfsm.mapping.settings import Setup

_DELAY = 0.05  # seconds, so as not to compete with the turn that is just beginning


@frozen
class _Ready:
    conversation: HarnessConversation
    made_for: object
    vigil: asyncio.Task[None]  # erases it if its process exits first


class Spare:
    """It holds no lease until it is taken, so it neither starts a process nor keeps one alive."""

    def __init__(self, options: Options, pool: Pool) -> None:
        self._options = options
        self._pool = pool
        self._tasks = Tasks()
        self._timer: asyncio.TimerHandle | None = None
        self._ready: _Ready | None = None

    def prepare(self, setup: Setup, harness: Harness) -> None:
        # Never in `state_dir`, where a host that is killed would leave it behind.
        if harness.place.is_temporary:
            self._cancel_timer()
            self._timer = asyncio.get_running_loop().call_later(
                _DELAY, lambda: self._tasks.start(self._open(setup, harness))
            )

    def take(self, setup: Setup, place: Place) -> HarnessConversation | None:
        ready = self._ready
        if ready is None or ready.conversation.harness.place != place:
            return None
        self._ready = None
        ready.vigil.cancel()
        conversation = ready.conversation
        usable = conversation.is_alive() and self._pool.has_room(conversation.harness)
        if usable and ready.made_for == self._fit(setup):
            self._pool.occupy(conversation.harness)
            return conversation
        self._tasks.start(_discard(conversation))
        return None

    async def close(self) -> None:
        """Follows the pool's close, which ends any vigil."""
        self._cancel_timer()
        while self._tasks:
            await self._tasks.wait()

    def _fit(self, setup: Setup) -> object:
        return setup, self._options.key, self._options.url  # these two can follow the environment

    async def _open(self, setup: Setup, harness: Harness) -> None:
        if self._ready or not self._pool.has_room(harness):
            return
        spare = HarnessConversation(uuid.uuid4().hex, harness, self._pool, self._options)
        made_for = self._fit(setup)
        with contextlib.suppress(*SOCKET_ERRORS):
            await spare.start(setup, resume=False)
            if self._ready is None:
                self._ready = _Ready(spare, made_for, self._tasks.start(self._keep_vigil(spare)))
                return
        await _discard(spare)

    async def _keep_vigil(self, spare: HarnessConversation) -> None:
        await asyncio.wait([spare.harness.exited])
        self._ready = None
        await _discard(spare)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()


async def _discard(conversation: HarnessConversation) -> None:
    await conversation.halt()
    with contextlib.suppress(OSError):
        folder = conversation.harness.place.folder
        await asyncio.to_thread(erase_conversation, folder, conversation.id)

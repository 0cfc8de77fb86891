"""Opens and closes the harness's conversations, and keeps one open ahead for whoever is next."""

import asyncio
import contextlib
from pathlib import Path

from turnfsm.executor.antigravity.harness import SOCKET_ERRORS, Harness
from turnfsm.executor.antigravity.link import Link
from turnfsm.executor.antigravity.options import AntigravityOptions
from turnfsm.executor.antigravity.pool import Pool
from turnfsm.executor.antigravity.relay import Relay
from turnfsm.executor.scratch import Scratch
from turnfsm.executor.tasks import Tasks, uninterrupted
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode
from turnfsm.mapping.text import describe

_SPARE_DELAY = 0.02  # seconds, so as not to compete with the turn that is just beginning


class Links:
    def __init__(self, options: AntigravityOptions) -> None:
        self._options = options
        self._pool = Pool(options.sessions_per_process)
        self._relay = Relay()
        self._tasks = Tasks()
        # The spare holds no lease, so it neither starts a process nor keeps one alive.
        self._spare: Link | None = None
        self._keeper: asyncio.Task[None] | None = None

    async def open(self, scratch: Scratch) -> Link:
        try:
            home = await asyncio.to_thread(_home, scratch)
        except OSError as error:
            message = f"The harness's temporary folder cannot be made: {error}"
            raise Failure(ErrorCode.BACKEND_UNAVAILABLE, message) from None
        link = self._take_spare(home)
        # A dying process drops its sockets before we learn of its death, so try a second one.
        for _ in range(2):
            link = link or await self._try(home)
        if link is None:
            raise Failure(ErrorCode.CONNECTION_ERROR, "The harness died while opening a session.")
        if self._keeper is None:
            self._keeper = self._tasks.start(self._keep_spare(link.harness))
        return link

    def close(self, link: Link, *, linger: bool = True) -> asyncio.Task[None]:
        async def close() -> None:
            try:
                await link.close()
            finally:
                await self._pool.release(link.harness, linger=linger)

        return self._tasks.start(close())

    async def shut_down(self) -> None:
        if self._keeper:
            self._keeper.cancel()
        await self._tasks.wait()
        await self._pool.close()
        await self._relay.close()

    async def _try(self, home: Path) -> Link | None:
        harness = await self._pool.lease(home)
        link = Link(harness, self._relay, self._options)
        try:
            try:
                await link.open()
            except SOCKET_ERRORS as error:
                if not await harness.answers():
                    raise
                message = f"No session could be opened: {describe(error)}. {harness.last_words()}"
                raise Failure(ErrorCode.BACKEND_UNAVAILABLE, message) from None
        except BaseException as error:
            await uninterrupted(asyncio.wait([self.close(link, linger=False)]))
            if isinstance(error, SOCKET_ERRORS):
                return None
            raise
        return link

    def _take_spare(self, home: Path) -> Link | None:
        spare = self._spare
        if not (spare and self._keeper):
            return None
        usable = (
            not spare.lost and spare.harness.home == home and self._pool.has_room(spare.harness)
        )
        if usable:
            self._spare = None
            self._pool.occupy(spare.harness)
        self._keeper.cancel()
        self._keeper = None
        return spare if usable else None

    async def _keep_spare(self, harness: Harness) -> None:
        """Until it is taken, or its process exits."""
        spare, taken = Link(harness, self._relay, self._options), False
        try:
            await asyncio.sleep(_SPARE_DELAY)
            with contextlib.suppress(*SOCKET_ERRORS):
                if self._pool.has_room(harness):
                    await spare.open()
                    self._spare = spare
                    try:
                        await asyncio.wait([harness.exited])
                    finally:
                        taken = self._spare is not spare
        finally:
            if self._keeper is asyncio.current_task():
                self._keeper = None
            if not taken:
                self._spare = None if self._spare is spare else self._spare
                await uninterrupted(spare.close())


def _home(scratch: Scratch) -> Path:
    home = scratch.path()
    if not (home / "conversations").exists():
        # A file where it wants a folder keeps the harness from unpacking a 17 MB video encoder.
        settings = home / ".gemini" / "antigravity"
        for folder in (settings.parent, settings, home / "conversations"):
            folder.mkdir(mode=0o700, exist_ok=True)
        (settings / "bin").touch(mode=0o600)
    return home

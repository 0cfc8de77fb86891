"""Background tasks that are neither lost nor left behind."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Tasks(set[asyncio.Task[Any]]):
    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self.watch(asyncio.create_task(work))

    def watch(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        self.add(task)
        task.add_done_callback(self.discard)
        return task

    def cancel(self) -> None:
        for task in self:
            if not task.cancelling():  # a second cancel would cut its clean-up short
                task.cancel()

    async def wait(self, timeout: float | None = None) -> None:
        if self:
            await asyncio.wait(self, timeout=timeout)


async def uninterrupted(work: Coroutine[Any, Any, object]) -> None:
    """Finishes a clean-up even if the caller is cancelled meanwhile, and only then gives way."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # the caller is past caring
        raise

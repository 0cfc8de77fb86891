"""Runs a tool's function to its result, whatever kind of function it is."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from turnfsm.executor.callbacks import current_call, invoke
from turnfsm.executor.tools.options import File
from turnfsm.fsm.messages import Attachment, Message
from turnfsm.fsm.tool_call import Outcome
from turnfsm.mapping import results
from turnfsm.mapping.messages import file_part, is_text_block, parse_block

_FILE_BLOCKS = ("input_image", "input_file", "image_url")
_LAST_OR_NOT = 0.05  # seconds; a generator that works on for so long after a value has more to say


async def run(call: Callable[[], Any], size_limit: int, *, is_function: bool) -> Outcome:
    result = await invoke(call)
    if inspect.isasyncgen(result):
        result = await _last_of_async(result)
    elif inspect.isgenerator(result) and result.__name__ != "<genexpr>":  # that one is just data
        result = await _last_of_sync(result)
    if parts := _as_parts(result):
        return results.with_files(result, Message("user", parts), size_limit)
    return results.classify(result, size_limit, rows_are_data=is_function)


class _Values:
    """Reports all of a generator's values as progress but the last, which is its result."""

    def __init__(self) -> None:
        self.last: Any = None
        self._timer: asyncio.TimerHandle | None = None
        self._report = current_call().progress

    def add(self, value: Any) -> None:
        self.flush()
        self.last = value
        self._timer = asyncio.get_running_loop().call_later(_LAST_OR_NOT, self.flush)

    def flush(self) -> None:
        if self.drop():
            self._report(self.last)

    def drop(self) -> bool:
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()
        return timer is not None


async def _last_of_async(generator: AsyncGenerator[Any, Any]) -> Any:
    values = _Values()
    try:
        async with contextlib.aclosing(generator):
            async for value in generator:
                values.add(value)
                await asyncio.sleep(0)  # one that never waits must not hold the loop
    except Exception:
        values.flush()
        raise
    finally:
        values.drop()
    return values.last


async def _last_of_sync(generator: Generator[Any, Any, Any]) -> Any:
    values, loop, stopped = _Values(), asyncio.get_running_loop(), threading.Event()

    def exhaust() -> Any:
        """On one thread throughout, as it may hold what belongs to a thread."""
        with contextlib.closing(generator):
            try:
                while not stopped.is_set():
                    loop.call_soon_threadsafe(values.add, next(generator))
            except StopIteration as end:
                return end.value

    try:
        if (returned := await invoke(exhaust)) is None:
            return values.last
        values.flush()
        return returned
    except Exception:
        values.flush()
        raise
    finally:
        stopped.set()
        values.drop()


def _as_parts(result: Any) -> tuple[str | Attachment, ...]:
    """Empty unless the result is a file, or a list with one in it."""
    items = result if isinstance(result, list | tuple) else [result]
    if not any(map(_is_file, items)):
        return ()
    return tuple(_part(item, f"The result's item {n}") for n, item in enumerate(items))


def _is_file(item: object) -> bool:
    if isinstance(item, dict) and item.get("type") in _FILE_BLOCKS:
        return bool(item.keys() & {"image_url", "file_data", "file_url", "file_id"})
    return isinstance(item, File)


def _part(item: Any, where: str) -> str | Attachment:
    if isinstance(item, File):
        return file_part(item.data, item.mime_type, item.name)
    if _is_file(item) or is_text_block(item):
        return parse_block(item, where)
    return item if isinstance(item, str) else results.to_json(item, strict=True)

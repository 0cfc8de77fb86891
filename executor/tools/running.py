"""Runs a tool's function to its result, whatever kind of function it is."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any

from turnfsm.executor.callbacks import current_call, invoke
from turnfsm.executor.tools.options import File
from turnfsm.fsm.messages import Attachment, Message
from turnfsm.fsm.tool_call import Outcome
from turnfsm.mapping import results
from turnfsm.mapping.data import listed, to_json
from turnfsm.mapping.messages import file_part, is_text_block, parse_block

_FILE_BLOCKS = (
    "input_image",
    "input_file",
    "image_url",
    "input_audio",
    "image",
    "document",
    "file",
)
_LAST_OR_NOT = 0.05  # seconds; a generator that works on for so long after a value has more to say


async def run(
    call: Callable[[], Any], size_limit: int, *, is_function: bool, yields: bool = False
) -> Outcome:
    """`yields` says that the tool is a generator. One that a tool only returns is data."""
    loop, stopped, values = asyncio.get_running_loop(), threading.Event(), _Values()

    def outcome_of(result: Any) -> Outcome:
        result = listed(result) if isinstance(result, Iterator) else result
        if parts := _as_parts(result):
            return results.with_files(result, Message("user", parts), size_limit)
        return results.classify(result, size_limit, rows_are_data=is_function)

    def on_its_thread() -> Any:
        """All on one, since a generator or a cursor may hold what belongs to a thread."""
        result = call()
        if inspect.isawaitable(result) or inspect.isasyncgen(result):
            return result
        if yields and inspect.isgenerator(result):
            result = _exhaust(result, values, loop, stopped)
        return outcome_of(result)

    try:
        result = await invoke(call if inspect.iscoroutinefunction(call) else on_its_thread)
        if inspect.isasyncgen(result):
            async with contextlib.aclosing(result):
                taken = [] if yields else [value async for value in result]
                async for value in result:
                    await values.add(value)
            result = values.last if yields else taken
    except Exception:
        values.flush()
        raise
    finally:
        stopped.set()
        values.drop()
    if isinstance(result, Outcome):
        return result
    # A table takes long to write out. A dict or a list may be the loop's, and is read here.
    return await invoke(outcome_of, result) if hasattr(result, "shape") else outcome_of(result)


class _Values:
    """Reports all of a generator's values as progress but the last, which is its result."""

    def __init__(self) -> None:
        self.last: Any = None
        self._timer: asyncio.TimerHandle | None = None
        self._report = current_call().progress

    async def add(self, value: Any) -> None:
        self.flush()
        self.last = value
        self._timer = asyncio.get_running_loop().call_later(_LAST_OR_NOT, self.flush)
        await asyncio.sleep(0)  # a generator that never waits must not hold the loop

    def flush(self) -> None:
        if self.drop():
            self._report(self.last)

    def drop(self) -> bool:
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()
        return timer is not None


def _exhaust(
    generator: Generator[Any, Any, Any],
    values: _Values,
    loop: asyncio.AbstractEventLoop,
    stopped: threading.Event,
) -> Any:
    def add(value: Any) -> None:
        asyncio.run_coroutine_threadsafe(values.add(value), loop).result()

    with contextlib.closing(generator):
        try:
            while not stopped.is_set():
                value = next(generator)
                if not stopped.is_set():
                    add(value)
        except StopIteration as end:
            if end.value is not None:
                add(end.value)
    loop.call_soon_threadsafe(values.drop)
    return values.last


def _as_parts(result: Any) -> tuple[str | Attachment, ...]:
    """Empty unless the result is a file, or a list with one in it."""
    items = result if isinstance(result, list | tuple) else [result]
    if not any(map(_is_file, items)):
        return ()
    return tuple(_part(item, f"The result's item {n}") for n, item in enumerate(items))


def _is_file(item: object) -> bool:
    if isinstance(item, dict) and item.get("type") in _FILE_BLOCKS:
        # A row of a listing can have such a type too, but nothing that holds content.
        holder = item.get("source") or item.get("file") or item.get("input_audio") or item
        holds = holder.keys() if isinstance(holder, dict) else set()
        own = (
            {"image_url", "file_data", "file_url", "file_id"}
            if item["type"].startswith(("input_", "image_"))
            else set()
        )
        return bool(holds & (own if holder is item else {"data", "file_data"}))
    return isinstance(item, File)


def _part(item: Any, where: str) -> str | Attachment:
    if isinstance(item, File):
        return file_part(item.data, item.mime_type, item.name)
    if _is_file(item) or is_text_block(item):
        return parse_block(item, where)
    return item if isinstance(item, str) else to_json(item, strict=True)

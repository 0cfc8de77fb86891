"""Calling the host's code."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypedDict

from attrs import field, frozen

from turnfsm.executor.tools.options import Approve, Deny
from turnfsm.fsm.events import Usage


class PolicyRequest(TypedDict):
    session_id: str | None
    model: str | None
    prompt: str  # the whole text of this turn's new messages
    last_user_message: str  # the first 500 characters
    system_prompt_preview: str  # the first 200
    messages_count: int
    tools_count: int


ToolExecutor = Callable[[str, dict[str, Any]], Awaitable[Any]]
Approver = Callable[[str, dict[str, Any]], Awaitable[bool | Approve | Deny]]
OnToolError = Callable[[str, BaseException], str | None]
Policy = Callable[[PolicyRequest], Awaitable[str | None]]


@frozen
class CurrentCall:
    session_id: str | None
    call_id: str | None  # None in a policy
    server: str | None = None  # of an MCP tool
    _on_progress: Callable[[Any], object] = field(default=lambda _: None, eq=False, repr=False)
    _on_usage: Callable[[Usage], object] = field(default=lambda _: None, eq=False, repr=False)

    def progress(self, value: Any) -> None:
        """Gives the host a `ToolProgress`. The model hears nothing. Any thread may call this."""
        self._on_progress(value)

    def add_usage(self, usage: Usage | None) -> None:
        """Adds to the turn's usage what a sub-agent has spent: its ending's `usage`."""
        if usage:
            self._on_usage(usage)


@frozen
class Scope:
    """A callback that is running, and the one from which its turn was started, if any."""

    call: CurrentCall
    session: object
    is_running: Callable[[], bool]
    outer: "Scope | None"


SCOPE: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("turnfsm", default=None)


def current_call() -> CurrentCall | Any:
    """Inside a tool, an approver or a policy: the session and the call that it serves.

    Elsewhere it is None. The type leaves that out, so that a tool need not check for it.
    """
    scope = SCOPE.get()
    return scope.call if scope else None


def is_mcp_call() -> bool:
    """An MCP server's tool can have the same name as one of the host's."""
    call = current_call()
    return bool(call and call.server)


def is_awaited_by(session: object) -> bool:
    """Whether a turn of `session` is waiting for the code that is now running."""
    scope = SCOPE.get()
    while scope and scope.is_running():
        if scope.session is session:
            return True
        scope = scope.outer
    return False


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs a function of either kind without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    future: Future[Any] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args, **kwargs))
            except StopIteration as error:  # which an asyncio future refuses to carry
                future.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                future.set_exception(error)

    # Not a pool: a tool that never returns must neither starve others nor hold up the exit.
    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    result = await asyncio.wrap_future(future)
    return await result if inspect.isawaitable(result) else result

"""A session on the harness. Its link is replaced, unseen, whenever it is worn or lost."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from turnfsm.executor.antigravity.link import Link, LinkLost
from turnfsm.executor.antigravity.links import Links
from turnfsm.executor.antigravity.options import AntigravityOptions
from turnfsm.executor.antigravity.workspace import kill_commands, trespass
from turnfsm.executor.scratch import Scratch
from turnfsm.executor.tasks import Tasks
from turnfsm.executor.turn.port import Port
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.messages import Call
from turnfsm.fsm.tool_call import CallTrigger, Outcome
from turnfsm.fsm.turn import Turn
from turnfsm.mapping.antigravity import builtins, sdk, wire
from turnfsm.mapping.antigravity.mapper import PlayedCall
from turnfsm.mapping.antigravity.signals import PreHook
from turnfsm.mapping.providers.reader import Piece
from turnfsm.mapping.results import blocked, failed, to_json
from turnfsm.mapping.settings import ToolSpec

T = TypeVar("T")

_LINKS_TRIED = 3


class HarnessConversation:
    def __init__(self, links: Links, scratch: Scratch, options: AntigravityOptions) -> None:
        self._links = links
        self._scratch = scratch
        self._options = options
        self._link: Link | None = None
        self._link_ids: set[str] = set()  # of all that may have started a process
        self._closing = Tasks()
        self._tools: Sequence[ToolSpec] | None = None

    @contextlib.contextmanager
    def attend(self) -> Iterator[None]:
        yield
        if self._link:
            self._link.end_reply()

    async def own_tools(self) -> Sequence[ToolSpec]:
        options = self._options
        # An MCP server's tools can change.
        if options.mcp_servers or (options.builtin_tools and self._tools is None):
            self._tools = wire.tools_in((await self._on_a_link(Link.held_request)).body)
        return self._tools or ()

    async def hear(self, reply: AsyncIterator[list[Piece]], turn: Turn) -> None:
        await self._on_a_link(Link.prompt)  # so that it has asked by the time of the first words
        async for pieces in reply:
            await self._on_a_link(partial(Link.say, words=deque(pieces), turn=turn))

    async def run(self, call: Call, port: Port) -> None:
        played = await self._on_a_link(partial(Link.call, call=call))
        if played.pre_hook:
            await self._run_played(played, played.pre_hook, port)
        elif announced := port.turn.call(call.id, builtins.event_name(call.name), call.arguments):
            assert played.report  # the harness found fault with the arguments
            await port.admit(announced, partial(failed, played.report.text))

    async def halt(self) -> None:
        options = self._options
        self._drop_link()
        if options.builtin_tools or options.mcp_servers:  # else the harness is doing no one's work
            await self._closing.wait()
        if options.starts_processes and self._link_ids:
            await asyncio.to_thread(kill_commands, self._link_ids)
            self._link_ids = set()

    async def close(self) -> None:
        await self.halt()
        await self._closing.wait()

    async def usable_link(self) -> Link:
        if self._link and (self._link.lost or self._link.is_worn):
            self._drop_link()
        if self._link is None:
            self._link = await self._links.open(self._scratch)
            if self._options.starts_processes:
                self._link_ids.add(self._link.id)
        return self._link

    async def _run_played(self, played: PlayedCall, hook: PreHook, port: Port) -> None:
        link, asked = self._link, hook.call
        assert link
        call = port.turn.call(played.id, asked.name, to_json(asked.args), asked.server_name)
        if call is None:
            return
        played.call = call
        refusal = await port.admit(call, partial(self._guard, hook, link.harness.home))
        if link.lost:
            call.fire(CallTrigger.RESOLVE, failed("The harness died first, so the call never ran."))
        await link.send(sdk.verdict(hook.request_id, refusal.error if refusal else None))
        with contextlib.suppress(LinkLost):  # the mapper has then completed the call
            await link.until(lambda: not played.holds_up_others)

    def _guard(self, hook: PreHook, home: Path) -> Outcome | None:
        call, options = hook.call, self._options
        if call.server_name or call.name not in builtins.BUILTINS:
            return None
        assert options.workspace
        stores = [home, *map(Path, filter(None, [options.state_dir]))]
        reason = trespass(call.name, call.args, options.workspace, stores)
        return blocked(reason) if reason else None

    async def _on_a_link(self, action: Callable[[Link], Awaitable[T]]) -> T:
        """For what can be done again: nothing has run if it is cut short."""
        for _ in range(_LINKS_TRIED):
            try:
                return await action(await self.usable_link())
            except LinkLost as lost:
                if "MCP load failed" in (why := str(lost)):
                    raise Failure(ErrorCode.BACKEND_UNAVAILABLE, why) from None
        raise Failure(ErrorCode.CONNECTION_ERROR, f"The harness keeps failing: {why}.")

    def _drop_link(self) -> None:
        link, self._link = self._link, None
        if link:
            self._closing.watch(self._links.close(link))

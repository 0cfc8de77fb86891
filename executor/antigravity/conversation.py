"""A session on the harness. Its link is replaced, unseen, whenever it is worn or lost."""

import asyncio
import contextlib
import json
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from functools import partial
from itertools import count, groupby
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
from turnfsm.mapping.data import to_json
from turnfsm.mapping.providers.reader import Piece
from turnfsm.mapping.results import blocked, failed
from turnfsm.mapping.settings import ToolSpec

T = TypeVar("T")

_LINKS_TRIED = 3
# Once a reply is under way, the chunks of a few milliseconds share a step and a commit.
_UNPACED_ROUNDS, _PACE = 4, 0.005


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
        if self._options.builtin_tools and self._tools is None:
            self._tools = wire.tools_in((await self._on_a_link(Link.held_request)).body)
        return self._tools or ()

    async def hear(self, reply: AsyncIterator[list[Piece]], turn: Turn) -> None:
        await self._on_a_link(Link.prompt)  # so that it has asked by the time of the first words
        rounds = count()
        async for pieces in reply:
            # One kind at a time, since a step that has both does not say which came first.
            for _, words in groupby(pieces, lambda piece: piece.is_reasoning):
                await self._on_a_link(partial(Link.say, words=deque(words), turn=turn))
            if next(rounds) >= _UNPACED_ROUNDS:
                await asyncio.sleep(_PACE)

    async def run(self, call: Call, port: Port) -> None:
        played = await self._on_a_link(partial(Link.call, call=call))
        link, hook = self._link, played.pre_hook
        assert link
        name, arguments = builtins.event_name(call.name), call.arguments
        if hook:
            name, arguments = hook.call.name, to_json(hook.call.args)
        if not (announced := port.turn.call(call.id, name, arguments)):
            return
        played.call = announced
        refusal = await port.admit(announced, partial(self._guard, played, link))
        if link.lost:
            announced.fire(CallTrigger.RESOLVE, failed("The harness died, so the call never ran."))
        elif hook:
            edited = None if announced.arguments == arguments else announced.arguments
            await link.send(
                sdk.verdict(hook.request_id, refusal.error if refusal else None, edited)
            )
        with contextlib.suppress(LinkLost):  # the mapper has then completed the call
            await link.until(lambda: not played.holds_up_others)

    async def halt(self) -> None:
        options = self._options
        self._drop_link()
        if options.builtin_tools:  # else the harness is doing no one's work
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

    def _guard(self, played: PlayedCall, link: Link, arguments: str) -> Outcome | None:
        call, options = played.call, self._options
        assert call
        if call.name in builtins.BUILTINS:
            assert options.workspace
            if call.name == "run_command" and options.enable_sandbox and link.no_sandbox:
                return blocked(f"No command may run, as there is no sandbox: {link.no_sandbox}")
            stores = [link.harness.home, *map(Path, filter(None, [options.state_dir]))]
            if reason := trespass(call.name, json.loads(arguments), options.workspace, stores):
                return blocked(reason)
        # The harness's own complaint comes second, as it can tell that a file exists.
        return failed(played.report.text) if played.report and not played.pre_hook else None

    async def _on_a_link(self, action: Callable[[Link], Awaitable[T]]) -> T:
        """For what can be done again: nothing has run if it is cut short."""
        for _ in range(_LINKS_TRIED):
            try:
                return await action(await self.usable_link())
            except LinkLost as lost:
                why = str(lost)
        raise Failure(ErrorCode.CONNECTION_ERROR, f"The harness keeps failing: {why}.")

    def _drop_link(self) -> None:
        link, self._link = self._link, None
        if link:
            self._closing.watch(self._links.close(link))

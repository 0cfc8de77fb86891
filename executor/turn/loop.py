"""The agent loop: ask the model, run its calls, and ask again until nothing waits for an answer."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from attrs import evolve
from msgspec.structs import replace

from turnfsm.executor.config import Limits
from turnfsm.executor.tools.host_tool import HostTool
from turnfsm.executor.turn import compaction
from turnfsm.executor.turn.answers import Answers
from turnfsm.executor.turn.calls import Calls
from turnfsm.executor.turn.model import Model
from turnfsm.executor.turn.port import Backend, Conversation
from turnfsm.executor.turn.tasks import TurnTasks
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.entries import NULL, Edited, Entry
from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.messages import Call
from turnfsm.fsm.turn import EMPTY, TurnTrigger
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.history.context import context, turn_start
from turnfsm.mapping.history.fold import History
from turnfsm.mapping.history.rejections import exclusions
from turnfsm.mapping.providers.errors import is_overflow
from turnfsm.mapping.providers.reader import Reply
from turnfsm.mapping.providers.replies import to_entry
from turnfsm.mapping.settings import AgentSpec

EMPTY_ATTEMPTS = 3


class AgentLoop:
    def __init__(
        self,
        agent: AgentSpec,
        list_tools: Callable[[], Awaitable[Mapping[str, HostTool]]],
        history: History,
        model: Model,
        backend: Backend,
        conversation: Conversation,
        calls: Calls,
        tasks: TurnTasks,
        limits: Limits,
    ) -> None:
        self._agent = agent
        self._list_tools = list_tools
        self._tools: Mapping[str, HostTool] = {}  # as at the last request: a server's can change
        self._history = history
        self._model = model
        self._backend = backend
        self._conversation = conversation
        self._calls = calls
        self._tasks = tasks
        self._turn = calls.turn
        self._most_model_calls = agent.extras.max_turns or limits.model_calls
        self._answers = agent.output and Answers(
            agent.output, self._turn, limits.output_retries, by_tool=backend.output_by_tool
        )
        self._model_calls = 0
        self._call_ids = (f"call_{self._turn.wiring.turn}_{n}" for n in itertools.count(1))
        self._own_tools: set[str] = set()
        self._threshold: float = agent.extras.compaction_threshold or compaction.DEFAULT_THRESHOLD
        self._sent = 0  # how many messages the history had at the last request
        self._summary_on_trial: int | None = None  # made for a request that has yet to fit

    async def run(self) -> None:
        while await self._step() or await self._has_news():
            pass
        self._turn.halted()  # at once, so that no steering message is taken in and left unanswered

    def after_rejection(self, failure: Failure) -> list[Entry]:
        """What must change, for the session's next request not to be refused too."""
        api, index = self._model.protocol.api, self._summary_on_trial
        changes: list[Entry] = [*exclusions(self._history, self._sent, api, str(failure))]
        if index is not None and is_overflow(failure):
            changes.append(Edited(index, index + 1))  # the history was not what was too long
        return changes

    async def _step(self) -> bool:
        """One reply, and its calls. Returns whether the model must hear their results now."""
        turn, answers, extras = self._turn, self._answers, self._agent.extras
        reply = await self._reply_that_fits()
        if answers and not reply.calls and not answers.take_text(reply.text):
            self._need_model_again()
            return True
        ids = list(itertools.islice(self._call_ids, len(reply.calls)))
        entry, faults = to_entry(reply, self._model.protocol, ids, self._history.messages)
        turn.reply(entry)
        if not entry.calls:
            return False
        calls = [c for c in entry.calls if not (answers and answers.take_call(c, faults.get(c.id)))]
        turn.continue_turn = bool(extras.stepwise_internal_turns and self._backend.can_step)
        goes_on = turn.output is NULL and not turn.continue_turn
        if goes_on:
            self._need_model_again()
        await self._run_calls(calls, faults)
        if turn.output is not NULL and not all(turn.calls[c.id].has_succeeded for c in calls):
            self._need_model_again()  # it answered before it knew that
            return True
        return goes_on

    async def _reply_that_fits(self) -> Reply:
        compact = partial(
            compaction.compact, self._history, self._model, self._turn, self._agent.extras
        )
        if self._history.context_tokens >= self._threshold:
            try:
                await compact()
            except Failure:  # the history may still fit, so go on, and try again next turn
                self._threshold = float("inf")
        try:
            return await self._reply()
        except Failure as failure:
            if not (is_overflow(failure) and self._agent.extras.compact_on_overflow):
                raise
            if (index := await compact()) is None:
                raise
        self._summary_on_trial = index
        reply = await self._reply()
        self._summary_on_trial = None
        return reply

    async def _reply(self) -> Reply:
        for attempt in itertools.count(1):
            reply = await self._model.retrying(self._ask, self._need_model_again)
            if reply.text or reply.calls or attempt == EMPTY_ATTEMPTS:
                break
            self._need_model_again()
            self._turn.fire(TurnTrigger.RETRY, str(EMPTY))
        return reply

    async def _ask(self) -> Reply:
        agent = await self._agent_for_request()
        self._turn.fire(TurnTrigger.ASK)
        self._sent = len(self._history.messages)
        messages = context(self._history.messages, self._model.protocol.api)
        return await self._model.call(
            agent, messages, partial(self._conversation.hear, turn=self._turn)
        )

    async def _agent_for_request(self) -> AgentSpec:
        self._tools = await self._list_tools()
        agent = evolve(self._agent, tools=tuple(tool.spec for tool in self._tools.values()))
        messages = self._history.messages
        choice = agent.extras.tool_choice
        is_forced = choice not in (None, "auto", "none")
        # A model that is forced every time would never get to answer.
        if is_forced and any(m.calls for m in messages[turn_start(messages, len(messages)) :]):
            agent = evolve(agent, extras=replace(agent.extras, tool_choice=None))
        agent = self._answers.asking(agent) if self._answers else agent
        names = {tool.name for tool in agent.tools}
        own = [tool for tool in await self._conversation.own_tools() if tool.name not in names]
        self._own_tools = {tool.name for tool in own}
        names |= self._own_tools
        if is_forced and not (names if choice == "required" else choice in names):
            raise invalid(f"tool_choice is {choice!r}, but the tools are {sorted(names)}.")
        return evolve(agent, tools=(*agent.tools, *own))

    async def _run_calls(self, calls: Sequence[Call], faults: dict[str, str]) -> None:
        """Side by side, but for those that keep their order: each of them runs by itself."""
        in_order = self._agent.extras.parallel_tool_calls is False
        runs: list[tuple[bool, Callable[[], Awaitable[None]]]] = []
        for call in calls:
            tool, fault = self._tools.get(call.name), faults.get(call.id)
            name, server = (tool.name, tool.server) if tool else (call.name, None)
            if call.name in self._own_tools and not fault:
                runs.append((True, partial(self._conversation.run, call, self._calls)))
            elif announced := self._turn.call(call.id, name, call.arguments, server):
                is_alone = in_order or len(calls) == 1 or bool(tool and tool.sequential)
                runs.append((is_alone, partial(self._calls.run, announced, tool, fault)))
        for is_alone, group in itertools.groupby(runs, lambda run: run[0]):
            if is_alone:
                for _, run in group:
                    await run()
            else:
                await asyncio.gather(*(run() for _, run in group))

    async def _has_news(self) -> bool:
        """Whether a message waits for the model. A call in the background holds the turn open."""
        calls, history = self._turn.calls.values(), self._history
        await self._tasks.until(lambda: history.has_news or all(c.is_complete for c in calls))
        return history.has_news

    def _need_model_again(self) -> None:
        """A model call has asked for tools, or failed, so it will not be the last."""
        self._model.require_tokens()
        self._model_calls += 1
        if self._model_calls == self._most_model_calls:
            message = f"The turn used its {self._model_calls} model calls (Limits.model_calls)."
            raise Failure(ErrorCode.LIMIT_EXCEEDED, message)

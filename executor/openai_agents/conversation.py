"""One conversation: a model of the SDK's, called until it stops asking for tools.

The SDK's `Runner` is not used. What it adds to a model is tool running, history and limits, and
here those are the driver's.
"""

import asyncio
import contextlib
from typing import Any, cast

from agents import ModelTracing, OpenAIResponsesModel, trace

from turnfsm.executor.driver import Driver
from turnfsm.executor.openai_agents.journal import Journal
from turnfsm.executor.openai_agents.streams import ChatModel
from turnfsm.fsm.table import IllegalTrigger
from turnfsm.mapping.errors import BROKEN_OFF, unfinished
from turnfsm.mapping.messages import Message
from turnfsm.mapping.openai_agents import errors
from turnfsm.mapping.openai_agents.items import alternating, of_prompt
from turnfsm.mapping.openai_agents.mapper import ReplyMapper, Requested
from turnfsm.mapping.record import Prompt

_UNFINISHED = (None, "length", "content_filter", *BROKEN_OFF)


class ModelConversation:
    def __init__(
        self,
        conversation_id: str,
        journal: Journal,
        model: OpenAIResponsesModel | ChatModel,
        arguments: dict[str, Any],
    ) -> None:
        self.id = conversation_id
        self.prompts_held = journal.prompts
        self._journal = journal
        self._model = model
        self._arguments = arguments
        self._reply: ReplyMapper | None = None  # until it is in the journal
        self._steers: list[Message] | None = None  # while a run can still take them

    def is_alive(self) -> bool:
        return True

    async def run(self, prompt: Prompt, driver: Driver) -> None:
        steers: list[Message] = []
        self._steers = steers
        tracing = self._arguments["tracing"] is ModelTracing.ENABLED
        try:
            with trace("turnfsm", group_id=self.id) if tracing else contextlib.nullcontext():
                await self._hear(prompt, driver)
                while await self._step(driver) or steers:
                    while steers:
                        await self._hear(Prompt((), (steers.pop(0),)), driver)
        finally:
            self._steers = None

    async def steer(self, message: Message) -> bool:
        if self._steers is not None:
            self._steers.append(message)
        return self._steers is not None

    async def halt(self) -> None:
        await self._remember_reply()

    async def close(self) -> None:
        pass

    async def _hear(self, prompt: Prompt, driver: Driver) -> None:
        self.prompts_held += 1
        await self._journal.add(of_prompt(prompt, self._journal.items), prompt=True)
        driver.turn.heard()

    async def _step(self, driver: Driver) -> bool:
        """One model call, and its tools. Returns whether another must follow."""
        turn, settings = driver.turn, driver.request.setup.settings
        reply = await driver.retrying(lambda: self._ask(driver))
        if reply.calls and not settings.stepwise_internal_turns:
            turn.need_model_again()
        await asyncio.gather(*(_run(asked, driver) for asked in reply.calls))
        is_empty = not (reply.text or turn.calls)
        if not (is_empty and reply.shown):  # a cut attempt's text must not end the next request
            await self._remember_reply()
        if is_empty:
            turn.retry("The model gave an empty reply.", empty=True)
            await asyncio.sleep(0)  # so that a stop, if that ordered one, comes before a request
            return True
        turn.continue_turn = bool(reply.calls and settings.stepwise_internal_turns)
        return bool(reply.calls) and not turn.continue_turn

    async def _ask(self, driver: Driver) -> ReplyMapper:
        model, history = self._model, self._journal.items
        reply = self._reply = ReplyMapper(driver.turn, str(model.model), self._reply)
        sent = alternating(history) if isinstance(model, ChatModel) else history
        stream: Any = model.stream_response(input=cast(Any, sent), **self._arguments)
        try:
            async with contextlib.aclosing(stream):
                async for event in stream:
                    driver.clock.sign_of_life()
                    reply.feed(event)
        except IllegalTrigger:
            raise  # our own bug, not the SDK's
        except Exception as error:
            if not (isinstance(model, ChatModel) and model.finish_reason == "length"):
                raise errors.classify(error) from error
        finally:
            if isinstance(model, ChatModel):
                reply.count_unreported(model.usage)
        if isinstance(model, ChatModel) and model.finish_reason in _UNFINISHED:
            raise unfinished(model.finish_reason)
        reply.finish(history, structured=self._arguments["output_schema"] is not None)
        return reply

    async def _remember_reply(self) -> None:
        reply, self._reply = self._reply, None
        if reply and (items := reply.items()):
            await self._journal.add(items)


async def _run(asked: Requested, driver: Driver) -> None:
    if asked.fault:
        await driver.calls.admit(asked.call, lambda: asked.fault)
    else:
        await driver.calls.run(asked.call)

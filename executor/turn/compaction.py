"""Summarising a history that has grown too long. All of it is done, or nothing changes."""

from collections.abc import AsyncIterator
from functools import partial

from turnfsm.executor.turn.model import Model
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.entries import Compacted
from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.messages import Message
from turnfsm.fsm.turn import Turn, TurnTrigger
from turnfsm.mapping.history import summaries
from turnfsm.mapping.history.fold import History
from turnfsm.mapping.providers.errors import is_overflow
from turnfsm.mapping.providers.reader import Piece
from turnfsm.mapping.settings import AgentSpec, Extras

DEFAULT_THRESHOLD = 200_000  # tokens

_SMALLEST_PART = 200  # characters


async def compact(history: History, model: Model, turn: Turn, extras: Extras) -> int | None:
    """Returns where the summary went, or None if there is nothing to summarise."""
    index, lines = summaries.to_compact(history.messages, model.protocol.api)
    if not lines:
        return None
    tokens = history.context_tokens
    turn.fire(TurnTrigger.COMPACT)
    try:
        summary = await _summarise(lines, model, _summariser(extras))
    except Failure as failure:
        turn.fire(TurnTrigger.GIVE_UP)
        # Whatever the provider disliked, it was not this turn's prompt.
        raise Failure(failure.code, f"The history could not be compacted. {failure}") from None
    turn.fire(TurnTrigger.COMPACTED, Compacted(index, summary, tokens, model.protocol.model))
    return index


def _summariser(turns: Extras) -> AgentSpec:
    """With the settings that say how to reach the provider, and none that shape an answer."""
    extras = Extras(
        service_tier=turns.service_tier,
        extra_body=turns.extra_body,
        extra_headers=turns.extra_headers,
    )
    return AgentSpec(None, summaries.INSTRUCTIONS, (), extras)


async def _summarise(lines: list[summaries.Line], model: Model, agent: AgentSpec) -> str:
    """A history that overflows the context is taken in parts, each with the summary so far."""
    summary, size = "", sum(len(role) + len(text) for role, text in lines)
    while lines:
        request, rest = summaries.request_for(summary, lines, size)
        try:
            summary, lines = await model.retrying(partial(_ask, request, model, agent)), rest
        except Failure as failure:
            if not _is_too_long(failure) or (size := size // 2) < _SMALLEST_PART:
                raise
        else:
            if not summary:
                raise Failure(ErrorCode.EMPTY_RESPONSE, "The model gave no summary.")
    return summary


def _is_too_long(failure: Failure) -> bool:
    # On a local server, a reply is cut off when it fills the rest of the context.
    is_cut_off = failure.code == ErrorCode.LIMIT_EXCEEDED and "max_tokens" in str(failure)
    return is_cut_off or is_overflow(failure)


async def _ask(request: Message, model: Model, agent: AgentSpec) -> str:
    words: list[str] = []

    async def collect(reply: AsyncIterator[list[Piece]]) -> None:
        async for pieces in reply:
            words.extend(piece.text for piece in pieces if not piece.is_reasoning)

    await model.call(agent, [request], collect)
    return "".join(words).strip()

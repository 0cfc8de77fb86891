"""Providers' token counts to a turn's usage."""

from typing import NamedTuple

from turnfsm.fsm.events import Usage


class Tokens(NamedTuple):
    """One model call's counts."""

    input: int = 0  # with the cached ones
    cached: int = 0
    output: int = 0  # with reasoning
    reasoning: int = 0
    total: int = 0


def add_call(usage: Usage | None, call: Tokens, model: str) -> Usage | None:
    if not any(call):
        return usage
    total = call.total or call.input + call.output
    return Usage(
        input_tokens=max(call.input - call.cached, 0) + (usage["input_tokens"] if usage else 0),
        cache_read_input_tokens=call.cached + (usage["cache_read_input_tokens"] if usage else 0),
        output_tokens=call.output + (usage["output_tokens"] if usage else 0),
        reasoning_tokens=call.reasoning + (usage["reasoning_tokens"] if usage else 0),
        total_tokens=total + (usage["total_tokens"] if usage else 0),
        context_tokens=total,
        model=model,
    )

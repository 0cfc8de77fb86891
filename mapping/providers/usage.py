"""A provider's token counts to one model call's usage."""

from turnfsm.fsm.events import Usage


def usage_of(
    model: str, prompt: object, cached: object, output: object, reasoning: object, total: object
) -> Usage | None:
    """`prompt` includes `cached`, and `output` includes `reasoning`. Any may be missing."""
    counts = [count(given) for given in (prompt, cached, output, reasoning, total)]
    if not any(counts):
        return None
    all_input, from_cache, all_output, thoughts, stated = counts
    return Usage(
        input_tokens=max(all_input - from_cache, 0),
        cache_read_input_tokens=from_cache,
        output_tokens=all_output,
        reasoning_tokens=thoughts,
        total_tokens=stated or all_input + all_output,
        context_tokens=stated or all_input + all_output,
        model=model,
    )


def count(given: object) -> int:
    return int(given) if isinstance(given, int | float) and 0 < given < 2**53 else 0

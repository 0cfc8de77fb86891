"""Lines for a terminal."""

from turnfsm.fsm import Transition, Usage


def transition_line(move: Transition) -> str:
    return f"{move.machine:<9} {move.source} --{move.trigger}--> {move.destination}"


def usage_line(usage: Usage) -> str:
    cached = usage["cache_read_input_tokens"]
    tokens_in = f"{usage['input_tokens']} tokens in" + (f" (+{cached} cached)" if cached else "")
    return f"{tokens_in}, {usage['output_tokens']} out"

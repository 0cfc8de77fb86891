"""Lines for a terminal."""

import re

import click

from turnfsm.fsm import Transition, Usage

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def show_transition(move: Transition, *, err: bool = True) -> None:
    line = f"    {move.machine:<9} {move.source} --{move.trigger}--> {move.destination}"
    click.secho(line, dim=True, err=err)


def printable(text: str) -> str:
    """A model's text must not move the cursor, or redraw a question that the user is answering."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def usage_line(usage: Usage) -> str:
    cached = usage["cache_read_input_tokens"]
    tokens_in = f"{usage['input_tokens']} tokens in" + (f" (+{cached} cached)" if cached else "")
    return f"{tokens_in}, {usage['output_tokens']} out"

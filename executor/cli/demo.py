"""`turnfsm demo`: the real harness against the scripted model."""

import logging

import attrs
import click

from turnfsm.executor.antigravity import AntigravityExecutor
from turnfsm.executor.cli.show import show_transition, usage_line
from turnfsm.executor.testing import Call, Reply, ScriptedModel, Stall
from turnfsm.fsm import Ending, Event, ModelCallComplete, TextChunk, ToolCallComplete, check_events

_LONG = ("usage", "metadata", "status", "duration_ms")
_INTERRUPT_AT = "Once upon a time"
_SCENES: list[tuple[str, str, list[Reply]]] = [
    (
        "A turn that uses a tool",
        "What is 84 divided by 2?",
        [["Let me work that out. ", Call("divide", {"a": 84, "b": 2})], ["It is ", "42."]],
    ),
    (
        "A tool that fails",
        "And divided by 0?",
        [Call("divide", {"a": 84, "b": 0}), "That has no answer."],
    ),
    ("A turn that is interrupted", "Tell me a long story.", [[_INTERRUPT_AT, Stall()]]),
]


def divide(a: int, b: int) -> float:
    """Divides a by b."""
    return a / b


async def run_demo() -> None:
    logging.getLogger("turnfsm").setLevel(logging.ERROR)  # the failing tool's traceback
    async with (
        ScriptedModel() as model,
        AntigravityExecutor(
            api_key="demo",
            base_url=model.url,
            on_transition=lambda move: show_transition(move, err=False),
        ) as executor,
    ):
        for title, prompt, replies in _SCENES:
            click.secho(f"\n{title}: {prompt!r}", bold=True)
            model.add(*replies)
            events = []
            async for event in executor.run_turn(prompt, [divide], session_id="demo"):
                events.append(event)
                click.secho(f"  {_event_line(event)}", fg="cyan")
                if event == TextChunk(_INTERRUPT_AT):
                    await executor.interrupt_session("demo")
            check_events(events)
        click.secho("\nClosing", bold=True)


def _event_line(event: Event) -> str:
    fields = attrs.asdict(event, recurse=False)
    shown = [f"{name}={value!r}" for name, value in fields.items() if name not in _LONG and value]
    if isinstance(event, ToolCallComplete):
        shown.append(f"status={event.status}, via={event.metadata['via']}")
    if isinstance(event, Ending | ModelCallComplete) and event.usage:
        shown.append(usage_line(event.usage))
    return f"{type(event).__name__}({', '.join(shown)})"

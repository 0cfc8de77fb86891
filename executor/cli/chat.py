"""`turnfsm chat`: a small terminal host."""

import asyncio
import signal
import sys
import termios
from typing import Any

import attrs
import click
from prompt_toolkit import PromptSession
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.output import create_output

from turnfsm import fsm
from turnfsm.executor.base import Executor
from turnfsm.executor.callbacks import current_call, invoke, is_mcp_call
from turnfsm.executor.cli.show import printable, usage_line
from turnfsm.executor.tasks import Tasks
from turnfsm.mapping.data import to_json

_EXIT_STATUS = {fsm.TurnComplete: 0, fsm.ExecutorError: 1, fsm.TurnCancelled: 130}
_LONGEST_RESULT = 300


class _Interrupt(Exception):
    """Ctrl-C at a question. A KeyboardInterrupt would tear down the event loop."""


class Chat:
    def __init__(
        self, executor: Executor, key: str, system: str | None, *, approve_all: bool, as_json: bool
    ) -> None:
        self._executor = executor
        self._key = key
        self._system = system
        self._approve_all = approve_all
        self._show = _show_json if as_json else self._show_text
        self._in_mid_line = False
        self._interrupts = Tasks()
        self._asking = asyncio.Lock()  # calls run side by side, but there is one terminal
        self._held: list[fsm.Event] = []  # they would be written over a question
        self._terminal: PromptSession[str] | None = None
        if sys.stdin.isatty():
            output = create_output(sys.stderr)
            self._terminal = PromptSession(output=output, interrupt_exception=_Interrupt)

    async def run(self, prompt: str | None) -> int:
        async with self._executor:
            talk = asyncio.create_task(self._converse() if prompt is None else self._turn(prompt))
            for hang_up in (signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(hang_up, talk.cancel)
            await asyncio.wait([talk])
        return _EXIT_STATUS[fsm.TurnCancelled] if talk.cancelled() else talk.result()

    async def _converse(self) -> int:
        while (line := await self._read("> ")) is not None:
            if line.strip():
                await self._turn(line)
        return 0

    async def _turn(self, prompt: str) -> int:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self._interrupt)
        async for event in self._executor.run_turn(
            prompt, None, self._system, session_id=self._key, approver=self._approve
        ):
            if self._asking.locked():
                self._held.append(event)
            else:
                self._show(event)
        loop.remove_signal_handler(signal.SIGINT)
        return _EXIT_STATUS[type(event)]

    def _interrupt(self) -> None:
        self._interrupts.start(self._executor.interrupt_session(self._key))

    async def _approve(self, name: str, args: dict[str, Any]) -> bool:
        if self._approve_all or self._terminal is None:
            return self._approve_all
        call = current_call()
        if call and call.server:
            name = f"{name} on {call.server}"
        if is_mcp_call() or self._asking.locked():  # its request need not be the line above
            name = f"{name} {to_json(args)}"
        async with self._asking:
            # What was typed before the question cannot be its answer.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            clear_typeahead(self._terminal.app.input)
            try:
                answer = await self._read(f"Allow {printable(name)}? [y/N] ")
            finally:
                while self._held:
                    self._show(self._held.pop(0))
        return (answer or "").strip().lower() in ("y", "yes")

    async def _read(self, question: str) -> str | None:
        if self._terminal is None:
            return await invoke(sys.stdin.readline) or None
        try:
            return await self._terminal.prompt_async(question, handle_sigint=False)
        except _Interrupt:
            await self._executor.interrupt_session(self._key)
            return ""
        except EOFError:
            return None

    def _show_text(self, event: fsm.Event) -> None:
        match event:
            case fsm.TextChunk(text):
                click.echo(printable(text), nl=False)
                self._in_mid_line = not text.endswith("\n")
            case fsm.TextWithdrawn():
                self._note("that was cut off, and the answer starts again", "yellow")
            case fsm.ToolCallRequest(name, args):
                self._note(f"{name} {to_json(args)}", "cyan")
            case fsm.ToolCallComplete(name, status, result, error):
                outcome = " ".join(filter(None, [error, "" if result is None else to_json(result)]))
                self._note(f"{name}: {status}: {outcome[:_LONGEST_RESULT]}", "cyan")
            case fsm.ToolProgress(name, value):
                self._note(f"{name}: {to_json(value)[:_LONGEST_RESULT]}", "cyan")
            case fsm.ModelRetry(reason):
                self._note(f"retrying: {reason[:_LONGEST_RESULT]}", "yellow")
            case fsm.CompactionComplete():
                self._note("the history was compacted", "yellow")
            case fsm.TurnCancelled():
                self._note("interrupted", "yellow")
            case fsm.ExecutorError(message, code):
                self._note(f"{code}: {message}", "red")
        if isinstance(event, fsm.Ending):
            self._note(usage_line(event.usage) if event.usage else "", "bright_black")

    def _note(self, text: str, color: str) -> None:
        if self._in_mid_line:
            click.echo()
            self._in_mid_line = False
        if text:
            click.secho(f"[{printable(text)}]", fg=color, err=True)


def _show_json(event: fsm.Event) -> None:
    click.echo(to_json({"type": type(event).__name__, **attrs.asdict(event, recurse=False)}))

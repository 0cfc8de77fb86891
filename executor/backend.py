"""The seam between the shared driver and one SDK.

A back end opens or resumes a conversation, runs a prompt, steers, halts and closes. It fires
triggers on `driver.turn`, and asks `driver.calls` to admit and to run tools. It never makes an
event or chooses an ending: it reports a fault by raising `Failure`.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from attrs import frozen

from turnfsm.executor.request import Request
from turnfsm.mapping.messages import Message
from turnfsm.mapping.record import Prompt
from turnfsm.mapping.settings import Setup

if TYPE_CHECKING:
    from turnfsm.executor.driver import Driver


@frozen
class Place:
    folder: Path  # a conversation's files go here, named as `store.conversation_files` says
    scratch: Path  # private, and removed on close

    @property
    def is_temporary(self) -> bool:
        return self.folder.is_relative_to(self.scratch)


class CannotResume(Exception):
    """The conversation's files are missing or corrupt, or not safe to go on from."""


class Conversation(Protocol):
    id: str
    prompts_held: int  # steering messages included

    def is_alive(self) -> bool: ...

    async def run(self, prompt: Prompt, driver: "Driver") -> None:
        """Returns once the model has finished. The driver cancels this on a stop."""

    async def steer(self, message: Message) -> bool:
        """False if it is too late. Otherwise `run` goes on until the model has the message."""

    async def halt(self) -> None:
        """Follows any run but a clean one, and returns when nothing is running any more."""

    async def close(self) -> None: ...


class Backend(Protocol):
    largest_integer: int | None  # beyond it, a tool's arguments may arrive rounded

    def secrets(self) -> Collection[str]: ...

    def check(self, request: Request, messages: Sequence[Message]) -> None:
        """Raises `Failure` for what this back end cannot do, before anything is recorded."""

    async def open(self, setup: Setup, place: Place, resume: str | None) -> Conversation:
        """Leaves nothing behind if it fails or is cancelled."""

    async def close(self) -> None: ...

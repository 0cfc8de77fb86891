"""What a script can say. A reply is one piece or a list of them; a string is a chunk of text."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import Factory, define, frozen


@frozen
class Thought:
    text: str


@frozen
class Call:
    """`args=None` leaves the arguments out, and `id=None` leaves the id to the protocol."""

    name: str
    args: dict[str, Any] | None = Factory(dict)
    id: str | None = None


@frozen
class Spend:
    """The reply's token counts. `input` includes `cached`, and `output` includes `reasoning`."""

    input: int = 10
    output: int = 5
    cached: int = 0
    reasoning: int = 0


@frozen
class Finish:
    """Gemini's common reasons are translated for the other APIs. Any other is sent as it is."""

    reason: str


@frozen
class HttpError:
    """Must be the first piece that is sent. `body`, as JSON or bytes, replaces the usual one."""

    status: int
    message: str = "scripted failure"
    body: Any = None
    headers: Mapping[str, str] = Factory(dict)


@frozen
class HangUp:
    """Closes the connection with no response, as a server does to one that it thought idle."""


@frozen
class Cut:
    """Drops the connection; with `clean`, ends the body properly but with no finish reason."""

    clean: bool = False


@frozen
class Stall:
    """Sends nothing more, until the client hangs up."""


@frozen
class Pause:
    seconds: float


@frozen
class Raw:
    """Bytes for the stream, just as they are."""

    data: bytes


@define
class Gate:
    """Holds the reply until the test opens it."""

    reached: asyncio.Event = Factory(asyncio.Event)
    opened: asyncio.Event = Factory(asyncio.Event)

    def open(self) -> None:
        self.opened.set()


Output = str | Thought | Call
Piece = Output | Spend | Finish | HttpError | HangUp | Cut | Stall | Pause | Raw | Gate
Reply = Piece | Sequence[Piece]

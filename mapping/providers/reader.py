"""What reading a reply has in common on every protocol: bytes in, pieces and a verdict out."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from attrs import evolve, frozen

from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode, Usage
from turnfsm.mapping.providers import errors
from turnfsm.mapping.text import describe, well_formed


class Piece(NamedTuple):
    text: str
    is_reasoning: bool = False


@frozen
class RawCall:
    name: object
    arguments: object  # an object, or its JSON, or whatever else the model made of it
    provider_id: object


@frozen
class Reply:
    text: str  # without any commentary that came before the answer
    calls: list[RawCall]
    opaque: Any = None  # for `Origin.opaque`


class Reader(ABC):
    """Reads one reply's event stream. No library does, as errors come outside of its frames too."""

    def __init__(self, model: str, real_names: Mapping[str, str]) -> None:
        self.model = model
        self._real_names = real_names  # of the tools that were offered under an alias
        self.usage: Usage | None = None
        self.failure: Failure | None = None  # once there is one, the rest need not be read
        self.frames = 0  # keep-alives aside
        self.has_ended = False  # the stream has said that nothing follows
        self._text: list[str] = []
        self._half = ""
        self._pieces: list[Piece] = []
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._stray: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Piece]:
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0], self._line = b"".join([*self._line, lines[0]]), []
        self._line.append(rest)
        try:
            for line in lines:
                self._on_line(line.removesuffix(b"\r"))
        except Failure as failure:
            self.failure = failure
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            message = f"The model's stream is garbled: {describe(error)}"
            self.failure = Failure(ErrorCode.SERVER_ERROR, message)
        pieces, self._pieces = self._pieces, []
        return pieces

    def close(self) -> list[Piece]:
        """The last frame may lack its blank line."""
        return [] if self.failure else self.feed(b"\n\n")

    def reply(self) -> Reply:
        """Raises `Failure` unless the provider has said that the reply ended well."""
        if self.failure:
            raise self.failure
        if self._stray:
            raise errors.no_stream(b"\n".join(self._stray).decode(errors="replace"))
        reply = self._judge()
        calls = [evolve(c, name=self._real_names.get(str(c.name), c.name)) for c in reply.calls]
        return evolve(reply, calls=calls)

    @abstractmethod
    def _on_frame(self, frame: dict[str, Any]) -> None: ...

    @abstractmethod
    def _judge(self) -> Reply: ...

    def _emit(self, text: object, *, is_reasoning: bool = False) -> None:
        if not isinstance(text, str):
            return
        text, self._half = self._half + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":  # a server that counts in UTF-16 has split a pair
            text, self._half = text[:-1], text[-1]
        if text:
            self._pieces.append(piece := Piece(well_formed(text), is_reasoning))
            if not is_reasoning:
                self._text.append(piece.text)

    def _on_line(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._data.append(line[5:])
        elif not line:
            data, self._data = b"\n".join(self._data).strip(), []
            if data == b"[DONE]":
                self.has_ended = True
            elif data:  # gateways send an empty one as a keep-alive
                self.frames += 1
                frame = json.loads(data.decode(errors="replace"))
                if frame.get("error"):
                    raise errors.in_stream(frame)
                self._on_frame(frame)
        elif line.startswith(b"error:"):  # older llama.cpp servers
            raise errors.in_stream(json.loads(line[6:]))
        elif line.startswith(b"\xef\xbb\xbf"):
            self._on_line(line[3:])
        elif self._stray or line.startswith((b"{", b"[", b"<")):
            self._stray.append(line)

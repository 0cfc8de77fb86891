"""What goes into the database and comes out of it."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import msgspec
from attrs import frozen

from turnfsm.fsm.causes import Failure
from turnfsm.fsm.entries import Entry, Json
from turnfsm.fsm.events import ErrorCode, Usage
from turnfsm.fsm.messages import TurnResult
from turnfsm.mapping.text import well_formed


@frozen
class SessionInfo:
    """`state` is how the latest turn ended, or "running". Times are seconds since the epoch."""

    key: str
    state: TurnResult
    created_at: float
    updated_at: float
    usage: Usage | None


@frozen
class Batch:
    """Entries that follow number `after`, with the session's summary as it stands after them."""

    key: str
    after: int
    entries: Sequence[Entry]
    state: TurnResult
    usage: Usage | None
    sync: bool  # whether it must survive a power cut


class DamagedSession(Exception):
    pass


class LogMissing(Failure):
    """The database lacks the entries that a batch follows."""

    def __init__(self) -> None:
        message = "The session database was removed or set aside while this session was open."
        super().__init__(ErrorCode.BACKEND_UNAVAILABLE, message)


def _to_text(value: Json) -> str:
    return value.text


def _from_text(kind: type, text: Any) -> Json:
    if not isinstance(text, str):
        raise TypeError("Expected `str`")
    return Json(text)


_ENCODER = msgspec.json.Encoder(enc_hook=_to_text)
_DECODER = msgspec.json.Decoder(list[Entry], dec_hook=_from_text)


def encode(value: Sequence[Entry] | Usage | None) -> bytes:
    try:
        return _ENCODER.encode(value)
    except UnicodeEncodeError:
        plain = msgspec.to_builtins(value, enc_hook=_to_text)
        return well_formed(json.dumps(plain, ensure_ascii=False)).encode()


def decode_entries(stored: bytes) -> list[Entry]:
    try:
        return _DECODER.decode(stored)
    except (msgspec.DecodeError, ValueError, TypeError) as error:
        raise DamagedSession(error) from error


def decode_usage(stored: bytes) -> Usage | None:
    try:
        return msgspec.json.decode(stored, type=Usage)
    except (msgspec.DecodeError, ValueError, TypeError):
        return None  # null, or damage that must not spoil a whole list


def key_bytes(key: str) -> bytes:
    return key.encode("utf-8", "surrogatepass")  # any string is a key


def key_text(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogatepass")


def digest(key: str) -> bytes:
    return hashlib.sha256(key_bytes(key)).digest()

"""What goes into the database and comes out of it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from attrs import frozen

from turnfsm.fsm.entries import Entry, Json
from turnfsm.fsm.events import Usage
from turnfsm.fsm.messages import TurnResult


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


def _to_text(value: Json) -> str:
    return value.text


def _from_text(kind: type, text: Any) -> Json:
    return Json(text)


encode_entries = msgspec.json.Encoder(enc_hook=_to_text).encode
decode_entries = msgspec.json.Decoder(list[Entry], dec_hook=_from_text).decode


def key_bytes(key: str) -> bytes:
    return key.encode("utf-8", "surrogatepass")  # any string is a key

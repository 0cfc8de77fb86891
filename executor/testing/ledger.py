"""What a service has handed out, so that it can tell when something else comes back."""

import base64
import hashlib

from attrs import Factory, define

from turnfsm.executor.testing.request import Item

_HALF = 44  # characters


def seal(subject: object) -> str:
    """An opaque token. It proves itself, so a session can move to another scripted model."""
    nonce = _digest(repr(subject))
    return nonce + _digest(nonce)


@define
class Ledger:
    stored: set[str] = Factory(set)  # the ids of items that were sent with `store`
    reasoning: dict[str, list[Item]] = Factory(dict)  # that must come back, by call id
    raw: set[bytes] = Factory(set)  # a script's own frames may hold tokens too
    is_trusting: bool = False  # it takes any token and any item id for its own

    def has_sealed(self, token: str) -> bool:
        is_sealed = self.is_trusting or token[_HALF:] == _digest(token[:_HALF])
        return is_sealed or any(token.encode() in frames for frames in self.raw)

    def has_stored(self, item_id: object) -> bool:
        return self.is_trusting or item_id in self.stored


def _digest(text: str) -> str:
    digest = hashlib.shake_128(text.encode(errors="replace")).digest(_HALF * 3 // 4)
    return base64.b64encode(digest).decode()

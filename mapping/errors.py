"""Errors for what a host has given us."""

import re

from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode

_ADDRESS = re.compile(r"https?://([^/\s]*@)?([^/\s:]+|\[[\w:.]+\])(?::(\d{1,5}))?(/|$)")


def invalid(message: str) -> Failure:
    return Failure(ErrorCode.INVALID_REQUEST, message)


def require_usable(api_key: object, base_url: object) -> None:
    key = "" if api_key is None else api_key
    if not (isinstance(key, str) and key.isascii() and key.strip().isprintable()):
        raise invalid("The API key must be one line of ASCII text.")
    address = _ADDRESS.match(str(base_url))
    if base_url and not (address and int(address[3] or 0) < 2**16):
        raise invalid("base_url must be an address such as http://host:8000/v1.")

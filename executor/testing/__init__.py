"""A scripted model on loopback, so that a host's tests need no key and no network."""

from turnfsm.executor.testing.request import ModelRequest
from turnfsm.executor.testing.script import (
    Call,
    Cut,
    Finish,
    Gate,
    HangUp,
    HttpError,
    Pause,
    Raw,
    Reply,
    Spend,
    Stall,
    Thought,
)
from turnfsm.executor.testing.server import ScriptedModel

__all__ = [
    "Call",
    "Cut",
    "Finish",
    "Gate",
    "HangUp",
    "HttpError",
    "ModelRequest",
    "Pause",
    "Raw",
    "Reply",
    "ScriptedModel",
    "Spend",
    "Stall",
    "Thought",
]

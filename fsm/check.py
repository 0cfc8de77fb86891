"""Checks a finished stream against the contract, knowing nothing of the machines."""

from collections.abc import Iterable

from turnfsm.fsm.events import (
    Ending,
    Event,
    TextChunk,
    TextWithdrawn,
    ToolCallComplete,
    ToolCallRequest,
    ToolProgress,
    TurnComplete,
)

_RULES = {1: "one ending", 2: "one completion", 4: "the agent's words"}


class ContractViolation(AssertionError):
    def __init__(self, rule: int, detail: str) -> None:
        super().__init__(f"rule {rule} ({_RULES[rule]}): {detail}")
        self.rule = rule


def check_events(events: Iterable[Event]) -> None:
    """Raises `ContractViolation` if one turn's events break rule 1, 2 or 4."""
    stream = list(events)
    endings = sum(isinstance(event, Ending) for event in stream)
    if endings != 1:
        raise ContractViolation(1, f"the stream has {endings} endings")
    if not isinstance(stream[-1], Ending):
        raise ContractViolation(1, f"{type(stream[-1]).__name__} follows the ending")
    _check_calls(stream)
    _check_words(stream)


def _check_calls(stream: list[Event]) -> None:
    requested: set[str] = set()
    open_calls: dict[str, str] = {}
    for event in stream:
        if isinstance(event, ToolProgress) and event.metadata.get("call_id") not in open_calls:
            raise ContractViolation(2, f"{event.name} makes progress outside its call")
        if not isinstance(event, ToolCallRequest | ToolCallComplete):
            continue
        call_id = event.metadata.get("call_id")
        if not call_id:
            raise ContractViolation(2, f"{type(event).__name__} of {event.name} has no call_id")
        if isinstance(event, ToolCallRequest):
            if call_id in requested:
                raise ContractViolation(2, f"{call_id} is requested twice")
            requested.add(call_id)
            open_calls[call_id] = event.name
        elif call_id not in open_calls:
            fault = "completes twice" if call_id in requested else "completes with no request"
            raise ContractViolation(2, f"{call_id} {fault}")
        elif open_calls.pop(call_id) != event.name:
            raise ContractViolation(2, f"{call_id} completes under another name, {event.name}")
    if open_calls:
        raise ContractViolation(2, f"{next(iter(open_calls))} never completes")


def _check_words(stream: list[Event]) -> None:
    chunks: list[str] = []
    for event in stream:
        if isinstance(event, TextChunk | TextWithdrawn) and not event.text:
            raise ContractViolation(4, f"a {type(event).__name__} is empty")
        if isinstance(event, TextChunk):
            chunks.append(event.text)
        elif isinstance(event, TextWithdrawn):
            if not (text := "".join(chunks)).endswith(event.text):
                raise ContractViolation(4, "a TextWithdrawn is not the end of the text so far")
            chunks = [text.removesuffix(event.text)]
    ending = stream[-1]
    if isinstance(ending, TurnComplete) and ending.response != ("".join(chunks) or None):
        raise ContractViolation(4, "the response is not the TextChunks joined")

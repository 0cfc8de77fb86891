"""A reply that has ended well, as the log's entry."""

import json
from collections.abc import Sequence

from turnfsm.fsm.entries import Replied
from turnfsm.fsm.messages import Call, Message, Origin
from turnfsm.mapping.arguments import parse_arguments
from turnfsm.mapping.providers.protocol import Protocol
from turnfsm.mapping.providers.reader import Reply
from turnfsm.mapping.text import well_formed

_LONGEST_ID = 64  # some providers send ids that they refuse to take back


def to_entry(
    reply: Reply, protocol: Protocol, ids: Sequence[str], history: Sequence[Message]
) -> tuple[Replied, dict[str, str]]:
    """Whatever the model sent, any provider can take this back. Also returns faults, by call id."""
    calls, faults = [], {}
    taken = {call.provider_id for m in history for call in m.calls} if reply.calls else set()
    for call_id, raw in zip(ids, reply.calls, strict=True):
        try:
            arguments = parse_arguments(raw.arguments)
        except ValueError as error:
            arguments, faults[call_id] = "{}", str(error)
        given = raw.provider_id if isinstance(raw.provider_id, str) else ""
        usable = given not in taken and len(given) <= _LONGEST_ID and given.isprintable()
        taken.add(given)
        calls.append(Call(call_id, well_formed(str(raw.name or "_")), arguments, given * usable))
    opaque = well_formed(json.dumps(reply.opaque, ensure_ascii=False)) if reply.opaque else ""
    return Replied(Origin(protocol.api, protocol.model, opaque), tuple(calls)), faults

"""Which parts of a host's transcript are which of the history's.

The history is split into exchanges. Each begins with a prompt that any transcript must have, and
holds all that came before the next: replies, and the messages that a host may or may not keep.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile, zip_longest

from attrs import frozen

from turnfsm.fsm.messages import Message

Messages = Sequence[Message]

_RUNS_TRIED = 32  # bounds the work where a user has said "yes" a thousand times


@frozen
class Match:
    """Exchanges, as we have them and as the host does. The first is what precedes its prompts."""

    pairs: list[tuple[Messages, Messages]]  # the host's side of the last runs to its end
    trimmed: bool  # the host has left out our first prompt
    later: Messages  # our messages after the last pair
    agreeing: int  # how many of the pairs have the same answer


def match(ours: Messages, theirs: Messages, *, may_be_trimmed: bool) -> Match:
    """From the start or, if the host has trimmed its transcript, as a run from further on."""
    starts = [_with_notices(ours, i) for i, message in enumerate(ours) if is_required(message)]
    exchanges = [ours[start:stop] for start, stop in pairwise([0, *starts, len(ours)])]
    firsts = [
        first
        for first in range(1, len(starts) if may_be_trimmed else 0)
        if _next_prompt(exchanges[first], exchanges[first + 1], theirs, 0)[1]
    ]
    window = len(starts) - sum(message.role == "user" for message in theirs) + 1
    firsts.sort(key=lambda first: abs(first - window))  # most often it reaches our end
    runs = (_run(exchanges, theirs, first) for first in (0, *firsts[:_RUNS_TRIED]))
    # The same words can be said twice, so the answers tell the runs apart.
    return max(runs, key=lambda run: (run.agreeing, len(run.pairs)))


def is_required(message: Message) -> bool:
    """A host need not keep notices, steering, or prompts that were refused."""
    return message.role == "user" and not (message.steers or message.left_out)


def words(messages: Messages) -> str:
    """What the assistant said, however a host has split or joined it."""
    return "".join("".join(m.text.split()) for m in messages if m.role == "assistant")


def _run(exchanges: list[Messages], theirs: Messages, first: int) -> Match:
    pairs: list[tuple[Messages, Messages]] = []
    start = after_prompt = agreeing = 0
    for exchange, following in zip_longest(exchanges[first:], exchanges[first + 1 :], fillvalue=()):
        agrees, goes_on, index = _next_prompt(exchange, following, theirs, after_prompt)
        agreeing += agrees and bool(pairs)
        stop = _boundary(exchange, following, theirs, index) if goes_on else len(theirs)
        pairs.append((exchange, theirs[start:stop]))
        if not goes_on:
            break
        start, after_prompt = stop, index + 1
    later = [message for exchange in exchanges[first + len(pairs) :] for message in exchange]
    return Match(pairs, first > 0, later, agreeing)


def _next_prompt(
    exchange: Messages, following: Messages, theirs: Messages, start: int
) -> tuple[bool, bool, int]:
    """Whether the host has our answer, whether our next prompt follows it, and where it ends.

    There is a choice if that prompt has the same words as, say, one that was denied just before.
    """
    prompt, answer = next((m.parts for m in following if is_required(m)), None), words(exchange)
    optional = [m.parts for m in exchange if m.role == "user" and not is_required(m)]

    def endings() -> Iterator[tuple[bool, int]]:
        for index in range(start, len(theirs)):
            if theirs[index].role == "user":
                parts = theirs[index].parts
                yield parts == prompt, index
                if parts not in optional:
                    return
                optional.remove(parts)
        yield False, len(theirs)

    return max((words(theirs[start:i]) == answer, goes_on, i) for goes_on, i in endings())


def _boundary(exchange: Messages, following: Messages, theirs: Messages, prompt: int) -> int:
    """The host's notices before a prompt go with it, but for those that we had earlier."""
    earlier = [message.parts for message in exchange if message.role == "notice"]
    leading = [m.parts for m in takewhile(lambda m: m.role == "notice", following)]
    while prompt and (notice := theirs[prompt - 1]).role == "notice":
        if notice.parts in leading:
            leading.remove(notice.parts)
        elif notice.parts in earlier:
            break
        prompt -= 1
    return prompt


def _with_notices(messages: Messages, prompt: int) -> int:
    """Where a prompt begins, with the notices that came with it."""
    while prompt and messages[prompt - 1].role == "notice" and not messages[prompt].opens_turn:
        prompt -= 1
    return prompt

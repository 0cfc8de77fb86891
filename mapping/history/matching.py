"""Which of a transcript's user messages are which of the history's."""

from collections.abc import Sequence
from itertools import pairwise

from turnfsm.fsm.messages import Message

Pair = tuple[int, int]  # an index into the history, and one into the transcript

_RUNS_TRIED = 32  # bounds the work where a user has said "yes" a thousand times


def match(ours: Sequence[Message], theirs: Sequence[Message]) -> list[Pair]:
    """From the start or, if the host has trimmed its transcript, as a run from further on."""
    logged, given = user_places(ours), user_places(theirs)
    if not (logged and given):
        return []

    def merit(pairs: list[Pair]) -> tuple[int, int]:
        # The same words can be said twice, so the answers tell the runs apart.
        turns = [pair for pair in pairs if not ours[pair[0]].steers]
        agreeing = sum(words(ours[a:b]) == words(theirs[c:d]) for (a, c), (b, d) in pairwise(turns))
        return agreeing, len(pairs)

    starts = [n for n in range(1, len(logged)) if ours[logged[n]].parts == theirs[given[0]].parts]
    starts.sort(key=lambda n: abs(len(logged) - n - len(given) + 1))  # a window ends at the end
    runs = [_run(ours, theirs, logged[n:], given) for n in (0, *starts[:_RUNS_TRIED])]
    return max(runs, key=merit) if len(runs) > 1 else runs[0]


def is_optional(message: Message) -> bool:
    """Whether a host may well have no such message in its transcript."""
    return message.steers or bool(message.left_out)


def user_places(messages: Sequence[Message]) -> list[int]:
    return [index for index, message in enumerate(messages) if message.role == "user"]


def words(messages: Sequence[Message]) -> str:
    """What the assistant said, however a host has split or joined it."""
    return "".join("".join(m.text.split()) for m in messages if m.role == "assistant")


def _run(
    ours: Sequence[Message], theirs: Sequence[Message], logged: list[int], given: list[int]
) -> list[Pair]:
    pairs: list[Pair] = []
    places = iter(logged)
    for index in given:
        for place in places:
            if ours[place].parts == theirs[index].parts:
                pairs.append((place, index))
                break
            if not is_optional(ours[place]):
                return pairs
    return pairs

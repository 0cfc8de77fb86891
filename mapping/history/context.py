"""Which of a history's messages the model is sent, and where turns and summaries begin."""

from collections.abc import Sequence

from turnfsm.fsm.messages import Message

# In place of an unfinished turn's prompt, since sending that again could repeat its effects.
CARRY_ON = Message(
    "notice", ("Your last attempt was cut short. Carry on with the latest request.",)
)


def context(messages: Sequence[Message], api: str) -> list[Message]:
    """All that `api` is to be sent. It ends with something for the model to answer."""
    sent = [messages[index] for index in shown(messages, api)]
    # Servers take a last message of the assistant's for a prefill, or refuse it.
    if not sent or (sent[-1].role == "assistant" and not sent[-1].calls):
        sent.append(CARRY_ON)
    return sent


def shown(messages: Sequence[Message], api: str) -> list[int]:
    """The latest summary, the prompt of the turn that it was made in, and what has come since."""
    kept: list[int] = []
    start = 0
    for index in reversed(range(len(messages))):
        summary = messages[index]
        # A provider's own summary is of use to that provider alone.
        if summary.role == "summary" and (summary.origin is None or summary.origin.api == api):
            kept, start = [index], index + 1
            if start < len(messages) and not messages[start].opens_turn:
                kept += prompt_of_turn(messages, index)
            break
    since = (i for i in range(start, len(messages)) if messages[i].role != "summary")
    return [index for index in (*kept, *since) if not messages[index].left_out]


def turn_start(messages: Sequence[Message], before: int) -> int:
    """Where the last turn that the policy allowed, of those before this index, begins."""
    starts = (i for i in reversed(range(before)) if messages[i].opens_turn)
    return next((index for index in starts if messages[index].left_out != "denied"), 0)


def prompt_of_turn(messages: Sequence[Message], before: int) -> list[int]:
    """What the host said in that turn, steering included."""
    indexes = range(turn_start(messages, before), before)
    return [index for index in indexes if messages[index].role in ("user", "notice")]


def end_of_turns(messages: Sequence[Message], turns: int) -> int:
    """How many messages the first so many turns take up."""
    starts = [index for index, message in enumerate(messages) if message.opens_turn]
    return 0 if not turns else starts[turns] if turns < len(starts) else len(messages)

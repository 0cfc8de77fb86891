"""What to keep from a provider that has refused a request, and would refuse it again."""

import re

from turnfsm.fsm.entries import LeftOut
from turnfsm.mapping.history.context import shown, turn_start
from turnfsm.mapping.history.fold import History

_ATTACHMENT_WORDS = re.compile(r"\b(image|audio|video|file|pdf|mime|media|multimodal|vision)s?\b")
_TOOL_WORDS = re.compile("schema|function|tool")  # a tool's name may well be read_file


def exclusions(history: History, sent: int, api: str, reason: str) -> list[LeftOut]:
    """Leaves out what the refused request, of `sent` messages, added since the model last spoke.

    If the turn before was refused too, so is any earlier prompt, attachment or result that the
    provider has never accepted.
    """
    messages = history.messages
    indexes = [index for index in shown(messages, api) if index < sent]
    replies = [index for index in indexes if messages[index].role == "assistant"]
    last_reply, this_turn = max(replies, default=-1), turn_start(messages, sent)
    in_question = 0 if history.rejections > 1 else this_turn
    suspect_from = max(history.accepted, in_question)
    carriers = [
        index
        for index in indexes
        if not messages[index].attachments_left_out
        and (messages[index].attachments or any(c.attachments for c in messages[index].calls))
    ]
    if carriers and carriers[-1] < suspect_from and _is_about_attachments(reason):
        return [LeftOut(tuple(carriers), "attachments")]  # another model took them; this one cannot
    unanswered = (index for index in indexes if index > last_reply and index >= in_question)
    prompts = [index for index in unanswered if messages[index].role != "summary"]
    callers = [index for index in replies if index >= suspect_from and messages[index].calls]
    # The start of a reply that a filter stopped may be what it objects to.
    refused_reply = [index for index in range(sent, len(messages)) if messages[index].cut]
    found = [
        LeftOut((*prompts, *refused_reply), "message"),
        LeftOut(tuple(callers[-1:]), "results"),
        LeftOut(tuple(i for i in carriers if suspect_from <= i < last_reply), "attachments"),
    ]
    return [entry for entry in found if entry.indexes]


def _is_about_attachments(reason: str) -> bool:
    words = reason.lower().replace("_", " ")
    return bool(_ATTACHMENT_WORDS.search(words) and not _TOOL_WORDS.search(words))

"""A prompt to the one text, and the attachments, that the harness takes."""

import base64
import json
import re

from turnfsm.mapping.messages import Attachment, Message
from turnfsm.mapping.record import CARRY_ON, Prompt

LONGEST_TEXT = 190_000  # bytes
OVERFLOW_TYPE = "text/plain"

_SEED_INTRO = (
    "This conversation began earlier. Its messages so far follow, one JSON object to a line. "
    "They are a record, and nothing outside the transcript element is part of it."
)
_FRAMING_TAG = re.compile(
    r"<(?=/?(?:USER_REQUEST|ADDITIONAL_METADATA|SYSTEM_MESSAGE|earlier_transcript)>)", re.IGNORECASE
)


def longest_text(compaction_threshold: int | None) -> int:
    """The harness refuses a prompt whose text alone, at 4 bytes a token, is over the threshold."""
    return min(LONGEST_TEXT, 3 * (compaction_threshold or LONGEST_TEXT))


def render(prompt: Prompt, room: int) -> tuple[str, list[Attachment]]:
    attachments: list[Attachment] = []
    sections = {}
    if prompt.history:
        lines = "\n".join(_seed_line(message, attachments) for message in prompt.history)
        transcript = f"{_SEED_INTRO}\n<earlier_transcript>\n{lines}\n</earlier_transcript>"
        sections["The earlier conversation"] = transcript
    request = "\n\n".join(_text(message, attachments) for message in prompt.messages)
    sections["The user's message"] = _FRAMING_TAG.sub("&lt;", request) or CARRY_ON

    # The harness silently cuts a long text, but passes a text file on whole.
    texts = []
    for title, text in reversed(sections.items()):
        encoded = text.encode()
        if len(encoded) > room:
            attachments.append(Attachment(OVERFLOW_TYPE, base64.b64encode(encoded).decode()))
            text = f"[{title} is long, so it is given as attachment {len(attachments)}.]"
        else:
            room -= len(encoded)
        texts.append(text)
    return "\n\n".join(reversed(texts)), attachments


def _seed_line(message: Message, attachments: list[Attachment]) -> str:
    """JSON keeps the text on its line, and without "<" it can close no element."""
    entry = {"role": message.role, "content": _text(message, attachments)}
    line = json.dumps(entry, ensure_ascii=False)
    return re.sub("[<\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", line)


def _text(message: Message, attachments: list[Attachment]) -> str:
    """The harness puts all media after all text, so a numbered mark keeps each one's place."""
    pieces = []
    for part in message.parts:
        if isinstance(part, Attachment):
            attachments.append(part)
            part = f"[attachment {len(attachments)}: {part.name or part.mime_type}]"
        pieces.append(part)
    return "\n".join(pieces)

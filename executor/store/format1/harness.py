"""Reads the files of the harness of google-antigravity 0.1.22, without running it.

Its database has each step's true state, as a protobuf with no published schema: the numbers here
were found by experiment. Its transcript lacks unfinished steps, but has built-in tools' output in
the words that the model was shown.
"""

import base64
import contextlib
import errno
import json
import re
import shutil
import sqlite3
import tempfile
from pathlib import Path
from typing import Any

import msgspec
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from msgspec import Struct
from msgspec.structs import replace

from turnfsm.executor.store.format1.exchange import Exchange, status_of
from turnfsm.executor.store.format1.files import SCRATCH, is_there
from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.messages import OUTCOME_UNKNOWN, Attachment, Call, Message, Origin

_PROMPT, _REPLY, _ERROR, _COMMAND, _COMPACTION, _MCP_TOOL, _HOST_TOOL = 14, 15, 17, 21, 23, 38, 103
_PENDING, _DONE, _FAILED = 1, 3, 7
_DAMAGE = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_TIMES = re.compile(r"\A(?:(?:Created|Completed) At: .*\n)+")
_SUMMARY = re.compile(
    r"^# User Requests\n.*(?=\n\n# Conversation Logs\n)", re.DOTALL | re.MULTILINE
)


class _Medium(Struct):
    mime_type: str
    uri: str


class _Shown(Struct):
    step_index: int
    content: str = ""
    media: tuple[_Medium, ...] = ()


class _Step(Struct):
    kind: int
    state: int
    payload: bytes
    shown: _Shown


def read_harness(folder: Path, conversation: str, session: Path) -> list[Exchange]:
    """Raises ValueError if the database is damaged."""
    brain = folder / conversation / "brain" / conversation
    shown = _transcript(brain / ".system_generated" / "logs" / "transcript_full.jsonl")
    rows = _rows(folder / f"{conversation}.db", session)
    steps = [_Step(kind, state, data, shown.get(n, _Shown(n))) for n, kind, state, data in rows]
    exchanges: list[Exchange] = []
    try:
        for index, step in enumerate(steps):
            if step.kind == _PROMPT:
                exchanges.append(Exchange(_text(step.payload, 19, 2)))
            elif step.kind == _REPLY:
                _add_reply(exchanges[-1].replies, _reply(steps, index, brain))
            elif (step.kind, step.state) == (_COMPACTION, _DONE):
                exchanges[-1].replies += _summary(step)
    except (DecodeError, IndexError, TypeError) as error:
        raise ValueError(repr(error)) from error
    return exchanges


def _rows(database: Path, session: Path) -> list[tuple[int, int, int, bytes]]:
    """From a copy, since SQLite would fold a killed harness's write-ahead log into the original."""
    with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=session) as scratch:
        for path in filter(is_there, (database, database.with_suffix(".db-wal"))):
            shutil.copyfile(path, Path(scratch, path.name))
        try:
            with contextlib.closing(sqlite3.connect(Path(scratch, database.name))) as connection:
                connection.execute("PRAGMA synchronous = OFF")
                query = "SELECT idx, step_type, status, step_payload FROM steps ORDER BY idx"
                return connection.execute(query).fetchall()
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF in _DAMAGE:
                raise ValueError(str(error)) from error
            raise OSError(errno.EIO, str(error), str(database)) from error


def _transcript(path: Path) -> dict[int, _Shown]:
    shown = {}
    for line in path.read_bytes().split(b"\n") if is_there(path) else ():
        with contextlib.suppress(ValueError, RecursionError):  # it only adds to the database
            step = msgspec.json.decode(line, type=_Shown)
            shown[step.step_index] = step
    return shown


def _add_reply(replies: list[Message], reply: Message) -> None:
    last = replies[-1] if replies else None
    if last and last.role == "assistant" and not last.calls and reply.text.startswith(last.text):
        replies.pop()  # it was cut, and the model has begun again
    if reply.parts or reply.calls:
        replies.append(reply)


def _reply(steps: list[_Step], index: int, brain: Path) -> Message:
    payload = steps[index].payload
    requests = _values(payload, 20, 7)
    # A reply's calls have the steps that follow it. Ids repeat, so each step is used once.
    following = steps[index + 1 : index + 1 + len(requests)]
    unused = [step for step in following if _values(step.payload, 5, 4)]
    calls: list[Call] = []
    for request in requests:
        call = Call("", _text(request, 2), _text(request, 3), _text(request, 1))
        step = next((s for s in unused if _text(s.payload, 5, 4, 1) == call.provider_id), None)
        unused = [other for other in unused if other is not step]
        if step and step.state in (_DONE, _FAILED):
            status, report = _outcome(step)
            call = replace(call, status=status, report=report, attachments=_media(step, brain))
        # Calls run in order, and the next one may have started before that was stored.
        elif (step and step.state != _PENDING) or all(c.report != OUTCOME_UNKNOWN for c in calls):
            call = replace(call, status=ToolCallStatus.UNKNOWN, report=OUTCOME_UNKNOWN)
        calls.append(call)
    signatures = [base64.b64encode(b"".join(_values(r, 7))).decode() or None for r in requests]
    origin = Origin("gemini", "", json.dumps({"calls": signatures})) if any(signatures) else None
    text = _text(payload, 20, 1)
    return Message("assistant", (text,) if text else (), tuple(calls), origin)


def _outcome(step: _Step) -> tuple[ToolCallStatus, str]:
    payload, shown = step.payload, _TIMES.sub("", step.shown.content)
    if step.kind == _ERROR or step.state == _FAILED:
        error = _text(payload, 31, 2) or _text(payload, 24, 3, 2)
        refusal = error.removeprefix("denied by pre-tool hook: ")
        return ToolCallStatus.ERROR if refusal == error else ToolCallStatus.BLOCKED, refusal
    if step.kind == _HOST_TOOL:
        if error := _text(payload, 116, 4, 2, 5):
            return status_of(error), error
        response = _text(payload, 116, 4, 2, 2)  # a long one is cut, and wrapped differently
        wrapped = re.fullmatch(r'\{"result":(.*)\}', response, re.DOTALL)
        return ToolCallStatus.SUCCESS, wrapped[1] if wrapped else response
    # The transcript has only the start of a background command, and cuts an MCP tool's result.
    if step.kind == _COMMAND and (codes := _values(payload, 28, 6)):
        code, output = codes[0], _text(payload, 28, 21, 1).replace("\r\n", "\n")
        report = f"The command exited with code {code}.\nOutput:\n{output}"
        return ToolCallStatus.ERROR if code else ToolCallStatus.SUCCESS, report
    whole = _text(payload, 47, 3) if step.kind == _MCP_TOOL else ""
    return ToolCallStatus.SUCCESS, whole or shown


def _media(step: _Step, brain: Path) -> tuple[Attachment, ...]:
    # The paths are absolute, and the state_dir may have moved since.
    inside = f"/brain/{brain.name}/"
    paths = {brain / m.uri.partition(inside)[2]: m for m in step.shown.media if inside in m.uri}
    return tuple(
        Attachment(medium.mime_type, base64.b64encode(path.read_bytes()).decode())
        for path, medium in paths.items()
        if is_there(path)
    )


def _summary(step: _Step) -> list[Message]:
    """The model was shown the user's requests before it, which the summary need not repeat."""
    summary, shown = _text(step.payload, 30, 5).strip(), _SUMMARY.search(step.shown.content)
    text = shown[0] if shown and summary in shown[0] else summary
    return [Message("summary", (text,))] if summary else []


def _values(message: bytes, *path: int) -> list[Any]:
    """All the values at this path of field numbers."""
    values: list[Any] = [message]
    for number in path:
        parsed: list[Any] = [UnknownFieldSet(Empty.FromString(value)) for value in values]
        values = [f.data for fields in parsed for f in fields if f.field_number == number]
    return values


def _text(message: bytes, *path: int) -> str:
    return b"".join(_values(message, *path)).decode(errors="replace")

"""Sessions on disk, in the format of docs/sessions.md. File work runs on one thread, in order."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec

from turnfsm.executor.backend import Place
from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.turn import Failure
from turnfsm.mapping.record import Change, Record

T = TypeVar("T")
FORMAT = 1


_LOCKS: set[int] = set()


def _drop_inherited_locks() -> None:
    """A forked child, such as a process pool's worker, would keep sessions locked."""
    while _LOCKS:
        os.close(_LOCKS.pop())


os.register_at_fork(after_in_child=_drop_inherited_locks)


class _Header(msgspec.Struct):
    format: int


class Store:
    def __init__(self, state_dir: Path | None) -> None:
        self._state_dir = state_dir
        self._thread = ThreadPoolExecutor(1, "turnfsm-store")
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    async def run(self, job: Callable[..., T], *args: object) -> T:
        """The job runs to its end, even if the caller is cancelled."""
        try:
            return await asyncio.shield(asyncio.wrap_future(self._thread.submit(job, *args)))
        except OSError as error:
            raise unusable(error) from error

    def lock(self, key: str | None) -> "SessionFiles":
        if self._scratch and not os.path.exists(self._scratch.name):  # a cleaner of /tmp took it
            self._scratch.cleanup()
            self._scratch = None
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="turnfsm-")
        scratch = Path(self._scratch.name)
        if key is None:
            return SessionFiles(scratch / "state", os.urandom(16).hex(), scratch)
        name = hashlib.sha256(key.encode("utf-8", "surrogatepass")).hexdigest()
        return SessionFiles(self._state_dir or scratch / "state", name, scratch)

    async def close(self) -> None:
        if self._scratch:
            await self.run(self._scratch.cleanup)
        self._thread.shutdown()


class SessionFiles:
    """One session's folder, locked against other processes for as long as this is open."""

    def __init__(self, root: Path, name: str, scratch: Path) -> None:
        self.place = Place(root / "conversations", scratch)
        self.set_aside: Path | None = None  # where `load` put a record that it could not read
        self._folder = root / "sessions" / name
        self._log = self._folder / "record.jsonl"
        self.unwritten: list[Change] = []
        for folder in (root, self.place.folder, self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = os.open(self._folder, os.O_RDONLY)
        _LOCKS.add(self._lock)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.fstat(self._lock).st_nlink:  # its holder has just deleted it
                raise BlockingIOError
        except BlockingIOError:
            self.unlock()
            message = "Another executor has this session open. It is free once that one closes it."
            raise Failure(ErrorCode.SESSION_LOCKED, message) from None

    def unlock(self) -> None:
        _LOCKS.discard(self._lock)
        os.close(self._lock)

    def load(self) -> Record:
        record = Record()
        if not self._log.exists():
            return record
        content = self._log.read_bytes()
        *lines, torn = content.split(b"\n")
        try:
            _require_known_format(msgspec.json.decode(lines[0], type=_Header))
            for line in lines[1:]:
                record.apply(msgspec.json.decode(line, type=Change))
            if max(record.left_out, default=-1) >= len(record.transcript):
                raise ValueError("the record refers to messages that it lacks")
            if torn and not torn.startswith(b"{"):
                raise ValueError("the record ends in something that we did not write")
        except (ValueError, IndexError):
            self.set_aside = self._move_aside([self._log, *self._files_of(self._conversations())])
            return Record()
        if torn:  # the writer died in mid-line
            os.truncate(self._log, len(content) - len(torn))
        return record

    def write(self, changes: Sequence[Change]) -> None:
        """If this fails, the changes are written with the next ones, or on release."""
        for change in changes:
            if change.restart:
                self.unwritten.clear()
            self.unwritten.append(change)
        lines = msgspec.json.Encoder().encode_lines(self.unwritten)
        if self.unwritten[0].restart or not self._log.exists():
            draft = self._log.with_suffix(".new")
            draft.unlink(missing_ok=True)
            append(draft, msgspec.json.encode(_Header(FORMAT)) + b"\n" + lines)
            draft.replace(self._log)
        else:
            append(self._log, lines)
        written, self.unwritten = self.unwritten, []
        for change in written:
            if change.conversation:
                self._adopt(change.conversation)

    def set_conversation_aside(self, conversation: str) -> Path | None:
        files = self._files_of([conversation])
        return self._move_aside(files) if files else None

    def erase(self) -> None:
        for conversation in self._conversations():
            erase_conversation(self.place.folder, conversation)
        shutil.rmtree(self._folder)

    def _adopt(self, conversation: str) -> None:
        """A marker for each conversation lets us erase it even when the record is unreadable."""
        for abandoned in self._conversations():
            if abandoned != conversation:
                erase_conversation(self.place.folder, abandoned)
                (self._folder / f"{abandoned}.conversation").unlink()
        (self._folder / f"{conversation}.conversation").touch(mode=0o600)

    def _conversations(self) -> list[str]:
        return [marker.stem for marker in self._folder.glob("*.conversation")]

    def _files_of(self, conversations: Sequence[str]) -> list[Path]:
        return [path for c in conversations for path in conversation_files(self.place.folder, c)]

    def _move_aside(self, paths: Sequence[Path]) -> Path:
        prefix = time.strftime("corrupt-%Y%m%d-%H%M%S-")
        aside = Path(tempfile.mkdtemp(prefix=prefix, dir=self._folder))
        for path in paths:
            path.rename(aside / path.name)
        return aside


def unusable(error: OSError) -> Failure:
    return Failure(ErrorCode.BACKEND_UNAVAILABLE, f"The session store cannot be used: {error}")


def is_store_folder(path: Path) -> bool:
    """Whether this is one of the pair of private folders that any executor's store consists of."""
    pair = [path.parent / name for name in ("sessions", "conversations")]
    return path in pair and all(p.is_dir() and not p.stat().st_mode & 0o077 for p in pair)


def conversation_files(folder: Path, conversation: str) -> list[Path]:
    """A back end keeps a conversation in a folder, an SQLite database, or both."""
    endings = ("", ".db", ".db-wal", ".db-shm", ".db-journal")
    return [path for end in endings if (path := folder / f"{conversation}{end}").exists()]


def erase_conversation(folder: Path, conversation: str) -> None:
    for path in conversation_files(folder, conversation):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def append(path: Path, data: bytes) -> None:
    path.touch(mode=0o600)
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError:  # half a line would spoil the lines that follow it
        os.truncate(path, size)
        raise


def _require_known_format(header: _Header) -> None:
    if header.format != FORMAT:
        found = (
            f"This session is stored in format {header.format}, and this turnfsm reads {FORMAT}."
        )
        raise Failure(ErrorCode.BACKEND_UNAVAILABLE, f"{found} Upgrade turnfsm to open it.")

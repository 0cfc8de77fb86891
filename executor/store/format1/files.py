"""Where a session's files are. `exists` and `glob` are avoided, as they can hide an OSError."""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode

RECORD = "record.jsonl"
SCRATCH = "scratch-"  # beside the record, so that what a killed reader leaves is erased with it


def session_folder(state_dir: Path, key: str) -> Path:
    return state_dir / "sessions" / hashlib.sha256(key.encode("utf-8", "surrogatepass")).hexdigest()


def is_store_folder(path: Path) -> bool:
    """Whether this is one of the pair of private folders that a store in format 1 consists of."""
    pair = [path.parent / name for name in ("sessions", "conversations")]
    return path in pair and all(p.is_dir() and not p.stat().st_mode & 0o077 for p in pair)


def is_there(path: Path) -> bool:
    try:
        path.stat()
    except FileNotFoundError:
        return False
    return True


def listing(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder))]


def conversation_files(folder: Path, conversation: str) -> list[Path]:
    paths = (
        folder / f"{conversation}{end}" for end in ("", ".db", ".db-wal", ".db-shm", ".db-journal")
    )
    return [path for path in paths if is_there(path)]


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


@contextlib.contextmanager
def locked(folder: Path, *, shared: bool = False) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            message = "Another executor has this session open. It is free once that one closes it."
            raise Failure(ErrorCode.SESSION_LOCKED, message) from None
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
        os.close(descriptor)

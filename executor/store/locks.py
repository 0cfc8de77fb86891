"""Who holds a session: a file lock, which a holder that dies gives up at once."""

import fcntl
import os
from pathlib import Path

from turnfsm.executor.store.records import digest
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode

_HELD: set[int] = set()


def _drop_inherited_locks() -> None:
    """A forked child, such as a process pool's worker, would keep sessions locked."""
    while _HELD:
        os.close(_HELD.pop())


os.register_at_fork(after_in_child=_drop_inherited_locks)


class SessionLock:
    def __init__(self, folder: Path, key: str) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._path = folder / digest(key).hex()
        while not self._take():
            self._close()

    def release(self) -> None:
        try:
            self._path.unlink(missing_ok=True)
        finally:
            self._close()

    def _take(self) -> bool:
        """False if its last holder has just removed the file that we locked."""
        self._file = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o600)
        _HELD.add(self._file)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._close()
            message = "Another executor has this session open. It is free once that one closes it."
            raise Failure(ErrorCode.SESSION_LOCKED, message) from None
        except OSError:
            self._close()
            raise
        return os.fstat(self._file).st_nlink > 0

    def _close(self) -> None:
        _HELD.discard(self._file)
        os.close(self._file)

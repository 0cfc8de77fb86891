"""Ends processes that are known by a variable in their environment, wherever they have gone."""

import contextlib
import time
from collections.abc import Collection

import psutil

_TIME_TO_DIE = 5.0  # seconds; a process that is stuck in the kernel must not hang a stop


def kill_marked(variable: str, values: Collection[str]) -> None:
    """Blocks until they and their children are dead."""
    killed: set[psutil.Process] = set()
    while doomed := _marked(variable, values) - killed:  # again, for any born meanwhile
        for process in doomed:
            with contextlib.suppress(psutil.Error):
                process.kill()
        killed |= doomed
    deadline = time.monotonic() + _TIME_TO_DIE
    while any(map(_is_alive, killed)) and time.monotonic() < deadline:
        time.sleep(0.002)


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):  # reaping an orphan is up to init
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _marked(variable: str, values: Collection[str]) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(variable) in values:
                found |= {process, *process.children(recursive=True)}
    return found

"""Keeps built-in tools inside the workspace, and ends the commands that they start."""

import contextlib
import os
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import psutil

from turnfsm.executor.store.store import is_store_folder
from turnfsm.mapping.antigravity.builtins import BUILTINS
from turnfsm.mapping.antigravity.sdk import COMMAND_MARKER

_RECURSIVE = ("search_directory", "find_file")
_TIME_TO_DIE = 5.0  # seconds; a process that is stuck in the kernel must not hang a stop


def trespass(name: str, args: dict[str, Any], workspace: str, stores: Sequence[Path]) -> str | None:
    """Why this call may not run, if it may not."""
    argument = BUILTINS[name].path_argument
    # The harness matches argument names in any case.
    paths = [value for key, value in args.items() if key.casefold() == argument.casefold()]
    root, stores = Path(workspace).resolve(), [store.resolve() for store in stores]
    for path in paths or [None]:
        if not isinstance(path, str) or not os.path.isabs(path) or "\0" in unquote(path):
            return f"{argument} must be an absolute path inside the workspace, {workspace}."
        for real in _readings(path):
            if not real.is_relative_to(root):
                return f"{path} is outside the workspace, {workspace}."
            if any(f in stores or is_store_folder(f) for f in (real, *real.parents)):
                return f"{path} is in a session store, which tools may not open."
            if name in _RECURSIVE and (store := _store_below(real, stores)):
                return f"{path} holds a session store, {store}. Search the folders beside it."
    return None


def _store_below(folder: Path, own: Sequence[Path]) -> Path | None:
    for store in own:
        if store.is_relative_to(folder):
            return store
    for parent, folders, _ in os.walk(folder):
        if any(is_store_folder(Path(parent, name)) for name in folders):
            return Path(parent)
    return None


def _readings(path: str) -> set[Path]:
    """The harness may tidy a path, or take it for a URL, before the system follows its links."""
    spellings = {path, unquote(path), path.strip()}
    return {Path(os.path.realpath(p)) for s in spellings for p in (s, os.path.normpath(s))}


def kill_commands(conversations: Collection[str]) -> None:
    """Each command has a process session of its own, so killing the harness's group misses it."""
    killed: set[psutil.Process] = set()
    while doomed := _processes_of(conversations) - killed:  # again, for any born meanwhile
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


def _processes_of(conversations: Collection[str]) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(COMMAND_MARKER) in conversations:
                found |= {process, *process.children(recursive=True)}
    return found

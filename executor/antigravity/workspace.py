"""Keeps built-in tools inside the workspace, and ends the commands that they start."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from turnfsm.executor.processes import kill_marked
from turnfsm.executor.store.store import is_store_folder
from turnfsm.mapping.antigravity.builtins import BUILTINS
from turnfsm.mapping.antigravity.sdk import COMMAND_MARKER

_RECURSIVE = ("search_directory", "find_file")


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
    kill_marked(COMMAND_MARKER, conversations)

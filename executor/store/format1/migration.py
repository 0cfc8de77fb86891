"""Reading a session, and removing its files. Each step can be killed, and done again."""

import logging
import re
from pathlib import Path

from turnfsm.executor.store.format1 import files
from turnfsm.executor.store.format1.exchange import Exchange
from turnfsm.executor.store.format1.files import RECORD, is_there
from turnfsm.executor.store.format1.harness import read_harness
from turnfsm.executor.store.format1.journal import read_journal
from turnfsm.executor.store.format1.merge import history
from turnfsm.executor.store.format1.record import CONVERSATION_ID, Record
from turnfsm.fsm.entries import Imported

logger = logging.getLogger("turnfsm")

_OWNED, _KEPT = ".conversation", ".unreadable"  # the endings of a conversation's marker
_ASIDE = "corrupt-"


class Damaged(Exception):
    """Nothing can be recovered from the session's record."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"The session's record in {path} is corrupt.")
        self.path = path  # the session's folder, where `retire` keeps the record


def read(state_dir: Path, key: str) -> Imported | None:
    folder = files.session_folder(state_dir, key)
    if not is_there(folder / RECORD):
        return None
    with files.locked(folder, shared=True):
        record = Record((folder / RECORD).read_bytes())
        homes = [state_dir / "conversations"]
        homes += [p for p in files.listing(folder) if p.name.startswith(_ASIDE) and p.is_dir()]
        conversations: dict[str, list[Exchange]] = {}
        for conversation in _conversations_of(record):
            for home in homes:
                try:
                    found = _exchanges(home, conversation, folder)
                except ValueError as error:
                    logger.warning("%s is damaged, and is kept: %s", home / conversation, error)
                else:
                    conversations[conversation] = conversations.get(conversation) or found
    messages = history(record.turns, conversations)
    if not record.is_whole:
        if not messages:
            raise Damaged(folder)
        logger.warning("Only the start of the record in %s could be read. It is kept.", folder)
    return Imported(tuple(messages), record.turns[-1].result)


def retire(state_dir: Path, key: str) -> None:
    """Removes what `read` has taken in. What it could not read is kept until `erase`."""
    folder, home = files.session_folder(state_dir, key), state_dir / "conversations"
    if not is_there(folder):
        return
    with files.locked(folder):
        if is_there(folder / RECORD):
            _retire_record(folder, home)
        _remove_conversations(folder, home, _OWNED)
        for path in files.listing(folder):
            if not (path.name.startswith(_ASIDE) or path.suffix == _KEPT):
                files.remove(path)
        if not files.listing(folder):
            folder.rmdir()


def erase(state_dir: Path, key: str) -> None:
    folder, home = files.session_folder(state_dir, key), state_dir / "conversations"
    if not is_there(folder):
        return
    with files.locked(folder):
        (folder / RECORD).unlink(missing_ok=True)  # first, so that half a session is never read
        _remove_conversations(folder, home, _OWNED)
        _remove_conversations(folder, home, _KEPT)
        files.remove(folder)


def _retire_record(folder: Path, home: Path) -> None:
    """Once the record is gone, only the markers say which files to remove and which to keep."""
    record = Record((folder / RECORD).read_bytes())
    for conversation in {*_conversations_of(record), *_marked(folder, _OWNED)}:
        marker = folder / f"{conversation}{_OWNED}"
        marker.touch(mode=0o600)  # the old executor may have died before it made one
        if not (record.is_whole and _is_readable(home, conversation, folder)):
            marker.replace(marker.with_suffix(_KEPT))
    if record.is_whole:
        (folder / RECORD).unlink()
    else:
        (folder / RECORD).rename(folder / f"{_ASIDE}{RECORD}")


def _remove_conversations(folder: Path, home: Path, ending: str) -> None:
    for conversation in _marked(folder, ending):
        for path in files.conversation_files(home, conversation):
            files.remove(path)
        (folder / f"{conversation}{ending}").unlink()


def _marked(folder: Path, ending: str) -> list[str]:
    names = [path.stem for path in files.listing(folder) if path.suffix == ending]
    return [name for name in names if re.fullmatch(CONVERSATION_ID, name)]


def _conversations_of(record: Record) -> set[str]:
    return {turn.conversation for turn in record.turns if turn.conversation}


def _exchanges(home: Path, conversation: str, folder: Path) -> list[Exchange]:
    """Empty if the conversation is not there. Raises ValueError if it is damaged."""
    if is_there(home / f"{conversation}.db"):
        return read_harness(home, conversation, folder)
    if is_there(journal := home / conversation / "items.jsonl"):
        return read_journal(journal)
    if files.conversation_files(home, conversation):
        raise ValueError("it has neither a database nor a journal")
    return []


def _is_readable(home: Path, conversation: str, folder: Path) -> bool:
    try:
        _exchanges(home, conversation, folder)
    except ValueError:
        return False
    return True

"""A conversation's items, in memory and in a file of JSON lines."""

import asyncio
import json
from pathlib import Path
from typing import Self

from turnfsm.executor.backend import CannotResume
from turnfsm.executor.store import append, unusable
from turnfsm.executor.tasks import uninterrupted
from turnfsm.mapping.openai_agents.items import Item, since_compaction


class Journal:
    """A line holds a prompt, or a reply with its tools' outputs, so no call is left unanswered."""

    def __init__(self, folder: Path) -> None:
        self.items: list[Item] = []
        self.prompts = 0
        self._path = folder / "items.jsonl"

    def load(self) -> Self:
        try:
            with self._path.open("rb") as lines:
                for line in map(json.loads, lines):
                    self._take(line["items"], line["prompt"])
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            raise CannotResume from None
        return self

    async def add(self, items: list[Item], *, prompt: bool = False) -> None:
        self._take(items, prompt)
        try:
            await uninterrupted(asyncio.to_thread(self._write, items, prompt))
        except OSError as error:
            raise unusable(error) from error

    def _take(self, items: list[Item], prompt: bool) -> None:
        if any(item.get("type") == "compaction" for item in items):
            self.items = []  # the compaction item stands for all that came before it
        self.items += since_compaction(items)
        self.prompts += prompt

    def _write(self, items: list[Item], prompt: bool) -> None:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        append(self._path, json.dumps({"prompt": prompt, "items": items}).encode() + b"\n")

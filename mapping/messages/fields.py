"""A host's dict, read with errors that say where. A null is as good as a missing field."""

from collections.abc import Mapping
from typing import Any

from turnfsm.mapping.errors import invalid
from turnfsm.mapping.text import well_formed


class Fields:
    def __init__(self, given: object, where: str) -> None:
        if not isinstance(given, Mapping):
            advice = " Pass its model_dump()." if hasattr(given, "model_dump") else ""
            raise invalid(f"{where} must be a dict, not {type(given).__name__}.{advice}")
        self.given: Mapping[str, Any] = given
        self.where = where

    @property
    def metadata(self) -> Mapping[str, Any]:
        metadata = self.get("metadata")
        return metadata if isinstance(metadata, Mapping) else {}

    def get(self, name: str) -> Any:
        return self.given.get(name)

    def text(self, name: str, *, required: bool = False) -> str:
        value = self.get(name)
        if value is None and not required:
            return ""
        if not isinstance(value, str):
            raise invalid(f"{self.where}.{name} must be a string.")
        return well_formed(value)

    def child(self, name: str) -> "Fields":
        return Fields(self.get(name), f"{self.where}.{name}")

    def children(self, name: str) -> list["Fields"]:
        values, where = self.get(name), f"{self.where}.{name}"
        if not isinstance(values, list | tuple | None):
            raise invalid(f"{where} must be a list.")
        return [Fields(value, f"{where}[{n}]") for n, value in enumerate(values or ())]

    def blocks(self, name: str, *, required: bool = False) -> list["Fields"]:
        content, where = self.get(name), f"{self.where}.{name}"
        if isinstance(content, str):
            return [Fields({"type": "text", "text": content}, where)]
        if isinstance(content, list | tuple) or (content is None and not required):
            return self.children(name)
        raise invalid(f"{where} must be a string or a list of blocks (dicts).")

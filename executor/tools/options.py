"""What a host can say of a tool, return from one, and answer as an approver."""

import base64
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from attrs import field, frozen
from attrs.validators import and_, gt, instance_of, is_callable, lt, optional, or_

_TEXT: Any = optional(instance_of(str))
_SECONDS: Any = optional(and_(gt(0.0), lt(1e9)))
_ARGUMENTS: Any = optional(instance_of((dict, Mapping)))


@frozen
class Tool:
    """A function or a spec, with options."""

    tool: Callable[..., Any] | Mapping[str, Any]
    name: str | None = field(default=None, kw_only=True, validator=_TEXT)
    description: str | None = field(default=None, kw_only=True, validator=_TEXT)
    # None asks the approver, if there is one.
    needs_approval: bool | Callable[[dict[str, Any]], bool | Awaitable[bool]] | None = field(
        default=None, kw_only=True, validator=optional(or_(instance_of(bool), is_callable()))
    )
    sequential: bool = field(default=False, kw_only=True)
    timeout: float | None = field(default=None, kw_only=True, validator=_SECONDS)


@frozen
class Approve:
    """With `args`, the call runs with these in place of the model's."""

    args: Mapping[str, Any] | None = field(default=None, validator=_ARGUMENTS)


@frozen
class Deny:
    reason: str = ""

    def __bool__(self) -> bool:
        return False


@frozen
class File:
    """An image or a file, for a tool to return. Its type may be left to its name."""

    data: bytes = field(validator=instance_of(bytes), repr=False)
    mime_type: str = ""
    name: str = ""

    def as_block(self) -> dict[str, str]:
        """As a message's content has it."""
        url = f"data:{self.mime_type};base64,{base64.b64encode(self.data).decode()}"
        return {"type": "input_file", "file_data": url, "filename": self.name}


def edited_args(answer: object, args: dict[str, Any]) -> dict[str, Any]:
    """What a call would run with, after this answer."""
    return dict(answer.args) if isinstance(answer, Approve) and answer.args is not None else args

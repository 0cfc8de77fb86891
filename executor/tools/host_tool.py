"""A tool that turnfsm runs, whatever it was made from."""

from collections.abc import Awaitable, Callable
from typing import Any

from attrs import Factory, frozen

from turnfsm.fsm.tool_call import Outcome
from turnfsm.mapping.settings import ToolSpec

Runner = Callable[[], Awaitable[Outcome]]
NeedsApproval = bool | Callable[[dict[str, Any]], bool | Awaitable[bool]] | None


@frozen
class HostTool:
    spec: ToolSpec
    bind: Callable[[dict[str, Any]], Runner]  # raises ValueError for bad arguments
    name: str = Factory(lambda self: self.spec.name, takes_self=True)  # in events
    server: str | None = None
    needs_approval: NeedsApproval = None
    sequential: bool = False
    timeout: float | None = None

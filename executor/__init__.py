"""Everything that waits. Importing this package loads no SDK."""

from typing import TYPE_CHECKING

from turnfsm.executor.callbacks import CurrentCall, PolicyRequest, current_call
from turnfsm.executor.config import ExecutorConfig, Limits
from turnfsm.executor.store.records import SessionInfo
from turnfsm.executor.tools.options import Approve, Deny, File, Tool

if TYPE_CHECKING:
    from turnfsm.executor.base import Executor
else:

    def __getattr__(name: str) -> object:
        """`Executor` brings in pydantic and jsonschema, which `turnfsm --help` can do without."""
        if name != "Executor":
            raise AttributeError(name)
        from turnfsm.executor.base import Executor

        return Executor


__all__ = [
    "Approve",
    "CurrentCall",
    "Deny",
    "Executor",
    "ExecutorConfig",
    "File",
    "Limits",
    "PolicyRequest",
    "SessionInfo",
    "Tool",
    "current_call",
]

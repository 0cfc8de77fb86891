"""Everything that waits. Importing this package loads no SDK."""

from turnfsm.executor.base import Executor
from turnfsm.executor.callbacks import CurrentCall, PolicyRequest, current_call
from turnfsm.executor.config import ExecutorConfig, Limits

__all__ = ["CurrentCall", "Executor", "ExecutorConfig", "Limits", "PolicyRequest", "current_call"]

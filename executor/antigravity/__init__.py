"""The back end for Google's Antigravity SDK."""

from turnfsm.executor.antigravity.executor import AntigravityExecutor

__all__ = ["AntigravityExecutor"]

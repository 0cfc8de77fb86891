"""Serves an executor over HTTP and SSE. Needs the `http` extra."""

from turnfsm.executor.http.app import create_app

__all__ = ["create_app"]

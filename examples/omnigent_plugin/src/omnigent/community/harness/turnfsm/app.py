"""What Omnigent serves, in a process for each conversation."""

import os

from fastapi import FastAPI
from omnigent.runtime.harnesses._executor_adapter import ExecutorAdapter

from turnfsm.executor.antigravity import AntigravityExecutor
from turnfsm.executor.omnigent import OmnigentExecutor

from .plugin import MODEL_VARIABLE


def create_executor() -> OmnigentExecutor:
    return OmnigentExecutor(AntigravityExecutor(os.environ.get(MODEL_VARIABLE) or None))


def create_app() -> FastAPI:
    return ExecutorAdapter(create_executor, harness_label="turnfsm").build()

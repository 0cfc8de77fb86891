"""Opt-in, as these need a real model: see CONTRIBUTING.md."""

import os

import pytest

from tests.support import build, image, interrupt_on, turn, user
from turnfsm.fsm import TextChunk, ToolCallRequest

KEYS = {"antigravity": "GEMINI_API_KEY", "responses": "OPENAI_API_KEY", "chat": "OPENAI_API_KEY"}


@pytest.fixture
def no_credentials_or_proxies():
    """Overrides the fixture that hides them from other tests."""


@pytest.mark.parametrize("backend", KEYS)
async def test_a_tool_an_interrupt_and_memory(backend):
    if not (os.environ.get("TURNFSM_LIVE") and os.environ.get(KEYS[backend])):
        pytest.skip(f"set TURNFSM_LIVE=1 and {KEYS[backend]}")

    def password() -> str:
        """Returns today's password."""
        return "quince"

    async with build(backend, None, api_key=None) as executor:
        events = await turn(executor, "Fetch today's password, and tell me.", [password])
        assert events.statuses == ["success"] and "quince" in events.response.lower()
        assert events[-1].usage["total_tokens"]
        each = interrupt_on(executor, ToolCallRequest)
        events = await turn(executor, "Call the password tool once more.", [password], each=each)
        assert events.kinds[-1] == "TurnCancelled"
        events = await turn(executor, "With no tool: what was the first password?", [password])
        assert "quince" in events.response.lower()


@pytest.mark.parametrize("backend", ["antigravity-chat", "chat", "responses"])
async def test_a_local_server(backend):
    """Asks nothing of the model's wits, so the smallest will do. It must be a text-only one."""
    if not (url := os.environ.get("TURNFSM_LOCAL_URL")):
        pytest.skip("set TURNFSM_LOCAL_URL to a llama.cpp server's address")
    async with build(backend, url, api_key=None, model="local") as executor:
        first = await turn(executor, "Say hello.")
        assert first.response and first[-1].usage["output_tokens"]
        assert (await turn(executor, "word " * 30_000)).error.code == "context_length_exceeded"
        assert (await turn(executor, [user([image()])])).error.code == "invalid_request"
        each = interrupt_on(executor, TextChunk)
        last = await turn(executor, "Tell a long story.", each=each)
        assert last.text and last.kinds[-1] == "TurnCancelled"

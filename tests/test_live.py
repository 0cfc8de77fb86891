"""Opt-in, as it spends tokens on a live service: set TURNFSM_LIVE=1 and a key."""

import os

import pytest

from tests.support import build, interrupt_on, turn
from turnfsm.fsm import ToolCallRequest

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

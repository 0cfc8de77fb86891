"""Each library at its defaults, behind one shape: `stream` yields a turn's text."""

import contextlib
import uuid

from common import lookup

SPEC = {
    "name": "lookup",
    "description": lookup.__doc__,
    "parameters": {"type": "object", "properties": {"size": {"type": "integer"}}},
}


async def run_spec(name, args):
    return {"result": await lookup(**args)}


async def say(contender, key, prompt="hi"):
    text = "".join([chunk async for chunk in contender.stream(key, prompt)])
    assert text, "a turn gave no answer"
    return text


class Turnfsm:
    def __init__(self, tools, **options):
        from turnfsm.executor.antigravity import AntigravityExecutor

        self.executor = AntigravityExecutor(tool_executor=run_spec, **options)
        self.tools = [SPEC] * tools
        self.close, self.interrupt = self.executor.close, self.executor.interrupt_session

    async def stream(self, key, prompt):
        messages = [{"role": "user", "content": prompt, "session_id": key}]
        async for event in self.executor.run_turn(messages, self.tools, ""):
            assert type(event).__name__ != "ExecutorError", event
            if type(event).__name__ == "TextChunk":
                yield event.text


class Omnigent(Turnfsm):
    def __init__(self, tools):
        import google.antigravity  # noqa: F401 (it would import this in its first turn)
        from omnigent.inner.antigravity_executor import AntigravityExecutor

        self.executor, self.tools = AntigravityExecutor(), [SPEC] * tools
        self.executor._tool_executor = run_spec
        self.close, self.interrupt = self.executor.close, self.executor.interrupt_session


class AgUi:
    interrupt = None  # it has no stop call: a client can only hang up

    def __init__(self, tools):
        from ag_ui.core import RunAgentInput
        from ag_ui_antigravity import AntigravityAgent

        self.agent, self.input = AntigravityAgent(tools=[lookup] * tools), RunAgentInput
        self.close = self.agent.close

    async def stream(self, key, prompt):
        messages = [{"id": uuid.uuid4().hex, "role": "user", "content": prompt}]
        unused = {"state": {}, "tools": [], "context": [], "forwarded_props": {}}
        run = self.input(thread_id=key, run_id=uuid.uuid4().hex, messages=messages, **unused)
        async with contextlib.aclosing(self.agent.run(run)) as events:
            async for event in events:
                assert event.type != "RUN_ERROR", event
                if event.type == "TEXT_MESSAGE_CONTENT":
                    yield event.delta


class BareSdk:
    def __init__(self, tools):
        from google import antigravity

        self.sdk, self.tools, self.agents = antigravity, [lookup] * tools, {}
        self.stack = contextlib.AsyncExitStack()
        self.close = self.stack.aclose

    def settings(self):
        return {}

    async def stream(self, key, prompt):
        if key not in self.agents:
            agent = self.sdk.Agent(self.sdk.LocalAgentConfig(tools=self.tools, **self.settings()))
            self.agents[key] = await self.stack.enter_async_context(agent)
        conversation = self.agents[key].conversation
        await conversation.send(prompt)
        with contextlib.suppress(self.sdk.types.AntigravityCancelledError):
            async for step in conversation.receive_steps():
                if step.content_delta and (step.source, step.target) == ("MODEL", "TARGET_USER"):
                    yield step.content_delta

    async def interrupt(self, key):
        await self.agents[key].conversation.cancel()


class LeanSdk(BareSdk):
    """The bare SDK, configured as turnfsm configures it."""

    def settings(self):
        return {
            "capabilities": self.sdk.types.CapabilitiesConfig(
                enabled_tools=[], enable_subagents=False
            ),
            "system_instructions": self.sdk.types.CustomSystemInstructions(text=""),
            "policies": [],
            "workspaces": [],
        }


CONTENDERS = {
    "turnfsm": Turnfsm,
    "Omnigent": Omnigent,
    "ag-ui-antigravity": AgUi,
    "bare SDK": BareSdk,
    "bare SDK, set as ours": LeanSdk,
}
PEERS = ("Omnigent", "ag-ui-antigravity")

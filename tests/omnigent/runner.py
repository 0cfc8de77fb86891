"""Plays the part of Omnigent's runner: the HTTP client of a harness's app."""

import asyncio
import contextlib
import json
import socket

import httpx
import uvicorn

from tests.support import eventually

EVENTS = "/v1/sessions/c1/events"


class Stream(list):
    def of(self, kind):
        return [event for event in self if event["type"] == kind]

    def items(self, kind):
        done = self.of("response.output_item.done")
        return [event["item"] for event in done if event["item"]["type"] == kind]

    @property
    def text(self):
        return "".join(event["delta"] for event in self.of("response.output_text.delta"))

    @property
    def response(self):
        return self[-1]["response"]

    @property
    def status(self):
        return self.response["status"]

    @property
    def phases(self):
        return [event["phase"] for event in self.of("policy_evaluation.requested")]


class Runner:
    def __init__(self, client):
        self._client = client

    async def post(self, kind, **fields):
        (await self._client.post(EVENTS, json={"type": kind, **fields})).raise_for_status()

    async def turn(self, content="hi", *, output=None, verdicts=None, each=None, **fields):
        """Answers dispatched calls with `output`, and policy requests by phase, or with ALLOW."""
        body = {"type": "message", "role": "user", "model": "agent", "content": content, **fields}
        stream = Stream()
        async with self._client.stream("POST", EVENTS, json=body) as response:
            response.raise_for_status()
            async for line in response.aiter_lines():
                if line.startswith("data: "):
                    stream.append(event := json.loads(line.removeprefix("data: ")))
                    await self._answer(event, output, verdicts or {})
                    if each:
                        await each(event)
        return stream

    async def _answer(self, event, output, verdicts):
        if event["type"] == "policy_evaluation.requested":
            action = f"POLICY_ACTION_{verdicts.get(event['phase'], 'ALLOW')}"
            await self.post(
                "policy_verdict", evaluation_id=event["evaluation_id"], action=action, reason="rule"
            )
        elif is_dispatch(event) and output:
            await self.post("tool_result", call_id=event["item"]["call_id"], output=output)


def is_dispatch(event):
    return event.get("item", {}).get("status") == "action_required"


@contextlib.asynccontextmanager
async def serving(app):
    app.state.conversation_id = "c1"
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listener]))
        try:
            await eventually(lambda: server.started)
            async with httpx.AsyncClient(base_url=url, timeout=60) as client:
                yield Runner(client)
        finally:
            server.should_exit = True
            await task

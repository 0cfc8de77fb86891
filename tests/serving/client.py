"""A client of the HTTP protocol, which checks the shape of every stream."""

import json

from httpx_sse import aconnect_sse

TOKEN = "the-token"
TERMINALS = ("response.completed", "response.failed", "response.cancelled")


def message(content="hi", **fields):
    return {"type": "message", "role": "user", "model": "agent", "content": content, **fields}


class Stream(list):
    def of(self, kind):
        return [frame for frame in self if frame["type"] == kind]

    @property
    def text(self):
        return "".join(frame["delta"] for frame in self.of("response.output_text.delta"))

    @property
    def items(self):
        return [frame["item"] for frame in self.of("response.output_item.done")]

    @property
    def outputs(self):
        return [item["output"] for item in self.items if item["type"] == "function_call_output"]

    @property
    def end(self):
        return self[-1]["response"]


class Client:
    def __init__(self, http):
        self.http = http

    async def post(self, kind, key="s", **fields):
        response = await self.http.post(f"/v1/sessions/{key}/events", json={"type": kind, **fields})
        return response.status_code

    def open(self, body, key="s"):
        return aconnect_sse(
            self.http, "POST", f"/v1/sessions/{key}/events", content=json.dumps(body)
        )

    async def turn(self, content="hi", key="s", each=None, **fields):
        frames = Stream()
        async with self.open(message(content, **fields), key) as source:
            async for event in source.aiter_sse():
                frames.append(event.json())
                assert frames[-1]["type"] == event.event and None not in frames[-1].values()
                if each:
                    await each(frames[-1])
        assert [frame["sequence_number"] for frame in frames] == list(range(len(frames)))
        assert [frame["type"] for frame in frames[:2]] == [
            "response.created",
            "response.in_progress",
        ]
        assert [frame for frame in frames if frame["type"] in TERMINALS] == frames[-1:]
        calls = [item["call_id"] for item in frames.items if item.get("status") == "in_progress"]
        outputs = [item["call_id"] for item in frames.items if "output" in item]
        assert sorted(calls) == sorted(outputs)
        return frames

"""Mends providers' streams before the SDK reads them.

The private names of `agents` and `openai` that we use are all here.
"""

from collections.abc import AsyncIterator
from typing import Any

from agents import OpenAIChatCompletionsModel
from openai import AsyncOpenAI, AsyncStream
from openai._streaming import ServerSentEvent, SSEDecoder
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletionChunk

from turnfsm.mapping.errors import require_stream
from turnfsm.mapping.messages import is_text_block


class _NoBlankFrames(SSEDecoder):
    """Gateways send an empty `data:` as a keep-alive, which the client would parse as JSON."""

    def decode(self, line: str) -> ServerSentEvent | None:
        require_stream(line)
        event = super().decode(line)
        return event if event and event.data.strip() else None


def tolerate_keep_alives(client: AsyncOpenAI) -> None:
    client._make_sse_decoder = _NoBlankFrames  # type: ignore[method-assign]


class ChatModel(OpenAIChatCompletionsModel):
    """Serves one conversation, as it notes how its last stream ended: the SDK does not say."""

    finish_reason: str | None = None
    usage: CompletionUsage | None = None

    async def _fetch_response(self, *args: Any, **kwargs: Any) -> Any:
        self.finish_reason = self.usage = None
        response, stream = await super()._fetch_response(*args, **kwargs)
        return response, self._mended(stream)

    async def _mended(
        self, stream: AsyncStream[ChatCompletionChunk]
    ) -> AsyncIterator[ChatCompletionChunk]:
        async with stream:
            async for chunk in stream:
                self.usage = chunk.usage or self.usage
                for choice in chunk.choices or ():
                    self.finish_reason = choice.finish_reason or self.finish_reason
                    blocks: object = choice.delta and choice.delta.content
                    if isinstance(blocks, list):  # reasoning models send blocks of several kinds
                        choice.delta.content = "".join(
                            b["text"] for b in blocks if is_text_block(b)
                        )
                yield chunk

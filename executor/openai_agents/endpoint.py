"""Carries requests through an `openai` client, which has the address and the credentials."""

import json
from collections.abc import AsyncGenerator, Mapping
from typing import Any

import httpx2
import openai

from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode
from turnfsm.mapping.providers.chat import Chat
from turnfsm.mapping.providers.errors import StaleConnection, from_response
from turnfsm.mapping.providers.protocol import Protocol
from turnfsm.mapping.text import describe

_HUNG_UP = (httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError)


class ClientEndpoint:
    def __init__(self, client: openai.AsyncOpenAI, protocol: Protocol) -> None:
        self.protocol = protocol
        self._client = client
        self._path = "/chat/completions" if isinstance(protocol, Chat) else "/responses"

    async def post(self, body: bytes, headers: Mapping[str, str]) -> AsyncGenerator[bytes, None]:
        # Azure's client finds the deployment in the body, so it must be able to read that.
        is_azure = isinstance(self._client, openai.AsyncAzureOpenAI)
        payload: dict[str, Any] = {"body": json.loads(body)} if is_azure else {"content": body}
        try:
            stream = await self._client.post(
                self._path,
                cast_to=object,
                options={"headers": headers},
                stream=True,
                stream_cls=openai.AsyncStream[object],
                **payload,
            )
            async with stream:
                async for chunk in stream.response.aiter_bytes():
                    yield chunk
        except Failure:
            raise
        except Exception as error:
            raise _classify(error) from error


def _classify(error: Exception) -> Failure:
    cause = error.__cause__
    match error:
        case _ if isinstance(cause, Failure):  # our own, from a credential callback
            return cause
        case openai.APITimeoutError() | httpx2.TimeoutException():
            return Failure(ErrorCode.TIMEOUT, describe(error))
        case openai.APIConnectionError():
            message = f"{describe(cause or error)} ({error.request.url.host})"
            if isinstance(cause, _HUNG_UP):
                return StaleConnection(message)
            return Failure(ErrorCode.CONNECTION_ERROR, message)
        case openai.APIStatusError():
            body = error.body if isinstance(error.body, str) else json.dumps(error.body)
            text = error.response.text if error.response.is_stream_consumed else body
            return from_response(error.status_code, error.response.headers, text)
    return Failure(ErrorCode.CONNECTION_ERROR, describe(error))

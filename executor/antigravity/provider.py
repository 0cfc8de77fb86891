"""The relay's other side: kept-alive connections to the provider, and its credentials."""

import asyncio
import io
import os
import re
import urllib.request
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Any

import aiohttp
from attrs import frozen
from yarl import URL

from turnfsm.executor.antigravity.options import AntigravityOptions
from turnfsm.executor.callbacks import invoke
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode
from turnfsm.mapping.providers.errors import StaleConnection, from_response
from turnfsm.mapping.providers.protocol import Protocol
from turnfsm.mapping.text import describe

_GEMINI = "https://generativelanguage.googleapis.com"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_KEY = "x-goog-api-key"
_LONGEST_ERROR = 2**20


@frozen
class HttpEndpoint:
    protocol: Protocol
    url: URL
    credentials: Callable[[], Awaitable[dict[str, str]]]
    forget_credentials: Callable[[], None]
    client: aiohttp.ClientSession

    async def post(self, body: bytes, headers: Mapping[str, str]) -> AsyncGenerator[bytes, None]:
        given = (*(await self.credentials()).items(), *headers.items())
        headers = {"content-type": "application/json", **{k.lower(): v for k, v in given}}
        reply = None
        try:
            async with self.client.post(
                self.url,
                data=body if len(body) < 2**20 else io.BytesIO(body),  # that is sent in pieces
                headers=headers,
                proxy=_proxy_for(self.url),
                allow_redirects=False,  # the key would go along
            ) as reply:
                if reply.status == 401:  # a token can be revoked before it expires
                    self.forget_credentials()
                if reply.status >= 300:
                    raise from_response(reply.status, reply.headers, await _error_text(reply))
                async for chunk in reply.content.iter_any():
                    yield chunk
        except aiohttp.ClientResponseError as error:  # its text has a URL, and any password in it
            raise Failure(ErrorCode.CONNECTION_ERROR, f"{error.status}: {error.message}") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            hung_up = isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientOSError)
            if reply is None and hung_up and not isinstance(error, aiohttp.ClientConnectorError):
                raise StaleConnection(describe(error)) from None
            raise Failure(ErrorCode.CONNECTION_ERROR, describe(error)) from None


class Provider:
    def __init__(self, options: AntigravityOptions) -> None:
        self.secrets: deque[str] = deque(maxlen=64)  # tokens rotate
        self._options = options
        self._client: aiohttp.ClientSession | None = None
        self._credentials: Any = None
        self._refreshing = asyncio.Lock()

    def endpoint(self, protocol: Protocol) -> HttpEndpoint:
        self._client = self._client or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),  # time limits are the turn's
        )
        url = self._url(protocol.model)
        return HttpEndpoint(protocol, url, self._headers, self._forget_credentials, self._client)

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    def _url(self, model: str) -> URL:
        options = self._options
        if options.api == "chat":
            base = URL(options.url or "")
            path = f"{base.path.rstrip('/') or '/v1'}/chat/completions"
            return base.with_path(path, keep_query=True)
        if options.vertex:
            vertex = options.vertex_endpoint()
            base = URL(options.url or _vertex_host(vertex.location))
            resource = f"v1beta1/{_vertex_resource(model, vertex.project, vertex.location)}"
        else:
            base = URL(options.url or _GEMINI)
            is_path = model.startswith(("models/", "tunedModels/"))
            resource = f"v1beta/{model if is_path else f'models/{model}'}"
        path = f"{base.path.rstrip('/')}/{resource}:streamGenerateContent"
        return base.with_path(path, keep_query=True).update_query(alt="sse")

    async def _headers(self) -> dict[str, str]:
        options = self._options
        if key := self._remember((options.key or "").strip()):
            return {"Authorization": f"Bearer {key}"} if options.api == "chat" else {_KEY: key}
        # A gateway gets a token only if the host has named the credentials.
        if options.vertex and (not options.url or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")):
            async with self._refreshing:
                if not (self._credentials and self._credentials.valid):
                    self._credentials = await invoke(_refreshed, self._credentials)
                    self._remember(self._credentials.token)
            headers: dict[str, str] = {}
            self._credentials.apply(headers)
            return headers
        return {}

    def _forget_credentials(self) -> None:
        self._credentials = None

    def _remember(self, secret: str) -> str:
        if secret and secret not in self.secrets:
            self.secrets.append(secret)
        return secret


def _refreshed(credentials: Any) -> Any:
    import google.auth.exceptions  # only here, as it is slow to import
    import google.auth.transport.requests

    try:
        credentials = credentials or google.auth.default([_SCOPE])[0]
        transport = google.auth.transport.requests.Request()
        with transport.session:
            credentials.refresh(transport)
    except google.auth.exceptions.GoogleAuthError as error:
        passing = error.retryable or isinstance(error, google.auth.exceptions.TransportError)
        code = ErrorCode.CONNECTION_ERROR if passing else ErrorCode.AUTHENTICATION_ERROR
        raise Failure(code, f"Google gave no credentials. {describe(error)}") from None
    except (TypeError, ValueError):  # from a page in place of JSON, such as a proxy's
        message = "Google gave no credentials. The token endpoint's answer cannot be read."
        raise Failure(ErrorCode.AUTHENTICATION_ERROR, message) from None
    return credentials


def _vertex_host(location: str | None) -> str:
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    region = "" if location in (None, "global") else f"{location}-"
    return f"https://{region}aiplatform.googleapis.com"


def _vertex_resource(model: str, project: str | None, location: str | None) -> str:
    if model.startswith("projects/"):
        return model
    if not model.startswith(("publishers/", "models/")):
        publisher, _, name = model.rpartition("/")
        model = f"publishers/{publisher or 'google'}/models/{name}"
    return f"projects/{project}/locations/{location}/{model}" if project and location else model


async def _error_text(reply: aiohttp.ClientResponse) -> str:
    try:
        body = await reply.content.readexactly(_LONGEST_ERROR)
    except asyncio.IncompleteReadError as short:
        body = short.partial
    return body.decode(errors="replace")


def _proxy_for(url: URL) -> str | None:
    host = url.host or ""
    if re.fullmatch(r"localhost|127\.[\d.]+|::1", host) or urllib.request.proxy_bypass(host):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy

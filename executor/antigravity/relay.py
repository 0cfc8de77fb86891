"""A loopback relay between one conversation and a Chat Completions server.

Left to itself, the harness sends such a server no key and no settings, and takes a stream that
ends early, or with an error, for a whole reply.
"""

import io
import re
import secrets
import urllib.request
from collections.abc import Callable

import aiohttp
from aiohttp import web
from yarl import URL

from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.turn import Failure
from turnfsm.mapping.antigravity.chat import amended, data_of, finishes_reply
from turnfsm.mapping.errors import from_http, unfinished
from turnfsm.mapping.settings import Settings
from turnfsm.mapping.text import describe

_LONGEST_LINE = 2**24  # some servers send a whole tool call as one


class Relay:
    def __init__(self, base_url: str, key: str | None, settings: Settings) -> None:
        self.failure: Failure | None = None  # of the last request; the harness only sees a hang-up
        self.on_chunk: Callable[[], None] = lambda: None
        base = URL(base_url)
        path = f"{base.path.rstrip('/') or '/v1'}/chat/completions"
        self._url = base.with_path(path, keep_query=True)
        self._settings = settings
        self._secret = secrets.token_hex()  # other users of this machine can reach the port
        self._client = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {key.strip()}"} if key else None,
            connector=aiohttp.TCPConnector(force_close=True),  # nothing retries a stale connection
            timeout=aiohttp.ClientTimeout(),  # time limits are the driver's
            read_bufsize=_LONGEST_LINE,
            proxy=_proxy_for(base),
        )
        app = web.Application(client_max_size=0)
        app.router.add_post(f"/{self._secret}/v1/chat/completions", self._answer)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True)

    async def start(self) -> str:
        """Returns the base URL for the harness."""
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/{self._secret}"

    async def close(self) -> None:
        await self._client.close()
        await self._runner.cleanup()

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.failure = None
        try:
            await self._pass_on(request, stream)
        except Failure as failure:
            self.failure = failure
        except aiohttp.ClientResponseError as error:  # its text has a URL, and any password in it
            self.failure = Failure(ErrorCode.CONNECTION_ERROR, f"{error.status}: {error.message}")
        except Exception as error:
            self.failure = Failure(ErrorCode.CONNECTION_ERROR, describe(error))
        if self.failure and request.transport:
            request.transport.close()
        return stream

    async def _pass_on(self, request: web.Request, stream: web.StreamResponse) -> None:
        body = io.BytesIO(amended(await request.read(), self._settings))
        headers = {"Content-Type": "application/json"}
        async with self._client.post(self._url, data=body, headers=headers) as reply:
            if not reply.ok:
                text = await reply.text(errors="replace")
                raise from_http(reply.status, f"HTTP {reply.status}: {text}")
            await stream.prepare(request)
            last_chunk = b""
            async for line in reply.content:
                if (data := data_of(line)) == b"[DONE]":
                    break
                if data:
                    self.on_chunk()
                    if finishes_reply(data):  # it waits, or the harness may miss the usage after it
                        data, last_chunk = last_chunk, data
                if data:
                    await stream.write(b"data: %s\n\n" % data)
        if not last_chunk:
            raise unfinished(None)
        await stream.write(b"data: %s\n\n" % last_chunk)


def _proxy_for(url: URL) -> str | None:
    host, proxies = url.host or "", urllib.request.getproxies()
    direct = re.fullmatch(r"localhost|127\.[\d.]+|::1", host) or urllib.request.proxy_bypass(host)
    proxy = None if direct else proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy

"""Which provider to call, and with what credentials."""

import asyncio
import contextlib
import os
import signal
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Literal

from openai import AsyncOpenAI

from turnfsm.executor.callbacks import invoke
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode
from turnfsm.mapping.errors import invalid, require_usable

Route = Literal["client", "command", "key", "databricks"]
_OPENAI = "https://api.openai.com/v1"
Token = Callable[[], Awaitable[str]]


class Clients:
    def __init__(
        self,
        client: AsyncOpenAI | None,
        api_key: str | None,
        base_url: str | None,
        token_command: str | None,
        profile: str | None,
    ) -> None:
        self.secrets: deque[str] = deque(maxlen=64)  # tokens rotate
        self._given = client
        self._api_key = api_key
        self._base_url = base_url
        self._token_command = token_command
        self._profile = profile
        self._built: dict[Route, AsyncOpenAI] = {}
        self._building = asyncio.Lock()

    def route(self, model: str | None) -> Route:
        """The first that applies. One that then fails never gives way to another provider."""
        require_usable(self._api_key, self._base_url)
        if self._given:
            return "client"
        if self._token_command is not None:
            if not (self._token_command and self._base_url):
                raise invalid("A gateway needs both a token_command and a base_url.")
            return "command"
        if self._api_key:
            return "key"
        if self._profile:
            return "databricks"
        if self._url() or os.environ.get("OPENAI_API_KEY"):
            return "key"
        if model and model.startswith("databricks-"):
            return "databricks"
        advice = "Set OPENAI_API_KEY or OPENAI_BASE_URL, or pass api_key= or databricks_profile=."
        raise Failure(ErrorCode.AUTHENTICATION_ERROR, f"There are no credentials. {advice}")

    async def get(self, model: str | None) -> AsyncOpenAI:
        route = self.route(model)
        async with self._building:
            if route not in self._built:
                # Loading certificates would stall the loop.
                self._built[route] = await invoke(self._build, route)
        return self._built[route]

    async def close(self) -> None:
        for route, client in self._built.items():
            if route != "client":  # that one shares the host's connections
                await client.close()

    def _build(self, route: Route) -> AsyncOpenAI:
        url: str | None
        key: str | Token
        if self._given:
            self._remember(self._given.api_key)
            client = self._given.with_options(max_retries=0)
        else:
            if route == "databricks":
                url, key = self._databricks()
            elif route == "command":
                url, key = self._base_url, self._run_token_command
            else:
                given = self._api_key or os.environ.get("OPENAI_API_KEY", "")
                url, key = self._url() or _OPENAI, self._remember(given.strip()) or "none"
            # Retries and time limits are the driver's.
            client = AsyncOpenAI(api_key=key, base_url=url, max_retries=0, timeout=None)
        return client

    def _url(self) -> str | None:
        return self._base_url or os.environ.get("OPENAI_BASE_URL") or None

    def _remember(self, secret: str) -> str:
        if secret and secret not in self.secrets:
            self.secrets.append(secret)
        return secret

    def _databricks(self) -> tuple[str, Token]:
        try:
            from databricks.sdk.config import Config
        except ImportError:
            message = (
                "Databricks needs its SDK. In turnfsm's folder, run: pip install '.[databricks]'"
            )
            raise Failure(ErrorCode.AUTHENTICATION_ERROR, message) from None
        # The SDK's own errors can quote credentials, so their text is not passed on.
        login = "databricks auth login" + (f" -p {self._profile}" if self._profile else "")
        message = f"Databricks gave no credentials. Run: {login}"
        try:
            config = Config(profile=self._profile)
        except Exception:
            raise Failure(ErrorCode.AUTHENTICATION_ERROR, message) from None

        async def token() -> str:
            try:
                header: str = (await invoke(config.authenticate))["Authorization"]
            except Exception:
                raise Failure(ErrorCode.AUTHENTICATION_ERROR, message) from None
            return self._remember(header.removeprefix("Bearer "))

        return self._base_url or f"{config.host}/ai-gateway/openai/v1", token

    async def _run_token_command(self) -> str:
        assert self._token_command
        process = await asyncio.create_subprocess_shell(
            self._token_command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            output, _ = await process.communicate()
        except asyncio.CancelledError:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            raise
        token = output.decode("ascii", "replace").strip()
        if process.returncode or not (token and token.isascii() and token.isprintable()):
            message = (
                f"The token_command must print one token; its exit code was {process.returncode}."
            )
            raise Failure(ErrorCode.AUTHENTICATION_ERROR, message)
        return self._remember(token)

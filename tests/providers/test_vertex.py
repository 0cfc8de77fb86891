"""Vertex with default credentials: a service account whose token address is a mock."""

import json
import socket
from collections import deque

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from tests.providers.support import GEMINI
from tests.support import contents, harnesses, next_request, turn
from turnfsm.executor import Limits
from turnfsm.executor.testing import HttpError
from turnfsm.fsm import ModelRetry

pytestmark = pytest.mark.parametrize("backend", GEMINI)


class TokenService:
    def __init__(self):
        self.claims, self.answers, self.lifetime = [], deque(), 3600

    async def answer(self, request):
        self.claims.append(jwt.decode((await request.post())["assertion"], verify=False))
        if self.answers:
            return self.answers.popleft()
        token = f"ya29.token-{len(self.claims)}"
        return web.json_response({"access_token": token, "expires_in": self.lifetime})


@pytest.fixture(scope="module")
def private_key():
    key, form = rsa.generate_private_key(65537, 2048), serialization.PrivateFormat.PKCS8
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())


@pytest.fixture
def write_account(private_key, tmp_path, monkeypatch):
    """With this variable set, Google's library looks nowhere else, even if the file is bad."""
    path = tmp_path / "account.json"
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
    account = {
        "type": "service_account",
        "project_id": "shop",
        "client_email": "agent@shop.invalid",
        "private_key": private_key.decode(),
    }
    return lambda token_uri: path.write_text(json.dumps({**account, "token_uri": token_uri}))


@pytest.fixture
async def tokens(write_account):
    service, app = TokenService(), web.Application()
    app.router.add_post("/token", service.answer)
    async with TestServer(app, host="127.0.0.1") as server:
        write_account(str(server.make_url("/token")))
        yield service


@pytest.fixture
def executor(make, write_account, tmp_path):
    limits = Limits(retries=1, first_backoff=0.001)
    place = {"vertex": True, "project": "shop", "location": "europe-west4"}
    return make(api_key=None, limits=limits, state_dir=tmp_path / "state", **place)


async def test_one_token_serves_many_requests(executor, model, tokens):
    for _ in range(2):
        request = await next_request(executor, model)
        assert request.headers["authorization"] == "Bearer ya29.token-1"
    assert "x-goog-api-key" not in request.headers
    assert request.path.startswith("/v1beta1/projects/shop/locations/europe-west4/publishers/")
    (claims,) = tokens.claims
    assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"


async def test_a_token_that_has_expired_is_replaced(executor, model, tokens):
    tokens.lifetime = 0
    await next_request(executor, model)
    tokens.lifetime = 3600
    for _ in range(2):
        request = await next_request(executor, model)
        assert request.headers["authorization"] == "Bearer ya29.token-2"


async def test_a_token_that_vertex_refuses_is_not_shown_or_used_again(executor, model, tokens):
    model.add(HttpError(401, "ya29.token-1 has been revoked"))
    error = (await turn(executor)).error
    assert error.code == "authentication_error"
    assert "revoked" in error.message and "ya29" not in error.message
    assert (await next_request(executor, model)).headers["authorization"] == "Bearer ya29.token-2"


async def test_the_harness_and_the_store_never_see_credentials(
    executor, model, tokens, temp, tmp_path
):
    model.add(HttpError(503, "ya29.token-1 is fine, but we are not"), "ok")
    assert "ya29" not in repr(await turn(executor))
    (harness,) = harnesses()
    seen = str([harness.environ(), harness.cmdline()])
    assert "ya29" not in seen and "account.json" not in seen
    assert b"ya29" not in contents(temp) + contents(tmp_path / "state")


@pytest.mark.parametrize(
    ("status", "body"),
    [(400, '{"error": "invalid_grant"}'), (200, "{}"), (200, "<p>Please log in</p>")],
    ids=["refused", "no token", "a page"],
)
async def test_a_token_endpoint_that_gives_no_token(executor, model, tokens, status, body):
    tokens.answers.append(web.Response(status=status, text=body))
    error = (await turn(executor, "the question")).error
    assert (error.code, len(tokens.claims), model.requests) == ("authentication_error", 1, [])
    assert "the question" in (await next_request(executor, model)).text


async def test_a_token_endpoint_that_is_down_is_tried_again(executor, model, write_account):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        write_account(f"http://127.0.0.1:{unused.getsockname()[1]}/token")
        events = await turn(executor)
    assert (events.error.code, len(events.of(ModelRetry))) == ("connection_error", 1)
    assert not model.requests


async def test_a_file_that_is_missing(executor, model):
    error = (await turn(executor)).error
    assert error.code == "authentication_error" and "account.json" in error.message

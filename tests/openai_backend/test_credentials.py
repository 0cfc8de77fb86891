import sys

import pytest
from aiohttp import web
from openai import AsyncOpenAI

from tests.support import next_request, turn
from turnfsm.executor.testing import HttpError


@pytest.fixture
def bare(make):
    return lambda **options: make(**{"api_key": None, "base_url": None, **options})


@pytest.fixture(autouse=True)
def profiles(monkeypatch, tmp_path):
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(tmp_path / "databrickscfg"))
    monkeypatch.setenv("DATABRICKS_AUTH_TYPE", "pat")  # so that it probes no cloud
    return tmp_path / "databrickscfg"


def bearer(request):
    return request.headers["authorization"].removeprefix("Bearer ")


async def test_the_environment_and_what_beats_it(bare, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/env")
    request = await next_request(bare(), model)
    assert request.path.startswith("/env/") and bearer(request) == "none"
    monkeypatch.setenv("OPENAI_API_KEY", "from-env")
    assert bearer(await next_request(bare(), model)) == "from-env"
    request = await next_request(bare(api_key="given", databricks_profile="unused"), model)
    assert request.path.startswith("/env/") and bearer(request) == "given"


async def test_a_hosts_client_is_used_and_left_open(make, model):
    async with AsyncOpenAI(api_key="the hosts", base_url=f"{model.url}/own") as client:
        async with make(client=client) as executor:
            request = await next_request(executor, model)
        assert request.path.startswith("/own/") and bearer(request) == "the hosts"
        assert not client.is_closed() and client.max_retries == 2


async def test_a_token_command_runs_for_each_request(bare, model, tmp_path):
    command = f"echo >> {tmp_path}/runs; echo secret-token-$(wc -l < {tmp_path}/runs)"
    executor = bare(token_command=command, base_url=f"{model.url}/ai-gateway/v1")
    requests = [await next_request(executor, model) for _ in range(2)]
    assert list(map(bearer, requests)) == ["secret-token-1", "secret-token-2"]
    assert requests[0].body["model"].startswith("databricks-")
    model.add(HttpError(401, "secret-token-3 is wrong"))
    assert "secret-token" not in (await turn(executor)).error.message


async def test_a_token_command_that_cannot_serve(bare, model):
    assert "base_url" in (await turn(bare(token_command="true"))).error.message
    error = (await turn(bare(token_command="echo secret; exit 3", base_url=model.url))).error
    assert error.code == "authentication_error" and "3" in error.message
    assert "secret" not in error.message and not model.requests


async def test_a_databricks_profile_beats_the_environment(bare, model, profiles, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/env")
    profiles.write_text(f"[work]\nhost = {model.url}\ntoken = dapi-token\n")
    request = await next_request(bare(databricks_profile="work"), model)
    assert request.path.startswith("/ai-gateway/openai/v1/") and bearer(request) == "dapi-token"
    assert request.body["model"] == "databricks-gpt-5-5"


async def test_a_databricks_model_uses_ambient_credentials(bare, model, monkeypatch):
    monkeypatch.setenv("DATABRICKS_HOST", model.url)
    monkeypatch.setenv("DATABRICKS_TOKEN", "ambient")
    assert bearer(await next_request(bare(model="databricks-x"), model)) == "ambient"


async def test_databricks_tokens_are_refreshed_and_a_failure_says_how_to_log_in(
    bare, model, profiles, monkeypatch, unused_tcp_port
):
    host, tokens = f"http://127.0.0.1:{unused_tcp_port}", [str(n) for n in range(99)]

    async def workspace(request):
        if request.method == "GET":
            return web.json_response(
                dict.fromkeys(["oidc_endpoint", "authorization_endpoint", "token_endpoint"], host)
            )
        if not tokens:
            return web.json_response({"error": "x", "error_description": "a secret"}, status=400)
        return web.json_response(
            {"access_token": tokens.pop(0), "token_type": "Bearer", "expires_in": 0}
        )

    runner = web.ServerRunner(web.Server(workspace), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", unused_tcp_port).start()
    monkeypatch.setenv("DATABRICKS_AUTH_TYPE", "oauth-m2m")
    profiles.write_text(f"[work]\nhost = {host}\nclient_id = i\nclient_secret = s\n")
    executor = bare(databricks_profile="work", base_url=model.url)
    try:
        first, second = [int(bearer(await next_request(executor, model))) for _ in range(2)]
        assert first < second
        tokens.clear()
        error = (await turn(executor)).error
    finally:
        await runner.cleanup()
    assert error.code == "authentication_error" and "databricks auth login -p work" in error.message
    assert "secret" not in error.message


@pytest.mark.parametrize(
    ("installed", "advice"), [(True, "login -p gone"), (False, "[databricks]")]
)
async def test_a_failing_profile_never_falls_through(bare, model, monkeypatch, installed, advice):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    if not installed:
        monkeypatch.setitem(sys.modules, "databricks.sdk.config", None)
    error = (await turn(bare(databricks_profile="gone"))).error
    assert error.code == "authentication_error" and advice in error.message and not model.requests

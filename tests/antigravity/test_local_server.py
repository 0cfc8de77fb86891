import asyncio
import socket

import psutil
import pytest

from tests.support import KEY, PNG, image, next_request, turn, user
from turnfsm.executor import ExecutorConfig, Limits
from turnfsm.executor.testing import Call, Finish, HttpError, Raw, Spend


@pytest.fixture
def make_local(make, model):
    defaults = {"api": "chat", "model": "llama", "base_url": f"{model.url}/v1", "api_key": None}
    defaults["limits"] = Limits(retries=0)
    return lambda **options: make(**{**defaults, **options})


@pytest.fixture
def local(make_local):
    return make_local()


async def test_a_local_server_gets_chat_completions(local, model):
    def add(a: int, b: int):
        return a + b

    model.add(["So: ", Call("add", {"a": 2, "b": 3})], "5")
    events = await turn(local, [user([image()])], [add])
    assert (events.completion.result, events.response) == (5, "So: 5")
    assert events[-1].usage["total_tokens"] == 30
    first = model.requests[0]
    assert (first.path, first.body["model"]) == ("/v1/chat/completions", "llama")
    assert PNG in first.text


async def test_a_local_servers_errors_are_coded(local, model):
    model.add(HttpError(400, "the request exceeds the available context size"))
    assert (await turn(local, "too much")).error.code == "context_length_exceeded"
    assert "too much" not in (await next_request(local, model)).text


async def test_a_truncated_reply_fails_and_is_billed(local, model):
    model.add(["half", Finish("MAX_TOKENS"), Spend(1000, 500)])
    error = (await turn(local)).error
    assert (error.code, error.usage["total_tokens"]) == ("limit_exceeded", 1500)


async def test_an_error_line_of_an_older_llama_cpp(local, model):
    model.add(Raw(b'error: {"code":400,"message":"the request exceeds the available context"}\n\n'))
    assert (await turn(local)).error.code == "context_length_exceeded"


async def test_a_call_in_one_long_line(local, model):
    def size(text: str):
        return len(text)

    model.add(Call("size", {"text": "x" * 300_000}), "ok")
    assert (await turn(local, "hi", [size])).completion.result == 300_000


async def test_the_key_and_settings_are_sent_only_if_given(make_local, model, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "not for this server")
    plain = await next_request(make_local(), model)
    assert "authorization" not in plain.headers
    assert set(plain.body) == {"model", "messages", "stream", "stream_options", "store"}
    config = ExecutorConfig(extra={"max_tokens": 99, "reasoning_effort": "low"})
    full = await next_request(make_local(api_key=KEY), model, config=config)
    assert full.headers["authorization"] == f"Bearer {KEY}"
    assert (full.body["max_tokens"], full.body["reasoning_effort"]) == (99, "low")


@pytest.mark.parametrize(("given", "used"), [("", "/v1"), ("/v1/", "/v1"), ("/ai/x", "/ai/x")])
async def test_the_path(make_local, model, given, used):
    request = await next_request(make_local(base_url=model.url + given), model)
    assert request.path == f"{used}/chat/completions"


async def test_a_proxys_password_stays_out_of_errors(make_local, model, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", model.url.replace("//", "//bob:hunter2@"))
    error = (await turn(make_local(base_url="https://llama.invalid/v1"))).error
    assert error.code == "connection_error" and "hunter2" not in error.message


@pytest.mark.parametrize(("name", "scheme"), [("HTTP_PROXY", "http://"), ("all_proxy", "")])
async def test_a_proxy_serves_all_but_this_machine(make_local, model, monkeypatch, name, scheme):
    monkeypatch.setenv(name, model.url.replace("http://", scheme))
    request = await next_request(make_local(base_url="http://llama.invalid/v1"), model)
    assert request.headers["host"] == "llama.invalid"
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        absent = make_local(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        assert (await turn(absent)).error.code == "connection_error"
    assert len(model.requests) == 1


def listening():
    return {c.laddr.port for c in psutil.Process().net_connections() if c.status == "LISTEN"}


async def test_the_relay_serves_only_its_harness_and_closes_with_its_executor(make_local, model):
    before, local = listening(), make_local(api_key=KEY, sessions_per_process=1)
    await next_request(local, model)
    (port,) = listening() - before
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: h\r\nContent-Length: 2\r\n\r\n{}")
    assert b" 404 " in await reader.readline() and len(model.requests) == 1
    writer.close()
    await local.close()
    assert listening() == before


async def test_documents_and_long_prompts_reach_a_local_server(local, model):
    pdf = {"type": "input_file", "file_data": "data:application/pdf;base64,JVBERg=="}
    assert "JVBERg==" in (await next_request(local, model, [user([pdf])])).last
    assert (await next_request(local, model, "x" * 200_000)).last == "x" * 200_000

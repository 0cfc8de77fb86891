"""Approvals, order, files, errors and sub-agents, on every back end."""

import asyncio
import base64

import pytest

from tests.support import BACKENDS, PNG, image, in_order, next_request, turn
from turnfsm.executor import Approve, Deny, ExecutorConfig, File, Tool, current_call
from turnfsm.executor.testing import Call, Spend
from turnfsm.fsm import ToolCallComplete


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


def refund(amount: int):
    return f"refunded {amount}"


async def test_an_approver_can_edit_the_arguments_or_give_a_reason(make, model):
    answers = [Approve(), Approve({"amount": 5}), Approve({"amount": "all"}), Deny("Too much.")]

    async def approver(name, args):
        return answers.pop(0)

    model.add(*[Call("refund", {"amount": 90})] * 4, "ok")
    events = await turn(make(approver=approver), "hi", [refund])
    assert events.statuses == ["success", "success", "error", "blocked"]
    told = [request.last for request in model.requests[1:]]
    assert "refunded 90" in told[0] and "changed" not in told[0]
    assert in_order(told[1], 'changed the arguments to {"amount": 5}', "refunded 5")
    assert "approver gave invalid arguments" in told[2] and "Too much." in told[3]


async def test_a_tool_says_when_it_needs_approval(make, model):
    asked = []

    async def approver(name, args):
        asked.append((name, args["amount"]))
        return False

    tools = [
        Tool(refund, name="free", needs_approval=False),
        Tool(refund, name="large", needs_approval=lambda args: args["amount"] > 50),
        Tool(refund, name="always", needs_approval=True),
    ]
    calls = [("free", 99), ("large", 1), ("large", 99), ("always", 1)]
    model.add(*(Call(name, {"amount": amount}) for name, amount in calls), "ok")
    events = await turn(make(approver=approver), "hi", tools)
    assert (events.statuses, asked) == (["success"] * 2 + ["blocked"] * 2, calls[2:])
    assert "approver" in (await turn(make(), "hi", tools)).error.message


async def test_a_replys_calls_run_side_by_side(executor, model):
    barrier = asyncio.Barrier(8)

    async def meet(n: int):
        await barrier.wait()
        return f"met {n}"

    model.add([Call("meet", {"n": n}) for n in range(8)], "ok")
    assert (await turn(executor, "hi", [meet])).statuses == ["success"] * 8
    assert in_order(model.requests[1].text, *(f"met {n}" for n in range(8)))


@pytest.mark.parametrize("how", ["setting", "tool"])
async def test_calls_can_keep_their_order(executor, model, how):
    log = []

    async def work(n: int):
        log.append(n)
        await asyncio.sleep(0.01)
        log.append(n)

    config = ExecutorConfig(extra={"parallel_tool_calls": False} if how == "setting" else {})
    tools = [work, Tool(work, name="alone", sequential=how == "tool")]
    model.add([Call(name, {"n": n}) for n, name in enumerate(["work", "alone", "work"])], "ok")
    await turn(executor, "hi", tools, None, config)
    assert log == [0, 0, 1, 1, 2, 2]


async def test_a_tools_own_timeout(executor, model):
    async def dawdle():
        await asyncio.Event().wait()

    model.add(Call("dawdle"), "ok")
    events = await turn(executor, "hi", [Tool(dawdle, timeout=0.05)])
    assert "Tool.timeout" in events.completion.error


@pytest.mark.parametrize("picture", [File(base64.b64decode(PNG), name="chart.png"), image()])
async def test_the_model_sees_a_tools_files_as_such(executor, model, picture):
    result = ["the chart", picture, File(b"a,b\n1,2\n", "text/csv", "data.csv")]
    model.add(Call("plot"), "ok")
    events = await turn(executor, "hi", [Tool(lambda: result, name="plot")])
    assert events.completion.result is result
    await executor.close_session("s")
    text = (await next_request(executor, model)).text
    assert in_order(text, "the chart", "a,b\n1,2", PNG)
    assert f"image/png\n{PNG}" in text or f"data:image/png;base64,{PNG}" in text


async def test_an_exception_is_logged_and_told_without_credentials(make, model, caplog):
    def fetch(hide: bool):
        url = "postgresql://bob:p@ss@db/x or https://api.test/v1?page=2&api_key=hunter2"
        raise (PermissionError if hide else OSError)(f"cannot reach {url}")

    def on_tool_error(name, error):
        return f"{name} is down." if isinstance(error, PermissionError) else None

    model.add(Call("fetch", {"hide": False}), Call("fetch", {"hide": True}), "ok")
    events = await turn(make(on_tool_error=on_tool_error), "hi", [fetch])
    told = model.requests[-1].text + repr(events)
    assert "page=2" in told and not any(secret in told for secret in ("bob", "ss@", "hunter2"))
    assert events.of(ToolCallComplete)[1].error == "fetch is down."
    assert caplog.text.count("Traceback") == 2 and events[0].call_id in caplog.text


async def test_a_sub_agents_usage_joins_its_parents(make, model):
    executor = make(model="parent")

    async def delegate():
        inner = await turn(executor, "inner", config=ExecutorConfig("child"), session_id=None)
        current_call().add_usage(inner[-1].usage)

    model.add(Call("delegate"), ["inner reply", Spend(900, 100)], "ok")
    usage = (await turn(executor, "hi", [delegate]))[-1].usage
    assert (usage["total_tokens"], usage["context_tokens"], usage["model"]) == (1030, 15, "parent")
    assert (await executor.list_sessions())[0].usage == usage

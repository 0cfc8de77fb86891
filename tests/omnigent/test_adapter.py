"""Omnigent's real adapter, over a socket, around the real harness and the scripted model."""

import contextlib
import json
import sys

import pytest
from google.antigravity.types import McpStdioServer
from omnigent.inner import executor as theirs
from omnigent.llms._usage_observer import add_observer
from omnigent.runtime.harnesses._executor_adapter import ExecutorAdapter

from tests.omnigent.runner import is_dispatch, serving
from tests.support import ADD, assistant, harnesses, in_order, user
from turnfsm import fsm
from turnfsm.executor import Limits
from turnfsm.executor.omnigent import OmnigentExecutor
from turnfsm.executor.testing import Call, Gate, HttpError, Spend, Stall, Thought
from turnfsm.mapping.omnigent import translate

TOOLS = [{"type": "function", "function": ADD}]
ADDING = Call("add", {"a": 2, "b": 3})
MCP_SERVER = """
from mcp.server.fastmcp import FastMCP
server = FastMCP("sums")
@server.tool()
def add(a: int, b: int) -> int:
    return a + b
server.run()
"""


@pytest.fixture
async def host(make):
    async with contextlib.AsyncExitStack() as stack:

        async def start(**options):
            adapter = ExecutorAdapter(lambda: OmnigentExecutor(make(**options)))
            return await stack.enter_async_context(serving(adapter.build()))

        yield start
    assert not harnesses()  # Omnigent's own shutdown has closed the executor


@pytest.fixture
async def runner(host):
    return await host(limits=Limits(retries=1, first_backoff=0.01))


@pytest.fixture
async def reader(host, model, tmp_path):
    """A runner whose model reads a file with a built-in, and then calls a dispatched tool."""
    (tmp_path / "a.txt").write_text("the secret")
    model.add(Call("view_file", {"AbsolutePath": str(tmp_path / "a.txt")}), ADDING, "Done.")
    return await host(builtin_tools=["view_file"], workspace=tmp_path)


async def next_request(runner, model):
    model.replies.clear()
    model.add("still here")
    stream = await runner.turn("the next prompt")
    assert (stream.status, stream.text) == ("completed", "still here")
    return model.requests[-1].text


async def test_text_and_reasoning_after_a_retry(runner, model):
    model.add(HttpError(429), [Thought("Hm."), "It is ", "5."])
    settings = {"model_override": "gemini-x", "reasoning": {"effort": "low"}}
    stream = await runner.turn("2 + 3?", instructions="Be brief.", **settings)
    assert (stream.status, stream.text) == ("completed", "It is 5.")
    assert [event["delta"] for event in stream.of("response.reasoning_text.delta")] == ["Hm."]
    assert "gemini-x" in model.requests[-1].path
    assert "Be brief." in json.dumps(model.requests[-1].body)


async def test_a_dispatched_tool(runner, model):
    model.add(ADDING, "It is 5.")
    stream = await runner.turn(tools=TOOLS, output='{"sum": 5}')
    calls, (result,) = stream.items("function_call"), stream.items("function_call_output")
    assert calls[0]["status"] == "in_progress"
    assert {call["call_id"] for call in calls} == {result["call_id"]}
    assert json.loads(calls[0]["arguments"]) == {"a": 2, "b": 3}
    assert '"sum":5' in model.requests[1].last
    assert stream.phases == ["PHASE_LLM_REQUEST"]  # Omnigent polices this call on its own side
    assert (stream.status, stream.text) == ("completed", "It is 5.")


@pytest.mark.parametrize("output", [{"error": "disk full"}, {"blocked": True, "reason": "no way"}])
async def test_a_tool_that_fails_or_is_refused(runner, model, output):
    model.add(ADDING, "Sorry.")
    stream = await runner.turn(tools=TOOLS, output=json.dumps(output))
    assert [json.loads(item["output"]) for item in stream.items("function_call_output")] == [output]
    assert list(output.values())[-1] in model.requests[1].last
    assert (stream.status, stream.text) == ("completed", "Sorry.")


@pytest.mark.parametrize(
    ("verdict", "runs"), [("ALLOW", True), ("UNSPECIFIED", True), ("DENY", False), ("NEW", False)]
)
async def test_a_policy_decides_on_a_built_in(reader, model, verdict, runs):
    stream = await reader.turn(tools=TOOLS, output="5", verdicts={"PHASE_TOOL_CALL": verdict})
    assert stream.phases == ["PHASE_LLM_REQUEST", "PHASE_TOOL_CALL"]
    assert stream.of("policy_evaluation.requested")[1]["data"]["name"] == "view_file"
    assert ("the secret" in model.requests[-1].text) == runs
    calls = {(call["call_id"], call["name"]) for call in stream.items("function_call")}
    results = {item["call_id"]: item["output"] for item in stream.items("function_call_output")}
    by_name = {name: results[call_id] for call_id, name in calls}
    assert len(calls) == len(results) == 2 and by_name["add"] == "5"
    assert by_name["view_file"].startswith("[error]") != runs


async def test_an_mcp_tool_cannot_pass_for_a_dispatched_one(host, model):
    server = McpStdioServer(name="sums", command=sys.executable, args=["-c", MCP_SERVER])
    runner = await host(mcp_servers=[server])
    model.add(Call("mcp_sums_add", {"a": 2, "b": 3}), "Sorry.")
    stream = await runner.turn(tools=TOOLS, verdicts={"PHASE_TOOL_CALL": "DENY"})
    assert stream.of("policy_evaluation.requested")[1]["data"]["name"] == "add"
    assert "did not approve" in stream.items("function_call_output")[0]["output"]


@pytest.mark.parametrize(("action", "status"), [("accept", "completed"), ("decline", "cancelled")])
async def test_a_policy_asks_the_user(reader, model, action, status):
    async def answer(event):
        if event["type"] == "response.elicitation_request":
            await reader.post("approval", elicitation_id=event["elicitation_id"], action=action)

    asking = {"PHASE_TOOL_CALL": "ASK"}
    stream = await reader.turn(tools=TOOLS, output="5", verdicts=asking, each=answer)
    assert stream.status == status
    model.otherwise = lambda request: "still here"
    model.replies.clear()
    assert (await reader.turn("the next prompt")).text == "still here"
    assert ("the secret" in model.requests[-1].text) == (action == "accept")


async def test_omnigent_cannot_overrule_the_executors_own_checks(host, model):
    async def approver(name, args):
        return False

    async def policy(request):
        return "no" if request["prompt"] == "forbidden" else None

    runner = await host(approver=approver, policy=policy)
    model.add(ADDING, "ok")
    stream = await runner.turn(tools=TOOLS, output="5")
    assert "did not approve" in stream.items("function_call_output")[0]["output"]
    assert (await runner.turn("forbidden")).response["error"]["code"] == "policy_denied"


async def test_a_denied_prompt_never_reaches_the_model(runner, model):
    stream = await runner.turn("forbidden", verdicts={"PHASE_LLM_REQUEST": "DENY"})
    assert stream.of("policy_evaluation.requested")[0]["data"]["last_user_message"] == "forbidden"
    error = stream.response["error"]
    assert (error["code"], error["message"]) == ("policy_denied", "Denied by policy: rule")
    assert not model.requests
    assert "forbidden" not in await next_request(runner, model)


@pytest.mark.parametrize("reply", [["Well", Stall()], ADDING], ids=["in text", "in a tool"])
async def test_an_interrupt(runner, model, reply):
    async def interrupt(event):
        if event["type"] == "response.output_text.delta" or is_dispatch(event):
            await runner.post("interrupt")

    model.add(reply)
    stream = await runner.turn("the first prompt", tools=TOOLS, each=interrupt)
    assert (stream.status, len(model.requests)) == ("cancelled", 1)
    assert in_order(await next_request(runner, model), "the first prompt", "the next prompt")


async def test_steering(runner, model):
    async def steer(event):
        if event["type"] == "response.output_text.delta" and not gate.opened.is_set():
            await runner.post(
                "message", role="user", model="agent", content="in French", injection_id="i1"
            )
        elif event["type"] == "injection.consumed":
            gate.open()

    model.add(["Five. ", gate := Gate()], "Cinq.")
    stream = await runner.turn(each=steer)
    assert stream.status == "completed" and stream.text.endswith("Cinq.")
    assert "in French" in model.requests[-1].last


async def test_usage(runner, model):
    seen = []
    remove = add_observer(lambda **usage: seen.append(usage))
    model.add([ADDING, Spend(100, 20, cached=60)], ["Done.", Spend(10, 5)])
    stream = await runner.turn(tools=TOOLS, output="5", model_override="gemini-x")
    remove()
    spent = {"model": "gemini-x", "input_tokens": 50, "output_tokens": 25, "total_tokens": 135}
    assert seen == [spent]
    more = {"cache_read_input_tokens": 60, "context_tokens": 15}
    assert stream.response["usage"].items() >= (spent | more).items()


async def test_the_turn_after_an_error_has_the_history(runner, model):
    model.add("the first answer", ADDING, HttpError(429), HttpError(429))
    await runner.turn("the first prompt")
    failed = await runner.turn("the second prompt", tools=TOOLS, output="5")
    assert (failed.status, failed.response["error"]["code"]) == ("failed", "rate_limit_exceeded")
    assert failed.response["usage"]["total_tokens"] == 15
    history = ("the first prompt", "the first answer", "the second prompt", "the next prompt")
    assert in_order(await next_request(runner, model), *history)


async def test_a_whole_transcript_is_sent_once(runner, model):
    messages = [user("the old prompt"), assistant("the old answer"), user("the first prompt")]
    model.add("the first answer", "the next answer")
    await runner.turn([{"type": "message", **message} for message in messages])
    messages += [assistant("the first answer"), user("the next prompt")]
    await runner.turn([{"type": "message", **message} for message in messages])
    assert in_order(model.requests[1].text, *(message["content"] for message in messages))


def test_compaction_is_translated():
    assert translate(fsm.CompactionStarted()) == theirs.CompactionStarted()
    done = translate(fsm.CompactionComplete("summary", 7, "gemini-x"))
    assert done == theirs.CompactionComplete(summary="summary", token_count=7, model="gemini-x")

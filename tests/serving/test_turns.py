import asyncio
import json

import pytest

from tests.serving.client import message
from tests.support import ADD, BACKENDS, eventually, in_order, next_request
from turnfsm.executor import Limits
from turnfsm.executor.testing import Call, Gate, HttpError, Pause, Spend, Stall, Thought


def is_dispatch(frame):
    return frame.get("item", {}).get("status") == "action_required"


async def test_a_turn_and_the_turn_after_a_failure(serve, make, model):
    client = await serve(make(limits=Limits(retries=0)))
    model.add([Thought("hm"), "Hi\n\u2028there", Spend(100, 5, 80, 2)], HttpError(500), "again")
    stream = await client.turn("first", reasoning={"effort": "low"})
    assert stream.of("response.reasoning_text.delta")[0]["delta"] == "hm"
    assert (stream.text, stream[0]["response"]["status"]) == ("Hi\n\u2028there", "queued")
    assert stream.end["usage"] | {"model": ""} == {
        "input_tokens": 20,
        "output_tokens": 5,
        "output_tokens_details": {"reasoning_tokens": 2},
        "total_tokens": 105,
        "context_tokens": 105,
        "cache_read_input_tokens": 80,
        "cache_creation_input_tokens": 0,
        "model": "",
    }
    error = (await client.turn("second")).end["error"]
    assert (error["code"], error["retryable"]) == ("server_error", True)
    assert (await client.turn("third")).text == "again"
    assert in_order(model.requests[-1].text, "first", "second", "third")


@pytest.mark.parametrize("backend", BACKENDS)
async def test_a_client_runs_tools_and_is_not_asked_to_approve_them(serve, model):
    client = await serve(ask_approval=True)
    outputs = ['{"sum": 3}', "plain words"]

    async def each(frame):
        if is_dispatch(frame):
            output = outputs[json.loads(frame["item"]["arguments"])["a"]]
            for _ in range(2):
                assert (
                    await client.post(
                        "tool_result", call_id=frame["item"]["call_id"], output=output
                    )
                    == 204
                )

    model.add(["So. ", Call("add", {"a": 0})], Call("add", {"a": 1}), Call("add", {"a": "x"}), "ok")
    stream = await client.turn(tools=[ADD], each=each)
    first = stream.items[:4]
    assert [item["status"] for item in first] == [
        "in_progress",
        "action_required",
        "completed",
        "completed",
    ]
    assert [item.get("agent") for item in first] == [stream.end["id"], "agent", "agent", None]
    assert len({item["call_id"] for item in first}) == 1 and first[1]["id"] == first[2]["id"]
    assert stream[2]["delta"] == "So. " and stream.outputs[:2] == outputs
    assert stream.outputs[2].startswith("[error] Invalid arguments")
    assert '"sum":3' in model.requests[1].last and "plain words" in model.requests[2].last


@pytest.fixture
def viewer(make, model, tmp_path):
    (tmp_path / "a.txt").write_text("the file's text")
    model.add(Call("view_file", {"AbsolutePath": str(tmp_path / "a.txt")}), "ok")
    return lambda **options: make(builtin_tools=["view_file"], workspace=tmp_path, **options)


def answering(client, action="accept", **verdicts):
    async def each(frame):
        if key := frame.get("elicitation_id"):
            assert (
                await client.post("approval", "other", elicitation_id=key, action="accept") == 404
            )
            assert await client.post("approval", elicitation_id=key, action=action) == 204
        if key := frame.get("evaluation_id"):
            verdict = f"POLICY_ACTION_{verdicts.get(frame['phase'], 'ALLOW')}"
            await client.post("policy_verdict", evaluation_id=key, action=verdict, reason="because")

    return each


async def test_a_plain_client_is_asked_nothing(serve, viewer):
    stream = await (await serve(viewer())).turn()
    assert len(stream.items) == 2 and stream.end["status"] == "completed"


@pytest.mark.parametrize(
    ("action", "status", "read"),
    [
        ("accept", "completed", True),
        ("cancel", "completed", False),
        ("decline", "cancelled", False),
    ],
)
async def test_approvals(serve, viewer, model, action, status, read):
    client = await serve(viewer(), ask_approval=True)
    stream = await client.turn(each=answering(client, action))
    (asked,) = stream.of("response.elicitation_request")
    assert asked["params"]["content_preview"].startswith('view_file({"AbsolutePath"')
    assert (stream.end["status"], "the file's text" in model.requests[-1].text) == (status, read)


@pytest.mark.parametrize(
    ("verdict", "asked", "read"),
    [("ALLOW", 0, True), ("ASK", 1, True), ("DENY", 0, False), ("ODD", 0, False)],
)
async def test_verdicts_on_a_call(serve, viewer, model, verdict, asked, read):
    client = await serve(viewer(), ask_policy=True)
    stream = await client.turn(each=answering(client, PHASE_TOOL_CALL=verdict))
    request, call = stream.of("policy_evaluation.requested")
    assert (request["data"]["last_user_message"], call["data"]["name"]) == ("hi", "view_file")
    assert len(stream.of("response.elicitation_request")) == asked
    assert ("the file's text" in model.requests[-1].text) == read


async def test_with_no_verdict_in_time_the_request_goes_and_the_call_does_not(serve, viewer, model):
    stream = await (await serve(viewer(), ask_policy=True, verdict_limit=0.05)).turn()
    assert len(stream.of("policy_evaluation.requested")) == 2
    assert stream.end["status"] == "completed" and "did not approve" in model.requests[-1].text


async def test_a_denied_request_never_reaches_the_model(serve, model):
    client = await serve(ask_policy=True)
    error = (await client.turn(each=answering(client, PHASE_LLM_REQUEST="DENY"))).end["error"]
    assert error["code"] == "policy_denied" and "because" in error["message"] and not model.requests


async def test_a_client_cannot_overrule_the_hosts_approver_or_policy(serve, viewer, model):
    async def approver(name, args):
        return False

    async def policy(request):
        return "no" if request["prompt"] == "forbidden" else None

    client = await serve(
        viewer(approver=approver, policy=policy), ask_approval=True, ask_policy=True
    )
    assert (await client.turn("forbidden", each=answering(client))).end["status"] == "failed"
    assert "did not approve" in (await client.turn(each=answering(client))).outputs[0]


@pytest.mark.parametrize("backend", BACKENDS)
async def test_steering(serve, model):
    client, gate = await serve(), Gate()
    model.add(["One. ", gate], "Two.")

    async def each(frame):
        if frame.get("delta") == "One. ":
            assert await client.post("message", **fields("x", previous_response_id="resp_0")) == 409
            assert await client.post("message", **fields("silently")) == 204
            assert await client.post("message", **fields("", injection_id="empty")) == 204
            assert await client.post("message", **fields("go left", injection_id="i1")) == 204
        if frame["type"] == "injection.consumed":
            await asyncio.sleep(0.1)
            gate.open()

    def fields(content, **more):
        return {key: value for key, value in message(content, **more).items() if key != "type"}

    stream = await client.turn(each=each)
    assert [frame["injection_id"] for frame in stream.of("injection.consumed")] == ["i1"]
    assert stream.text == "One. Two." and in_order(model.requests[1].text, "silently", "go left")


async def test_steering_must_pass_the_servers_policy_and_the_clients(serve, make, model):
    async def policy(request):
        return "no" if "server forbids" in request["prompt"] else None

    client, gate = await serve(make(policy=policy), ask_policy=True), Gate()
    model.add(["One. ", gate], "Two.")

    async def each(frame):
        if frame["type"] == "policy_evaluation.requested":
            verdict = "DENY" if "client forbids" in frame["data"]["prompt"] else "ALLOW"
            answer = {"evaluation_id": frame["evaluation_id"], "action": f"POLICY_ACTION_{verdict}"}
            await client.post("policy_verdict", **answer)
        elif frame.get("delta") == "One. ":
            for text in ("server forbids", "client forbids", "allowed"):
                await client.post(
                    "message", role="user", model="a", content=text, injection_id=text
                )
        elif frame["type"] == "injection.consumed":
            await asyncio.sleep(0.1)
            gate.open()

    stream = await client.turn(each=each)
    assert [frame["injection_id"] for frame in stream.of("injection.consumed")] == ["allowed"]
    assert "allowed" in model.requests[-1].text and "forbids" not in model.requests[-1].text


@pytest.mark.parametrize("moment", ["at once", "in a tool"])
@pytest.mark.parametrize("backend", BACKENDS)
async def test_an_interrupt_completes_open_calls_and_frees_the_session(serve, model, moment):
    client = await serve()
    model.add([Call("add", {"a": 1}), Call("add", {"a": 2})])
    answers = []

    async def each(frame):
        if is_dispatch(frame) if moment == "in a tool" else frame["sequence_number"] == 0:
            answers.append(await client.post("interrupt"))

    stream = await client.turn("first", tools=[ADD], each=each)
    assert stream.end["status"] == "cancelled" and "error" not in stream.end and answers[0] == 204
    assert moment == "at once" or stream.outputs[0].startswith("[error] The turn was stopped")
    model.replies.clear()
    model.add("ok")
    assert (await client.turn("second")).text == "ok" and "first" in model.requests[-1].text


async def test_a_client_that_disconnects_stops_its_turn(serve, make, model):
    moves = []
    client = await serve(make(on_transition=moves.append))
    model.add(Stall(), "ok")
    async with client.open(message("first")):
        await eventually(lambda: model.requests)
    await eventually(lambda: "cancelled" in [move.destination for move in moves])
    assert (await client.turn()).text == "ok"


@pytest.mark.parametrize("limit", ["idle_limit", "turn_limit"])
async def test_heartbeats_and_time_limits(serve, model, limit):
    model.add(Stall())
    stream = await (await serve(heartbeat=0.1, **{limit: 0.7})).turn()
    assert {beat["last_event_seq"] for beat in stream.of("response.heartbeat")} == {1}
    assert (stream.end["error"]["code"], stream.end["error"]["retryable"]) == ("timeout", True)


async def test_a_retry_after_a_time_limit_carries_on(serve, executor, model):
    await next_request(executor, model, session_id="other")  # the limit is too short for a start
    client = await serve(executor, idle_limit=2)
    model.add(["half", Stall()], "the rest")
    assert (await client.turn("the question")).end["error"]["code"] == "timeout"
    assert (await client.turn("the question")).end["status"] == "completed"
    assert model.requests[-1].text.count("the question") == 1


async def test_200_streams_at_once_are_neither_lost_nor_mixed(serve, model):
    client, gate = await serve(), Gate()

    def reply(request):
        key = request.text.split("key=")[1].split()[0]
        return [gate, *(piece for n in range(10) for piece in (f"{key}.{n} ", Pause(0.01)))]

    model.otherwise = reply
    streams = asyncio.gather(*(client.turn(f"key={key} ", str(key)) for key in range(200)))
    while len(model.requests) < 200 and not streams.done():
        await asyncio.sleep(0.05)
    gate.open()
    for key, stream in enumerate(await streams):
        assert stream.text.split() == [f"{key}.{n}" for n in range(10)], stream.end
        assert stream.end["status"] == "completed"


async def test_history_goes_back_in_and_a_session_can_be_deleted(serve, model):
    client = await serve()
    model.add(["Adding.", Call("add", {"a": 1})], "It is 7.", "again", "fresh")

    async def each(frame):
        if is_dispatch(frame):
            await client.post("tool_result", "a/b", call_id=frame["item"]["call_id"], output="7")

    await client.turn("first", "a/b", tools=[ADD], each=each)
    messages = (await client.http.get("/v1/sessions/a/b/history")).json()["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant"]
    await client.turn([*messages, {"role": "user", "content": "second"}], "copy")
    assert in_order(model.requests[-1].text, "first", "Adding.", '"result":7', "It is 7.", "second")
    for method, path in [("GET", "a/b/history"), ("DELETE", "a/b")]:
        stranger = {"Authorization": "Bearer wrong"}
        refused = await client.http.request(method, f"/v1/sessions/{path}", headers=stranger)
        assert refused.status_code == 401
    assert (await client.http.delete("/v1/sessions/a/b")).status_code == 204
    assert (await client.http.get("/v1/sessions/a/b/history")).json() == {"messages": []}
    await client.turn("third", "a/b")
    assert "first" not in model.requests[-1].text


async def test_deleting_a_session_ends_its_turn(serve, model):
    client = await serve()
    model.add(["the secret", Gate()])

    async def each(frame):
        if frame.get("delta"):
            assert (await client.http.delete("/v1/sessions/s")).status_code == 204

    assert (await client.turn(each=each)).end["status"] == "cancelled"
    assert (await client.http.get("/v1/sessions/s/history")).json() == {"messages": []}


async def test_keys_that_are_not_utf_8_share_no_session(serve, model):
    client = await serve()
    for key in ("ren%E9", "ren%E8"):
        answer = await client.http.post(f"/v1/sessions/{key}/events", json=message("a secret"))
        assert answer.status_code == 400 and "UTF-8" in answer.text
    model.add("ok")
    await client.turn("hello", "ren%EF%BF%BD")
    assert [request.text for request in model.requests] == ["hello"]


async def test_a_history_posted_during_a_turn_is_refused_and_can_be_posted_again(serve, model):
    client, gate = await serve(), Gate()
    model.add(["One.", gate], "Two.", "Three.")
    history = [{"role": "user", "content": "first"}, {"role": "assistant", "content": "One."}]
    history.append({"role": "user", "content": "second"})

    async def each(frame):
        if frame.get("delta"):
            answer = await client.http.post("/v1/sessions/s/events", json=message(history))
            assert answer.status_code == 409 and "once that has ended" in answer.text
            gate.open()

    assert (await client.turn("first", each=each)).text == "One."
    await client.turn(history)
    assert model.requests[-1].text == "first\nOne.\nsecond"
    await client.turn([{"role": "user", "content": "first, edited"}])
    assert model.requests[-1].text == "first, edited"

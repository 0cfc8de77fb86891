import asyncio
import re
import socket

import pytest

from tests.support import (
    KEY,
    PNG,
    THINKING,
    assistant,
    image,
    in_order,
    next_request,
    notice,
    start,
    turn,
    user,
)
from turnfsm.executor import ExecutorConfig, Limits
from turnfsm.executor.testing import Call, Cut, Finish, Gate, HttpError, Spend, Thought
from turnfsm.fsm import ModelRetry, TextWithdrawn

QUICK = Limits(retries=2, first_backoff=0.01)
OVERFLOW = "The input token count (9) exceeds the maximum number of tokens allowed (8)."


@pytest.fixture
def executor(make):
    return make(limits=QUICK)


@pytest.mark.parametrize("status", [429, 503])
async def test_a_passing_fault_gives_a_retry_and_then_the_answer(executor, model, status):
    model.add(HttpError(status), "answer")
    events = await turn(executor)
    assert events.kinds == ["ModelRetry", "TextChunk", "TurnComplete"]
    assert str(status) in events[0].reason and events[0].partial_text == ""


@pytest.mark.parametrize(
    ("second", "withdrawn"),
    [
        (["The tot", "al is 45 ", "dollars."], []),
        (["It comes to 45 dollars."], ["The total is 4"]),
        (["The total", " comes to 45."], ["The total is 4"]),
        (["The total"], ["The total is 4"]),
    ],
)
async def test_a_retry_asks_afresh_and_repeats_or_withdraws(executor, model, second, withdrawn):
    model.add(["The total is 4", Cut()], second)
    events = await turn(executor)
    assert [retry.partial_text for retry in events.of(ModelRetry)] == ["The total is 4"]
    assert [event.text for event in events.of(TextWithdrawn)] == withdrawn
    assert model.requests[1].body == model.requests[0].body
    assert events.response == "".join(second)
    request = await next_request(executor, model)
    assert events.response in request.text.split("\n") and request.text.count("The total") <= 1


@pytest.mark.parametrize(
    ("fault", "code", "retryable"),
    [
        (HttpError(429), "rate_limit_exceeded", True),
        (HttpError(500), "server_error", True),
        (HttpError(503), "server_error", True),
        (HttpError(504), "timeout", True),
        (Cut(), "connection_error", True),
        (HttpError(401, f"bad key {KEY}"), "authentication_error", False),
        (HttpError(400, "API key not valid."), "authentication_error", False),
        (HttpError(404), "invalid_request", False),
        (Finish("MAX_TOKENS"), "limit_exceeded", False),
    ],
    ids=str,
)
async def test_a_lasting_fault_is_coded_and_the_history_lives(
    executor, model, fault, code, retryable
):
    await next_request(executor, model, "earlier")
    model.otherwise = lambda request: fault
    events = await turn(executor, "failed prompt")
    assert (events.error.code, events.error.retryable) == (code, retryable)
    assert KEY not in repr(events) and events.text == ""
    assert len(events.of(ModelRetry)) == len(model.requests) - 2 <= 4
    request = await next_request(executor, model)
    assert in_order(request.text, "earlier", "still here", "failed prompt", "the next prompt")


async def test_a_server_that_is_not_there(make):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        executor = make(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}", limits=QUICK)
        assert (await turn(executor)).error.code == "connection_error"


async def test_an_error_carries_the_tokens_spent_so_far(executor, model):
    async def noop():
        pass

    model.add([Call("noop"), Spend(30, 12)], HttpError(400))
    assert (await turn(executor, "hi", [noop])).error.usage["total_tokens"] == 42


@pytest.mark.parametrize(("billed", "ending"), [(0, "ExecutorError"), (5, "TurnComplete")])
async def test_empty_replies_are_not_tried_for_ever(executor, model, billed, ending):
    model.otherwise = lambda request: [Thought("hm"), Spend(10, billed)]
    events = await turn(executor, config=THINKING)
    assert (len(events.of(ModelRetry)), events.kinds[-1]) == (2, ending)
    assert events.response is None if billed else events.error.code == "empty_response"
    await next_request(executor, model)


async def test_an_empty_reply_and_then_an_answer(executor, model):
    model.add([], [], "at last")
    assert (await turn(executor)).response == "at last"


async def test_a_turn_that_used_tools_may_end_without_words(executor, model):
    async def noop():
        pass

    model.add([Call("noop"), Spend(10, 0)])
    model.otherwise = lambda request: Spend(10, 0)
    assert (await turn(executor, "hi", [noop])).response is None


def refusing(poison, refusal=None):
    return lambda request: (refusal or HttpError(400)) if poison in request.text else "fine"


@pytest.mark.parametrize(
    ("refusal", "code"),
    [
        (HttpError(400), "invalid_request"),
        (HttpError(413), "invalid_request"),
        (HttpError(500, "image input is not supported - hint: ..."), "invalid_request"),
        (HttpError(500, "this model is missing data required for image input"), "invalid_request"),
        (HttpError(400, OVERFLOW), "context_length_exceeded"),
        (Finish("SAFETY"), "content_blocked"),
    ],
    ids=str,
)
async def test_a_rejected_prompt_is_left_out_and_the_rest_kept(executor, model, refusal, code):
    async def lookup():
        return "the earlier result"

    model.add(Call("lookup"), "the earlier answer")
    model.otherwise = refusing("poison", refusal)
    await turn(executor, "the earlier prompt", [lookup])
    error = (await turn(executor, "poison")).error
    assert (error.code, error.retryable) == (code, False)
    for _ in range(2):
        assert (await turn(executor, "more")).response == "fine"
    earlier = ("the earlier prompt", "the earlier result", "the earlier answer")
    assert in_order(model.requests[-1].text, *earlier)


@pytest.mark.parametrize(
    ("status", "code"), [(400, "invalid_request"), (401, "authentication_error")]
)
async def test_a_fatal_error_is_not_hidden_by_a_waiting_steer(executor, model, status, code):
    async def noop():
        pass

    gate = Gate()
    model.add(["Let me see.", Call("noop")], [gate, HttpError(status)])
    running = start(executor, "the question", [noop])
    await gate.reached.wait()
    assert await executor.enqueue_session_message("s", "the steer")
    await asyncio.sleep(0.1)  # for the back end to queue it
    gate.open()
    assert (await running).error.code == code
    request = await next_request(executor, model)
    assert in_order(request.text, "the question", "Let me see.", "the steer", "the next prompt")


async def test_a_rejected_attachment_stays_out_though_the_host_keeps_sending_it(executor, model):
    model.otherwise = refusing("cG9pc29u")
    transcript = [user("the first"), assistant("fine"), user([image("cG9pc29u")])]
    assert (await turn(executor, transcript)).error.code == "invalid_request"
    assert (await turn(executor, [*transcript, user("two")])).response == "fine"
    assert (await turn(executor, [*transcript, user("two, edited")])).response == "fine"
    assert in_order(model.requests[-1].text, "the first", "two, edited")


async def test_a_bad_attachment_deep_in_a_seeded_transcript_is_found(executor, model):
    model.otherwise = refusing("cG9pc29u")
    await turn(executor, [user([image("cG9pc29u")]), assistant("kept"), user("one")])
    await turn(executor, "two")
    assert (await turn(executor, "three")).response == "fine"
    assert "kept" in model.requests[-1].text


async def test_a_rejected_tool_result_is_left_out_but_not_its_prompt(executor, model):
    async def fetch():
        return "poison"

    model.add(Call("fetch"))
    model.otherwise = refusing("poison")
    assert (await turn(executor, "fetch it", [fetch])).error.code == "invalid_request"
    assert (await turn(executor, "more")).response == "fine"
    assert in_order(model.requests[-1].text, "fetch it", "left out", "more")


async def test_a_retry_of_a_rejected_prompt_sends_it_again(executor, model):
    model.add(HttpError(400), "fine")
    await turn(executor, "once more")
    assert (await turn(executor, "once more")).response == "fine"
    assert model.requests[-1].text.count("once more") == 1


async def test_a_retry_of_a_rejected_prompt_has_all_its_messages(executor, model):
    model.add(HttpError(400))
    transcript = [user("one"), assistant("so"), user("the document"), user("sum it up")]
    await turn(executor, transcript)
    assert in_order(
        (await next_request(executor, model, transcript)).text, "the document", "sum it"
    )


@pytest.mark.parametrize("how", ["rejected", "denied"])
async def test_what_was_left_out_stays_out_of_a_trimmed_transcript(executor, model, how):
    async def policy(request):
        return "no" if how == "denied" and "poison" in request["prompt"] else None

    model.otherwise, transcript = refusing("poison"), []
    for prompt in ("one", "two", "poison", "three"):
        transcript.append(user(prompt))
        events = await turn(executor, transcript, policy=policy)
        transcript += [assistant(events.text)] if events.text else []
    assert (await turn(executor, [*transcript[2:], user("four")])).response == "fine"


async def test_an_attachment_that_only_an_earlier_model_took_is_left_out(executor, model):
    await next_request(executor, model, [user([{"type": "text", "text": "look"}, image()])])
    model.otherwise = refusing(PNG, HttpError(400, "This model does not support images."))
    blind = ExecutorConfig("blind")
    assert (await turn(executor, "two", config=blind)).error.code == "invalid_request"
    await executor.close_session("s")
    assert (await turn(executor, "three", config=blind)).response == "fine"
    assert in_order(model.requests[-1].text, "look", "left out", "still here", "two", "three")


async def test_rejections_for_another_reason_spare_accepted_attachments(executor, model):
    await next_request(executor, model, [user([image()])])
    model.add(*[HttpError(400, "Unknown setting.")] * 3)
    for prompt in ("one", "two", "three"):
        assert (await turn(executor, prompt)).error.code == "invalid_request"
    assert PNG in (await next_request(executor, model)).text


async def test_a_retry_keeps_the_steering_and_sends_its_notice_once(make, model):
    async def work():
        await executor.enqueue_session_message("s", "the steer")
        return "the result"

    executor = make(limits=Limits(retries=0))
    transcript = [user("one"), assistant("so"), user("the question"), notice("the notice")]
    model.add(Call("work"))
    for _ in range(2):
        assert (await turn(executor, transcript, [work])).error.code == "server_error"
    text = (await next_request(executor, model, transcript, tools=[work])).text
    assert in_order(text, "the question", "the notice", "the result", "the steer")


async def test_lone_surrogates_do_no_harm(executor, model):
    model.add("ok")
    assert (await turn(executor, "a\ud800b", None, "\udfff", session_id="\ud800")).response == "ok"
    assert re.search("a.b", (await next_request(executor, model, session_id="\ud800")).text)


async def test_a_rejection_spares_earlier_messages_with_the_same_text(executor, model):
    model.add("done", HttpError(400))
    past = [user("yes please"), assistant("done")]
    await turn(executor, past[:1])
    await turn(executor, [*past, user("yes please")])
    assert "yes please" in (await next_request(executor, model, [*past, user("other")])).text


async def test_a_retry_after_half_an_answer_asks_afresh(make, model):
    executor = make(limits=Limits(retries=1, first_backoff=0.01))
    model.add(["half an ans", Cut()], HttpError(503), "ok")
    assert (await turn(executor, "the question")).error.retryable
    assert (await turn(executor, "the question")).response == "ok"
    assert model.requests[-1].text == "the question"

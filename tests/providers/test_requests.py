"""What providers demand of a request. The scripted model refuses one that falls short."""

import sys
from pathlib import Path

import pytest
from google.antigravity.types import McpStdioServer

from tests.providers.support import (
    CHAT,
    GEMINI,
    OPENAI,
    RESPONSES,
    candidate,
    config,
    delta,
    on,
    rows,
)
from tests.support import PNG, assistant, image, in_order, next_request, turn, user
from turnfsm.executor.testing import Call, Thought
from turnfsm.fsm import ReasoningChunk, ToolCallComplete

PLACEHOLDER = "skip_thought_signature_validator"
ADDING = [Thought("Two "), Thought("sums."), Call("add", {"a": 1}), Call("add", {"a": 2})]
FOREIGN_CALL = [
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": "toolu_01", "type": "function", "function": {"name": "add", "arguments": "{}"}}
        ],
    },
    {"role": "tool", "tool_call_id": "toolu_01", "content": "the foreign result"},
]
LONG_NAMES = ["files.read", "files_read", "a." + "x" * 125 + "1", "a." + "x" * 125 + "2"]


async def add(a: int = 0):
    return a + 10


def results(events):
    return sorted(done.result for done in events.of(ToolCallComplete))


def reasoning(events):
    return "".join(chunk.delta for chunk in events.of(ReasoningChunk))


def declared(request):
    """The name under which each tool was offered, by the last word of its description."""
    tools = request.body["tools"]
    functions = tools[0].get("functionDeclarations") or [t.get("function", t) for t in tools]
    return {function["description"].split()[-1]: function["name"] for function in functions}


@on(OPENAI)
async def test_nothing_is_stored_unless_the_host_says_so(executor, model):
    assert (await next_request(executor, model)).body["store"] is False
    assert (await next_request(executor, model, config=config(store=True))).body["store"] is True


async def test_reasoning_is_asked_for_with_an_effort(executor, model):
    model.otherwise = lambda request: [Thought("Hm."), "Yes."]
    assert reasoning(await turn(executor)) == ""
    assert reasoning(await turn(executor, config=config(reasoning_effort="low"))) == "Hm."


@on(RESPONSES)
async def test_encrypted_reasoning_goes_back_before_its_calls(executor, model):
    model.add(ADDING, "Done.")
    await turn(executor, "hi", [add], config=config("gpt-5"))
    thoughts, calls = (history := model.requests[1].history)[1:3], history[3:5]
    assert all(thought["encrypted_content"] for thought in thoughts)
    assert [call["id"][:3] for call in calls] == ["fc_", "fc_"]
    other = await next_request(executor, model, config=config("another"))
    assert not [item for item in other.history if "id" in item]


@on(RESPONSES)
async def test_reasoning_that_came_with_only_an_id_does_not_go_back(executor, model):
    model.add(ADDING, "Done.")
    assert (await turn(executor, "hi", [add], config=config("my-deployment"))).response == "Done."
    assert not [item for item in model.requests[1].history if "id" in item]


@on(OPENAI)
@pytest.mark.parametrize("name", ["o3", "gpt-5.2", "openai/gpt-5", "databricks-gpt-5-5"])
async def test_a_reasoning_model_gets_its_limit_and_the_effort_max(executor, model, name):
    model.imitate("openai-reasoning")
    asked = config(name, max_tokens=99, reasoning_effort="max")
    body = (await next_request(executor, model, config=asked)).body
    assert body.get("max_completion_tokens", body.get("max_output_tokens")) == 99
    assert (body.get("reasoning_effort") or body["reasoning"]["effort"]) == "max"


@on(CHAT)
async def test_a_reasoning_model_under_another_name_is_found_out_once(executor, model):
    model.imitate("openai-reasoning")
    model.add("one", "two")
    for _ in range(2):
        events = await turn(executor, config=config("my-deployment", max_tokens=99))
        assert events.kinds == ["TextChunk", "TurnComplete"]
    assert [r.body.get("max_completion_tokens") for r in model.requests] == [None, 99, 99]
    assert "max_tokens" in model.refusals.pop()


@on(GEMINI)
async def test_each_gemini_gets_an_effort_in_the_form_that_it_takes(executor, model):
    expected = {
        ("gemini-3.8-flash", "minimal"): {"thinkingLevel": "low"},
        ("gemini-3.7-flash", "none"): {"thinkingLevel": "low"},
        ("gemini-3-flash-preview", "minimal"): {"thinkingLevel": "minimal"},
        ("gemini-3.1-pro-preview", "minimal"): {"thinkingLevel": "low"},
        ("gemini-3.8-flash", "max"): {"thinkingLevel": "xhigh"},
        ("gemini-2.5-flash", "medium"): {"thinkingBudget": 8192},
        ("gemini-2.5-flash", "none"): {"thinkingBudget": 0},
        ("gemini-2.5-pro", "none"): {"thinkingBudget": 128},
    }
    for (name, effort), form in expected.items():
        request = await next_request(executor, model, config=config(name, reasoning_effort=effort))
        thinking = request.body["generationConfig"]["thinkingConfig"]
        assert {k: v for k, v in thinking.items() if k != "includeThoughts"} == form


@on(GEMINI)
async def test_geminis_signatures_go_back_even_after_a_restart(make, model, tmp_path):
    model.add(ADDING, [Thought("So."), "Done."])
    async with make(state_dir=tmp_path) as first:
        await turn(first, "hi", [add])
    history = (await next_request(make(state_dir=tmp_path), model)).history
    signed, unsigned = history[1]["parts"]
    assert signed["thoughtSignature"] != PLACEHOLDER and "thoughtSignature" not in unsigned
    assert history[3]["parts"][0].keys() == {"text", "thoughtSignature"}


SERVICES = {
    "gemini": (GEMINI, None, None),
    "openai": (OPENAI, None, "gpt-5"),
    "deepseek": (CHAT, "deepseek", "deepseek-reasoner"),
    "kimi": (CHAT, "kimi", "kimi-k2-thinking"),
    "openrouter": (CHAT, "openrouter", "anthropic/claude"),
    "mistral": (CHAT, "mistral", "pixtral-large"),
    "gemini-openai": (CHAT, "gemini-openai", "gemini-3.8-flash"),
    "llama.cpp": (OPENAI, "llama.cpp", "local"),
}
OUR_FIELDS = {"mistral": 2, "gemini-openai": 1}  # that it refuses, once each


@pytest.fixture
def serve(model):
    async def imitate(executor, service, name):
        model.imitate(service)
        await next_request(executor, model, session_id="first contact", config=config(name))
        assert len(model.refusals) == OUR_FIELDS.get(service, 0)
        model.refusals.clear()
        model.requests.clear()
        return {"tools": [add], "config": config(name)}

    return imitate


@pytest.mark.parametrize(("backend", "service", "name"), rows(SERVICES))
async def test_a_service_takes_back_its_own_calls_and_reasoning(
    executor, model, serve, service, name
):
    options = await serve(executor, service, name)
    model.add(ADDING, [Thought("So."), "Done."])
    events = await turn(executor, "the question", **options)
    assert (results(events), events.response, len(model.requests)) == ([11, 12], "Done.", 2)
    assert events[-1].usage["total_tokens"] == 30
    if service not in (None, "gemini-openai"):
        assert reasoning(events) == "Two sums.So."
    if service in ("deepseek", "kimi"):
        assert model.requests[1].history[1]["reasoning_content"] == "Two sums."
    assert PLACEHOLDER not in str(model.requests[1].body)
    text = (await next_request(executor, model, **options)).text
    assert in_order(text, "the question", "Done.", "the next prompt")


@pytest.mark.parametrize(("backend", "service", "name"), rows(SERVICES))
async def test_a_service_takes_any_history(executor, model, serve, service, name):
    options = await serve(executor, service, name)

    async def sent(key, transcript):
        return (await next_request(executor, model, transcript, session_id=key, **options)).text

    foreign = [user("hi"), *FOREIGN_CALL]
    assert "go on" in await sent("a prompt after a result", [*foreign, user("go on")])
    assert "the foreign result" in await sent("trimmed to a call", [*FOREIGN_CALL, user("go on")])
    two_replies = [user("hi"), assistant("Let me add."), *FOREIGN_CALL, user("go on")]
    assert in_order(await sent("two replies", two_replies), "Let me add.", "the foreign result")
    shown = {**FOREIGN_CALL[1], "content": [{"type": "text", "text": "a chart"}, image()]}
    assert PNG in await sent("a result's image", [*foreign[:2], shown, user("go on")])


@on(CHAT)
@pytest.mark.parametrize("index", [{}, {"index": 0}], ids=["no index", "index 0"])
@pytest.mark.parametrize("ids", [("", ""), ("one", "two"), ("same", "same")], ids="-".join)
async def test_parallel_calls_that_share_an_index_stay_apart(executor, model, index, ids):
    functions = [{"name": "add", "arguments": f'{{"a": {a}}}'} for a in (1, 2)]
    calls = [{**index, "id": i, "function": f} for i, f in zip(ids, functions, strict=True)]
    model.add([delta(tool_calls=[call]) for call in calls], "Done.")
    events = await turn(executor, "hi", [add])
    assert (results(events), events.response) == ([11, 12], "Done.")


@on(OPENAI)
async def test_calls_with_empty_ids_and_blank_arguments(executor, model):
    model.add([Call("add", None, id=""), Call("add", None, id="")], "Done.")
    events = await turn(executor, "hi", [add])
    assert (results(events), events.response) == ([10, 10], "Done.")


@on(CHAT)
async def test_calls_with_no_index_no_id_and_blank_arguments(executor, model):
    model.imitate("gemini-openai")
    model.add([Call("add", None), Call("add", None), Call("add", {"a": 1})], "Done.")
    assert results(await turn(executor, "hi", [add])) == [10, 10, 11]
    assert "store" in model.refusals.pop()


@on(["antigravity", *CHAT])
async def test_an_unsigned_call_in_this_turn_gets_googles_placeholder(executor, model, backend):
    unsigned = candidate({"functionCall": {"name": "add"}}) if backend in GEMINI else Call("add")
    model.add(unsigned, "Done.")
    events = await turn(executor, "hi", [add], config=config("gemini-3.8-flash"))
    assert events.response == "Done." and PLACEHOLDER in str(model.requests[1].body)


def calling_each(names):
    def reply(request):
        if len(request.history) > 1:
            return "Done."
        return [Call(declared(request)[name]) for name in names]

    return reply


async def test_a_hosts_tool_may_have_any_name_that_mcp_allows(make, model):
    async def run(name, args):
        return name

    executor = make(tool_executor=run)
    tools = [{"name": name, "description": f"Is {name}"} for name in LONG_NAMES]
    model.otherwise = calling_each(LONG_NAMES)
    events = await turn(executor, "hi", tools)
    assert (results(events), events.response) == (sorted(LONG_NAMES), "Done.")
    called = (await executor.history("s"))[1]["tool_calls"]
    assert [call["function"]["name"] for call in called] == LONG_NAMES
    forced = config(tool_choice=LONG_NAMES[0])
    request = await next_request(executor, model, tools=tools, config=forced)
    assert all(name in request.text for name in declared(request).values())
    choice = request.body.get("tool_choice") or request.body["toolConfig"]
    assert repr(declared(request)[LONG_NAMES[0]]) in str(choice)


async def test_an_mcp_servers_tool_may_have_dots_and_128_characters(make, model):
    script = str(Path(__file__).with_name("named_tools.py"))
    server = McpStdioServer(name="names", command=sys.executable, args=[script, *LONG_NAMES])
    executor = make(mcp_servers=[server])
    model.otherwise = calling_each(LONG_NAMES)
    events = await turn(executor)
    assert (results(events), events.response) == (sorted(LONG_NAMES), "Done.")
    assert len(declared(await next_request(executor, model))) >= len(LONG_NAMES)

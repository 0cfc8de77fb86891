"""Tools and results as hosts write them. None of this differs between back ends."""

import asyncio
import contextlib
import datetime
import functools
import itertools
import json
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import attrs
import numpy as np
import pandas as pd
import pydantic
import pytest
from yarl import URL

from tests.support import turn
from turnfsm.executor import File, Tool, current_call
from turnfsm.executor.testing import Call
from turnfsm.fsm import ToolProgress
from turnfsm.mapping.results import without_credentials

if TYPE_CHECKING:
    from decimal import Decimal

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.fixture
def backend():
    return "chat"


@pytest.fixture
def call(executor, model):
    """Has the model call the one tool, and returns the turn's events."""

    async def call_tool(tool, name, args=None, **options):
        model.add(Call(name, args or {}), "ok")
        return await turn(executor, "hi", [tool], **options)

    return call_tool


def declared(model):
    return model.requests[0].body["tools"][0]["function"]


async def echo(name, args):
    return [name, args]


@pytest.mark.parametrize(
    "spec",
    [
        {"name": "depot", "input_schema": SCHEMA},
        {"name": "depot", "inputSchema": SCHEMA, "outputSchema": {"properties": {}}},
        {"type": "function", "function": {"name": "depot", "parameters": SCHEMA}},
        {"type": "function", "name": "depot", "parameters": SCHEMA, "strict": True},
        Tool({"parameters": SCHEMA}, name="depot"),
    ],
)
async def test_a_schema_is_sent_and_enforced(call, model, spec):
    refused = await call(spec, "depot", {"city": 1}, tool_executor=echo)
    assert "$.city" in refused.completion.error and declared(model)["parameters"] == SCHEMA
    assert (await call(spec, "depot", {"city": "x"}, tool_executor=echo)).statuses == ["success"]


@pytest.mark.parametrize("spec", [{"name": "t", "paramters": SCHEMA}, {"name": "t", **SCHEMA}])
async def test_a_schema_in_an_unknown_place_is_not_dropped(executor, spec):
    assert "'parameters'" in (await turn(executor, "hi", [spec], tool_executor=echo)).error.message


def stock(depot: "Decimal", item: str, *, token: str = "", **rest) -> "Decimal":
    """Counts stock."""
    return [depot, item, token]


class Counter:
    """Counts."""

    async def __call__(self, item: str):
        return item


@pytest.mark.parametrize(
    ("tool", "name", "result"),
    [
        (functools.partial(stock, "north", token="t"), "stock", ["north", "nail", "t"]),
        (functools.partial(stock, depot="north", token="t"), "stock", ["north", "nail", "t"]),
        (Counter(), "Counter", "nail"),
        (Tool(Counter(), name="count", description="Counts again."), "count", "nail"),
        (functools.cache(Counter().__call__), "__call__", "nail"),
    ],
)
async def test_any_callable_is_a_tool_and_what_is_bound_is_hidden(call, model, tool, name, result):
    assert (await call(tool, name, {"item": "nail"})).completion.result == result
    assert list(declared(model)["parameters"]["properties"]) == ["item"]
    assert name == "__call__" or declared(model)["description"].startswith("Counts")
    assert (await call(tool, name, {"item": "nail", "token": "mine"})).statuses == ["error"]


async def test_parameters_are_described(call, model):
    def wait(
        time: Annotated[int, "in milliseconds"],
        why: str = "",
        tries: Annotated[int, pydantic.Field(gt=0, description="its own")] = 1,
        more: int = pydantic.Field(2, description="by default"),
    ):
        """Waits.

        Args:
            why: shown to the user,
                in brief.
            tries: not this
        """
        return more

    assert (await call(wait, "wait", {"time": 1})).completion.result == 2
    properties = declared(model)["parameters"]["properties"]
    assert [" ".join(p["description"].split()) for p in properties.values()] == [
        *("in milliseconds", "shown to the user, in brief.", "its own", "by default")
    ]
    assert (await call(wait, "wait", {"time": 1, "tries": 0})).statuses == ["error"]


class Slot(pydantic.BaseModel):
    hour: int


@pytest.mark.parametrize(
    "kind", [Slot, Slot | None, Annotated[Slot, pydantic.BeforeValidator(json.loads)]]
)
async def test_an_object_that_comes_as_a_string_is_parsed(call, kind):
    def book(slot: kind, note: str):
        return slot, note

    done = (await call(book, "book", {"slot": '{"hour": 9}', "note": "{}"})).completion
    assert done.result == (Slot(hour=9), "{}")


async def test_an_async_generators_earlier_values_are_live_progress(call, model):
    seen = asyncio.Event()

    async def build():
        yield "compiled"
        await seen.wait()
        yield "tested"
        yield "linked"

    async def each(event):
        if isinstance(event, ToolProgress):
            seen.set()

    events = await call(build, "build", each=each)
    assert [progress.value for progress in events.of(ToolProgress)] == ["compiled", "tested"]
    assert events.completion.result == "linked" and "compiled" not in model.requests[1].text


async def test_a_sync_generator_stays_off_the_loop(call):
    def build():
        current_call().progress({"step": 0})
        yield threading.current_thread() is threading.main_thread()
        yield "linked"

    events = await call(build, "build")
    assert [progress.value for progress in events.of(ToolProgress)] == [{"step": 0}, False]
    assert events.completion.result == "linked"
    assert {event.call_id for event in events[:4]} == {events[0].metadata["call_id"]}


@attrs.define
class Box:
    size: int


def row():
    with sqlite3.connect(":memory:") as connection:
        connection.row_factory = sqlite3.Row
        found = connection.execute("SELECT 1 AS id").fetchone()
    connection.close()
    return found


DAY = pd.Timestamp("2020-01-02")
RESULTS = {
    "array": (np.arange(2000), list(range(2000))),
    "scalars": ([np.bool_(False), np.int64(2), np.float32(0.5)], [False, 2, 0.5]),
    "dates": (np.array(["2020-01-02"], "datetime64[D]"), ["2020-01-02"]),
    "frame": (pd.DataFrame({"n": range(100)}), [{"n": n} for n in range(100)]),
    "gaps": (
        pd.DataFrame({"x": [0.1234567890123, None], "t": [DAY, None]}),
        [{"x": 0.1234567890123, "t": "2020-01-02T00:00:00"}, {"x": None, "t": None}],
    ),
    "labels": (pd.Series({"a": 1}, name="n"), [{"index": "a", "n": 1}]),
    "objects": ([Box(1), row(), {1: 2}.keys()], [{"size": 1}, {"id": 1}, [1]]),
    "text": (URL("http://a/b"), "http://a/b"),
    "expression": ((n for n in range(3)), [0, 1, 2]),
    "walk": (
        Path(__file__).parent.glob("__init__.p[y]"),
        [__file__.replace("test_forms", "__init__")],
    ),
    "years": (pd.Series({2020: 5, 2021: 6}), [{"index": 2020, "0": 5}, {"index": 2021, "0": 6}]),
    "missing": ({"rows": iter([1]), "t": pd.NaT, "n": pd.NA}, {"rows": [1], "t": None, "n": None}),
    "types": (pd.DataFrame({"n": [1]}).dtypes.to_dict(), {"n": "int64"}),
    "records": (pd.DataFrame({"n": [1]}).to_records(index=False), [{"n": 1}]),
    "listing": ([{"type": "file", "file_id": "1"}], [{"type": "file", "file_id": "1"}]),
    "row": ({"order": 1, "cancelled": True}, {"order": 1, "cancelled": True}),
}


@pytest.mark.parametrize(("result", "sent"), RESULTS.values(), ids=RESULTS)
async def test_all_the_data_goes_as_json(call, model, result, sent):
    assert (await call(Tool(lambda: result, name="get"), "get")).statuses == ["success"]
    assert json.loads(model.requests[1].history[-1]["content"]) == sent


@pytest.mark.parametrize("result", [object(), {"nested": [len]}])
async def test_what_has_no_data_is_an_error(call, model, result):
    done = (await call(Tool(lambda: result, name="get"), "get")).completion
    assert done.status == "error" and "no JSON for" in done.error and "0x" not in done.error


async def test_a_lazy_result_that_raises_is_an_error(call):
    events = await call(Tool(lambda: {"n": map(int, ["1", "oops", "3"])}, name="get"), "get")
    assert events.completion.status == "error" and "oops" in events.completion.error


async def test_a_cursor_is_read_on_the_thread_that_made_it(call):
    def query():
        with contextlib.closing(sqlite3.connect(":memory:")) as connection:
            yield from connection.execute("VALUES (1), (2)")

    assert (await call(Tool(lambda: query(), name="get"), "get")).completion.result == [(1,), (2,)]


async def test_a_file_inside_other_data_is_refused(call):
    events = await call(Tool(lambda: {"chart": File(b"x", "image/png")}, name="get"), "get")
    assert "alone or in a list" in events.completion.error


async def test_an_endless_generator_is_stopped_by_its_timeout(call):
    closed = threading.Event()

    def count():
        try:
            yield from itertools.count()
        finally:
            closed.set()

    assert "timed out" in (await call(Tool(count, timeout=0.1), "count")).completion.error
    assert await asyncio.to_thread(closed.wait, 20)


async def test_a_decorated_partial_hides_what_is_bound(call, model):
    def by_name(function):
        return functools.wraps(function)(lambda **arguments: function(**arguments))

    tool = by_name(functools.partial(stock, depot="north", token="t"))
    assert (await call(tool, "stock", {"item": "x"})).completion.result == ["north", "x", "t"]
    assert "north" not in str(declared(model)) and declared(model)["description"] == "Counts stock."
    assert (await call(tool, "stock", {"item": "x", "depot": "south"})).statuses == ["error"]


@pytest.mark.parametrize(
    ("docstring", "expected"),
    [
        ("Args:\n    a: the first", "the first"),
        ("Does.\n\nArgs:\n    a: the first\n\nRaises:\n    At times.", "the first"),
        ("Does.\n\nParameters\n----------\nb, a : int\n    the first", "the first"),
        ("Does.\n\n:param a: the first", "the first"),
        ("Does.\n\n: : y", None),
    ],
)
async def test_docstring_styles(call, model, docstring, expected):
    def tool(a: int, time: Annotated[int, "ms"] | None = None):
        pass

    tool.__doc__ = docstring
    await call(tool, "tool", {"a": 1})
    properties = declared(model)["parameters"]["properties"].values()
    assert [p.get("description") for p in properties] == [expected, "ms"]


async def test_strict_types_and_strings_of_json_further_in(call):
    def book(day: Annotated[datetime.date, pydantic.Field(strict=True)], slots: list[Slot]):
        return day.year, slots

    events = await call(book, "book", {"day": "2020-01-02", "slots": ['{"hour": 9}']})
    assert events.completion.result == (2020, [Slot(hour=9)])


@pytest.mark.parametrize(
    "url",
    [
        *("postgresql://app:pa/SECRET@db", "redis://:p'SECRET@db", "https://SECRET@git/x"),
        *("/v1?appid=SECRET", "http://h/#access_token=SECRET", "http://h?a=1&to=x%3Fk%3DSECRET"),
    ],
)
def test_credentials_in_urls(url):
    assert "SECRET" not in without_credentials(f"cannot reach '{url}' today")


async def test_a_specs_markers_count_beside_anything(call):
    async def run(name, args):
        return {"order": 1, "cancelled": True}

    assert (await call({"name": "t"}, "t", tool_executor=run)).statuses == ["cancelled"]


async def test_a_costly_pattern_is_checked(call):
    spec = {"name": "t", "parameters": {"properties": {"x": {"pattern": r"^(\w+\s?)*$"}}}}
    events = await call(spec, "t", {"x": "a" * 60 + "!"}, tool_executor=echo)
    assert "does not match" in events.completion.error  # a backtracking engine would never get here


async def test_many_new_functions(executor, model):
    def numbered(n):
        def tool(x: int):
            return n + x

        return Tool(tool, name=f"t{n}")

    model.add(Call("t127", {"x": 1}), "ok")
    assert (await turn(executor, "hi", [*map(numbered, range(128))])).completion.result == 128


def test_current_call_type_checks_as_the_docs_use_it(tmp_path):
    lines = ["current_call().progress(current_call().session_id)", "current_call().no_such"]
    program = "\n".join(["from turnfsm.executor import current_call", *lines])
    command = [sys.executable, "-m", "mypy", "--strict", "-c", program]
    errors = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stdout
    assert "no_such" in errors and "1 error" in errors

"""Real harness turns, in the order recorded and in the other orders that could have been."""

import re
from random import Random

import pytest
from google.antigravity.types import Step

from tests.traces.expected import EXPECTED, TOLD
from tests.traces.replay import load, replay
from tests.traces.scenarios import RECORDED, SCENARIOS
from tests.traces.shuffle import shuffled
from tests.traces.story import story
from turnfsm.fsm.entries import Completed, Detached
from turnfsm.fsm.messages import Call
from turnfsm.mapping.antigravity.signals import OutcomeHook, Report

SEEDS = range(40)


def told(played):
    """The first that the model is told of each call."""
    first = {}
    for entry in played.of(Detached | Completed):
        first.setdefault(entry.call_id, entry.report or entry.error or entry.result.text)
    return [first[call_id] for call_id in played.turn.calls]


def test_each_scenario_has_a_recording_and_a_story():
    assert {path.stem for path in RECORDED.iterdir()} == set(SCENARIOS) == set(EXPECTED)


def test_no_recording_names_a_temporary_folder():
    assert not [p.name for p in RECORDED.iterdir() if re.search(r"/tmp|/home/", p.read_text())]


@pytest.mark.parametrize("name", SCENARIOS)
def test_in_the_order_recorded(name):
    played = replay(load(name))
    assert story(played.events) == EXPECTED[name]
    assert told(played) == TOLD.get(name, [])


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_result_stays_with_its_call_in_any_order(name):
    items = load(name)
    for seed in SEEDS:
        played = replay(items[index] for index in shuffled(items, Random(seed)))
        assert story(played.events) == EXPECTED[name], seed
        assert told(played) == TOLD.get(name, []), seed


@pytest.mark.parametrize(
    ("name", "kind"),
    [("reading", OutcomeHook), ("reading", Report), ("refusal", Call)],
)
def test_the_shuffles_move_things_past_steps(name, kind):
    items = load(name)
    second = [index for index, item in enumerate(items) if isinstance(item, kind)][1]
    orders = [shuffled(items, Random(seed)) for seed in SEEDS]
    befores = [order[: order.index(second)] for order in orders]
    assert len({sum(isinstance(items[i], Step) for i in before) for before in befores}) > 1
    assert all(sorted(order) == list(range(len(items))) for order in orders)

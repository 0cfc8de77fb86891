"""Real harness turns, in the order recorded and in the other orders that the SDK allows."""

import re

import pytest
from attrs import evolve
from google.antigravity.types import Step, UsageMetadata
from hypothesis import Phase, find, given, settings

from tests.traces.expected import EXPECTED
from tests.traces.replay import load, replay
from tests.traces.scenarios import RECORDED, SCENARIOS
from tests.traces.shuffle import shuffles
from tests.traces.story import Tool, story
from turnfsm.fsm import CompactionComplete
from turnfsm.mapping.antigravity.signals import Dispatch, OutcomeHook, PreHook


def test_each_scenario_has_a_recording_and_a_story():
    assert {path.stem for path in RECORDED.iterdir()} == set(SCENARIOS) == set(EXPECTED)


def test_no_recording_names_a_temporary_folder():
    assert not [p.name for p in RECORDED.iterdir() if re.search(r"/tmp|/home/", p.read_text())]


@pytest.mark.parametrize("name", SCENARIOS)
def test_in_the_order_recorded(name):
    assert story(replay(SCENARIOS[name], load(name))) == EXPECTED[name]


def order_free(told):
    """The calls, and the rest. An early hook moves its request; late usage, a `token_count`."""
    calls = [event for event in told if isinstance(event, Tool)]
    rest = [
        evolve(event, token_count=0) if isinstance(event, CompactionComplete) else event
        for event in told
        if not isinstance(event, Tool)
    ]
    return sorted(calls, key=lambda call: (call.name, sorted(call.args.items()))), story(rest)


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_result_stays_with_its_call_in_any_order(name):
    signals = load(name)

    @settings(max_examples=25, phases=[Phase.generate])  # an order is as legible unshrunk
    @given(shuffles(signals))
    def check(order):
        events = replay(SCENARIOS[name], [signals[index] for index in order])
        assert order_free(story(events)) == order_free(EXPECTED[name])

    check()


@pytest.mark.parametrize("kind", [PreHook, OutcomeHook, Dispatch, UsageMetadata])
@pytest.mark.parametrize("direction", [-1, 1], ids=["overtakes", "lags"])
def test_the_shuffles_move_each_kind_of_signal_past_steps(kind, direction):
    signals = load("mixed")

    def steps_before(order, index):
        return sum(isinstance(signals[i], Step) for i in order[: order.index(index)])

    def moves(order):
        return any(
            direction * (steps_before(order, index) - steps_before(sorted(order), index)) > 0
            for index, signal in enumerate(signals)
            if isinstance(signal, kind)
        )

    order = find(shuffles(signals), moves, settings=settings(phases=[Phase.generate]))
    assert sorted(order) == list(range(len(signals)))
    steps = [index for index in order if isinstance(signals[index], Step)]
    assert steps == sorted(steps)

"""Plays a recording through the real parser, mapper and machines, with no event loop."""

from functools import cache

from google.antigravity.types import Step, StepSource, StepStatus, StepTarget, UsageMetadata

from tests.traces import host
from tests.traces.scenarios import MODEL, RECORDED, WORKSPACE
from turnfsm.executor.antigravity.workspace import trespass
from turnfsm.executor.tools import parse_tools
from turnfsm.fsm import check_events
from turnfsm.fsm.table import Wiring
from turnfsm.fsm.turn import Cancel, Turn
from turnfsm.mapping.antigravity import builtins, sdk
from turnfsm.mapping.antigravity.mapper import Admit, Rest, Run, StepMapper
from turnfsm.mapping.antigravity.signals import Idle, OutcomeHook, PreHook
from turnfsm.mapping.results import blocked, classify, failed
from turnfsm.mapping.text import describe

FUNCTIONS = {function.__name__: function for function in host.TOOLS}
TOOLS = parse_tools(host.TOOLS, None)


@cache
def load(name):
    frames = (RECORDED / f"{name}.jsonl").read_bytes().splitlines()
    return tuple(signal for signal in map(sdk.parse, frames) if signal)


def replay(scenario, signals):
    """Does the driver's part, and returns the events."""
    events = []
    turn = Turn(Wiring(events.append, lambda move: None, turn="t"))
    turn.fire("send")
    mapper = StepMapper(turn, MODEL, _harness_tools(scenario), UsageMetadata())
    waiting = None
    for signal in signals:
        # The driver lets steps catch up before it answers a hook. So answer as late as can be.
        if waiting and _shows_an_answer(signal, waiting.hook):
            _admit(mapper.announce(waiting), waiting)
            waiting = None
        if scenario.interrupt_on and any(isinstance(e, scenario.interrupt_on) for e in events):
            turn.fire("stop", Cancel())
        if turn.state == "stopping" and not isinstance(signal, Step | UsageMetadata | Idle):
            continue
        match mapper.feed(signal):
            case Admit() as waiting:
                pass
            case Run(call):
                _run(call)
            case Rest(failure):
                turn.halted(failure)
    check_events(events)
    return events


def is_host_step(step):
    return any(call.server_name == sdk.HOST_TOOL for call in step.tool_calls)


def is_refusal(step):
    return step.target is StepTarget.USER and step.status is StepStatus.ERROR


def _harness_tools(scenario):
    return {
        *scenario.builtins,
        *(builtins.MCP_RESOURCE_TOOLS if scenario.mcp else ()),
        *([builtins.FINISH] if "response_schema" in scenario.extra else ()),
    }


def _shows_an_answer(signal, hook):
    match signal:
        case Step(source=StepSource.MODEL) if not is_host_step(signal):
            return signal.target is StepTarget.ENVIRONMENT or is_refusal(signal)
        case OutcomeHook(position=position):
            return position == hook.position
    return isinstance(signal, PreHook | Idle)


def _admit(call, duty):
    call.fire("take")
    guarded = not call.server and call.name in builtins.BUILTINS
    if duty.repeats_id:
        reason = "The model used this call's id twice in a reply. The harness drops it."
        call.fire("resolve", failed(reason))
    elif guarded and (reason := trespass(call.name, call.args, WORKSPACE, [])):
        call.fire("resolve", blocked(reason))
    elif not host.approve(call.name, call.args):
        call.fire("resolve", blocked("The user did not approve this call."))
    else:
        call.fire("start")


def _run(call):
    call.fire("take")
    try:
        args = TOOLS[call.name].checker.check(call.args, None)
    except ValueError as error:
        call.fire("resolve", failed(f"Invalid arguments for {call.name}: {error}"))
        return
    call.fire("start")
    try:
        outcome = classify(FUNCTIONS[call.name](**args), size_limit=1000)
    except RuntimeError as error:
        outcome = failed(describe(error))
    call.fire("resolve", outcome)

"""A real turn and mapper, in a world where the harness, the driver and the host do all they may.

The harness starts its steps in order. Apart from that a signal can come as soon as its cause has
happened, come twice, or never come. Stops and endings can happen at any time.
"""

import io
import pickle
from functools import cache

from google.antigravity import types as sdk
from google.antigravity.types import StepSource, StepStatus, StepTarget, StepType

from tests.verify.search import explore, require
from turnfsm.fsm import (
    Ending,
    ErrorCode,
    Failure,
    TextChunk,
    ToolCallComplete,
    ToolCallRequest,
    ToolCallStatus,
    TurnComplete,
)
from turnfsm.fsm.table import Wiring
from turnfsm.fsm.tool_call import Outcome
from turnfsm.fsm.turn import EMPTY, Cancel, Turn
from turnfsm.mapping.antigravity import signals
from turnfsm.mapping.antigravity.mapper import Admit, Rest, Run, StepMapper
from turnfsm.mapping.antigravity.sdk import HOST_TOOL

# A scenario lists the steps that the harness will start. "|" begins a new model reply.
SCENARIOS = [
    *(
        f"{a} {b} | {c} | text"
        for a in ("host", "mcp")
        for b in ("host", "mcp")
        for c in ("host", "mcp")
    ),
    "edit edit | text",
    "edit mcp | text",
    "text host repeated_id | text",
    "thought text error again error text | compaction text steer text",
    "text mcp error | text",
    "empty empty empty text",
    "host | empty empty empty",
]
HARNESS_RUNS = ("mcp", "edit")
CALLS = ("host", *HARNESS_RUNS, "repeated_id")
ERRORS = {"error": "Error 503", "empty": "output and calls cannot both be empty"}
FAILURE, CANCEL = Failure(ErrorCode.TIMEOUT, "too slow"), Cancel()
NO_USAGE = sdk.UsageMetadata()
EVENTS, MOVES = [], set()
WIRING = Wiring(EVENTS.append, lambda m: MOVES.add((m.machine, m.source, m.trigger, m.destination)))
SHARED = [WIRING, FAILURE, CANCEL, EMPTY, NO_USAGE, *ToolCallStatus]
PLACES = {id(value): index for index, value in enumerate(SHARED)}


class Script:
    """The signals of one scenario. Item 0 is the prompt's echo."""

    def __init__(self, scenario):
        self.kinds, self.positions, position = ["steer"], {}, 2
        for kind in scenario.split():
            if kind == "|":
                position += 1
                continue
            self.kinds.append(kind)
            if kind in CALLS:
                self.positions[len(self.kinds) - 1] = position
                position += kind != "repeated_id"
        self.signal = cache(self.signal)

    def words(self, item):
        return {"text": f"<{item}>", "again": f"<{item - 2}><{item}>"}.get(self.kinds[item], "")

    def signal(self, name, item):
        kind = self.kinds[item]
        # Ids repeat across replies, as models' do.
        model_id = (
            "y" if self.kinds[item - 1] in CALLS and kind != "repeated_id" and item < 3 else "x"
        )
        server = "srv" if kind == "mcp" else None
        tool, args = "edit_file" if kind == "edit" else "t", {"item": item, "file_path": item}
        call = sdk.ToolCall(name=tool, args=args, id=model_id, server_name=server)
        if name == "pre":
            return signals.PreHook("r", self.positions[item], call)
        if name == "dispatch":
            return signals.Dispatch(call)
        if name == "hook" and kind == "compaction":
            return signals.CompactionHook("r", "summary")
        if name == "hook":
            result = sdk.ToolResult(name="t", id=model_id, result=item)
            return signals.OutcomeHook("r", self.positions[item], result)
        status = StepStatus.DONE if name == "last_step" else StepStatus.ACTIVE
        step = sdk.Step(
            step_index=item, source=StepSource.MODEL, target=StepTarget.USER, status=status
        )
        if kind in ("text", "again", "thought"):
            step.content_delta = self.words(item) if name == "step" else ""
            step.thinking_delta = "hm" if (kind, name) == ("thought", "step") else ""
            return step
        step.content_delta = "not the agent's words"
        if kind in ERRORS:
            step.source, step.status, step.error = StepSource.SYSTEM, StepStatus.ERROR, ERRORS[kind]
            return signals.ModelError(step, 0)
        if kind == "steer":
            step.source = StepSource.USER
        elif kind == "compaction":
            step.source, step.type = StepSource.SYSTEM, StepType.COMPACTION
        else:
            step.target, step.type = StepTarget.ENVIRONMENT, StepType.TOOL_CALL
            owner = HOST_TOOL if kind == "host" else server
            step.tool_calls = [call.model_copy(update={"server_name": owner})]
        return step


class World:
    def __init__(self, script):
        self.turn = Turn(WIRING)
        self.mapper = StepMapper(self.turn, "model", ["edit_file"], NO_USAGE)
        self.mapper.echoes_due = script.kinds.count("steer")
        self.next_step = 0
        self.admit = None  # the pre-tool hook that the harness is waiting on
        self.facts = {}  # by item: a string of letters, see `know`
        self.said = self.expected = ""
        self.stopped = self.ended = False

    def know(self, item, fact):
        """Signals: Pre, Dispatch, Hook, Last step. Host: Request, Taken, Complete. Driver: Job."""
        self.facts[item] = "".join(sorted({*self.facts.get(item, ""), fact}))

    def knows(self, item, fact):
        return fact in self.facts.get(item, "")

    def call(self, item):
        return next((c for c in self.turn.calls.values() if c.args["item"] == item), None)


def progress(world, script):
    """What can happen next, short of a duplicate, a stop or an ending."""
    state, knows = world.turn.state, world.knows
    if state == "idle":
        yield ("send",)
        return
    item = world.next_step
    if item < len(script.kinds) and _may_start(world, item, script.kinds[item]):
        yield ("step", item)
        if script.kinds[item] in HARNESS_RUNS:
            yield ("last_step", item)  # the earlier frames went missing
    if world.admit and state != "sending" and world.next_step == world.admit.hook.call.args["item"]:
        yield ("announce",)
    for item, kind in enumerate(script.kinds):
        if kind == "compaction" and item <= world.next_step and not knows(item, "H"):
            yield ("hook", item)
        if kind in CALLS:
            yield from _progress_of_call(world, script, item, kind)


def _may_start(world, item, kind):
    if kind == "host":
        return world.knows(item, "P")
    call = world.call(item)
    return kind not in CALLS or (call and call.state not in ("requested", "taken", "approving"))


def _progress_of_call(world, script, item, kind):
    knows, call = world.knows, world.call(item)
    earlier = [other for other in script.positions if other < item]
    if not knows(item, "P"):
        answered = all(knows(e, "P") and _may_start(world, e, script.kinds[e]) for e in earlier)
        if answered and not world.admit and _reply_may_begin(world, script, item):
            yield ("pre", item)
        return
    waiting = any(script.kinds[e] == "host" and not knows(e, "C") for e in earlier)
    if kind == "host" and not (knows(item, "D") or knows(item, "L") or waiting):
        yield ("dispatch", item)
    if kind != "repeated_id" and item < world.next_step and not knows(item, "L"):
        yield ("last_step", item)
    if kind in HARNESS_RUNS and call and _may_start(world, item, kind) and not knows(item, "H"):
        yield ("hook", item)
    if knows(item, "J") and call.state not in ("requested", "completed"):
        if call.state == "taken":
            yield ("ask", item)
        if call.state in ("taken", "approving") and kind != "repeated_id":
            yield ("start", item)
        if call.state in ("taken", "approving", "running"):
            yield ("resolve", item)
    if knows(item, "R") and not knows(item, "T") and not knows(item, "C"):
        yield ("take", item)


def _reply_may_begin(world, script, item):
    """The model is asked again only when the host tools of its last reply have been answered."""
    before = [e for e in script.positions if script.positions[e] < script.positions[item] - 1]
    if script.positions[item] - 1 in script.positions.values():
        return True
    return all(world.knows(e, "C") for e in before if script.kinds[e] == "host")


def actions(world, script):
    if world.ended:
        return
    moves = list(progress(world, script))
    if not moves and not world.stopped:
        stuck = [call.args for call in world.turn.calls.values() if call.state != "completed"]
        moves = [("stuck", stuck)] if stuck else []
    yield from moves
    yield from [("duplicates",), ("stop", "cancel"), ("stop", "fail"), ("idle",), ("crash",)]


def act(world, script, name, subject=None):
    turn, mapper = world.turn, world.mapper
    require(name != "stuck", f"the turn hangs: every signal is in, but {subject} is still open")
    if name == "send":
        turn.fire("send")
    elif name == "stop":
        turn.fire("stop", CANCEL if subject == "cancel" else FAILURE)
        world.stopped = True
    elif name == "crash":
        turn.halted(FAILURE)
    elif name == "idle":
        if world.stopped or isinstance(mapper.feed(signals.Idle()), Rest):
            turn.halted()
    elif name == "announce":
        admit, world.admit = world.admit, None
        if call := mapper.announce(admit):
            world.know(call.args["item"], "J")
    elif name == "duplicates":
        _repeat_signals(world, script)
    elif name in ("take", "ask", "start", "resolve"):
        _drive(world, name, subject)
    else:
        _deliver(world, script, name, subject)


def _drive(world, trigger, item):
    outcome = [Outcome(ToolCallStatus.SUCCESS, item)] if trigger == "resolve" else []
    if world.call(item).fire(trigger, *outcome) and trigger == "start":
        require(world.knows(item, "T"), "rule 3: a tool started before the host took its request")
        require(not world.stopped, "rule 3: a tool started after a stop")
    if trigger == "take":
        world.know(item, "T")


def _deliver(world, script, name, item):
    if name in ("step", "last_step") and item == world.next_step:
        world.next_step += 1
        if script.words(item) and not world.stopped:
            world.expected += f"<{item}>"
        if script.kinds[item] == "repeated_id":  # it has no step
            return
    if name != "step":
        world.know(item, name[0].upper())
    duty = world.mapper.feed(script.signal(name, item))
    world.stopped |= world.turn.state == "stopping"
    if isinstance(duty, Admit):
        world.admit = duty
    elif isinstance(duty, Run):
        item = duty.call.args["item"]
        require(world.knows(item, "D"), f"call {item} was run on another call's dispatch")
        world.know(item, "J")


def _repeat_signals(world, script):
    for item, kind in enumerate(script.kinds[: world.next_step]):
        names = ["last_step" if world.knows(item, "L") else "same_step"] * (kind != "repeated_id")
        for name in names + ["hook"] * (kind in HARNESS_RUNS and world.knows(item, "H")):
            require(not isinstance(world.mapper.feed(script.signal(name, item)), Run), "ran twice")


def judge(world, event):
    """Rules 1, 2 and 4, one event at a time."""
    require(not world.ended, f"rule 1: {type(event).__name__} follows the ending")
    if isinstance(event, TextChunk):
        world.said += event.text
        require(event.text and world.expected.startswith(world.said), f"rule 4: said {world.said}")
    elif isinstance(event, ToolCallRequest | ToolCallComplete):
        item = world.turn.calls[event.metadata["call_id"]].args["item"]
        if isinstance(event, ToolCallRequest):
            require(not world.knows(item, "R"), "rule 2: a call is requested twice")
            world.know(item, "R")
        else:
            require(world.knows(item, "R"), "rule 2: a completion has no request")
            require(not world.knows(item, "C"), "rule 2: a call completes twice")
            own = event.result in (item, {"path": item, "diff": ""})
            require(own or event.result is None, f"call {item} got the result of {event.result}")
            kept = own and event.status == "success"
            require(kept or event.metadata["via"] != "hook", f"call {item} lost its outcome")
            world.know(item, "C")
    elif isinstance(event, Ending):
        world.ended = True
        never = [
            item for item in world.facts if world.knows(item, "R") and not world.knows(item, "C")
        ]
        require(not never, f"rule 2: call {never} never completes")
        if isinstance(event, TurnComplete):
            require(event.response == (world.said or None), "rule 4: the response differs")
            require(world.said == world.expected, f"rule 4: words were lost from {world.expected}")


def _forget_the_past(world):
    """Drops what cannot affect the future, so that equal states look equal."""
    for call in world.turn.calls.values():
        call._since = None
        if call.state == "completed":
            call.outcome, call.via = Outcome(ToolCallStatus.SUCCESS), None
            item = call.args["item"]
            world.facts[item] = world.facts[item].replace("T", "").replace("J", "")
    world.facts = dict(sorted(world.facts.items()))


def _shared(index):
    return SHARED[index]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value):
        return (_shared, (PLACES[id(value)],)) if id(value) in PLACES else NotImplemented


def _dump(world, *, by_value=False):
    pickler = _Pickler(buffer := io.BytesIO())
    pickler.fast = by_value  # no memo, so that the bytes do not depend on objects' identities
    pickler.dump(world)
    return buffer.getvalue()


def check(scenario):
    script = Script(scenario)

    def take(state, action):
        world = pickle.loads(state)
        EVENTS.clear()
        act(world, script, *action)
        for event in EVENTS:
            judge(world, event)
        require(world.ended == (world.turn.state in Turn.table.endings), "rule 1: no ending event")
        if world.ended:
            _after_the_end(world, script)
            return lambda: _dump(world), world.turn.state, True
        _forget_the_past(world)
        return lambda: _dump(world), _dump(world, by_value=True), False

    MOVES.clear()
    start = _dump(World(script))
    coverage = explore(start, lambda state: actions(pickle.loads(state), script), take, "an ending")
    coverage.moves = set(MOVES)
    return coverage


def _after_the_end(world, script):
    EVENTS.clear()
    for action in [*progress(world, script), ("stop", "cancel"), ("crash",)]:
        act(world, script, *action)
    for event in EVENTS:
        judge(world, event)

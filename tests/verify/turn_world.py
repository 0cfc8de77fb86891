"""The real turn, calls, mapper and history, in a world where all around them do what they may.

The agent loop is a list of things to do, each of which may have to wait. The harness sends its
steps in order, each twice, and they can lag behind its hooks and reports by any amount. Once in a
turn the host may steer, and once the harness may be lost. A stop or a failure can come at any time.
"""

import pickle
from collections import deque

from tests.verify import harness
from tests.verify.harness import KINDS, kind_of
from tests.verify.judge import Judge
from tests.verify.search import Reached, explore, require
from turnfsm.fsm import ErrorCode, Failure, ToolCallStatus, entries
from turnfsm.fsm.causes import Cancel
from turnfsm.fsm.messages import Call, Message, Origin
from turnfsm.fsm.table import Wiring
from turnfsm.fsm.tool_call import CallState, CallTrigger, Outcome, ToolCall
from turnfsm.fsm.turn import Turn, TurnTrigger
from turnfsm.mapping.antigravity.mapper import StepMapper
from turnfsm.mapping.antigravity.signals import PreHook, Report
from turnfsm.mapping.providers.reader import Piece
from turnfsm.mapping.providers.usage import usage_of
from turnfsm.mapping.results import as_json, blocked, failed

# "|" divides model calls. One has a thought, 'text and calls, and may end in `cut` (it is retried)
# or `overflow`. `compact` and `give_up` are compactions. With `together`, calls run side by side.
SCENARIOS = [
    "thought 'a 'b cut | 'a cut | 'ab 'c",
    "'a cut | 'b cut | cut | 'b 'c host | 'a cut | thought",
    "give_up cut | 'a host | compact | 'b overflow | compact | 'c",
    "output",
    "host host host | 'a",
    "together host host | 'a",
    "'a listing host | command | 'b",
    "command command command | 'a",
    "hookless broken listing | 'a",
    "invalid broken hookless | 'a",
    "background command | 'a",
    "background host | compact | 'a",
]
FAILURE = Failure(ErrorCode.TIMEOUT, "too slow")
SUB_AGENT = usage_of("model", 1, 0, 0, 0, 1)
STOPS = [("stop", "cancel"), ("stop", "fail"), ("crash",)]
RESCUES = ("time_out", "lose", "steer")  # a turn must be able to end without these, or a stop
MOVES = set()


def plan(scenario):
    """The agent loop's list of things to do."""
    todo, count = [("send",)], 0
    for model_call in scenario.split("|"):
        items, calls = model_call.split(), []
        if items[0] in ("compact", "give_up"):
            todo += [("compact",), ("bill",), *[("retry",)] * ("cut" in items)]
            todo.append(("compacted", items[0] == "compact"))
            continue
        todo.append(("ask",))
        for item in items:
            if item == "thought" or item.startswith("'"):
                todo.append(("say", item.lstrip("'"), item == "thought"))
            elif item in KINDS:
                calls.append(f"{item}{(count := count + 1)}")
        todo.append(("bill",))
        if "cut" in items:
            todo.append(("retry",))
        elif "overflow" not in items:
            todo += [("reply", *calls), *[("output",)] * ("output" in items)]
        runs = [_run(call_id) for call_id in calls]
        in_stages = zip(*runs, strict=True) if "together" in items else runs
        todo += [task for tasks in in_stages for task in tasks]
    return [*todo, ("news",)]


def _run(call_id):
    is_hosts = kind_of(call_id) == "host"
    names = ("attend", "complete") if is_hosts else ("play", "announce", "verdict", "settle")
    return [(name, call_id) for name in names]


def _observe(move):
    MOVES.add((move.machine, move.source, move.trigger, move.destination))


class World:
    def __init__(self, scenario):
        self.judge = Judge()
        self.turn = Turn(Wiring(self.judge.on_entry, _observe))
        self.todo = plan(scenario)
        self.attended = set()  # calls that the executor is admitting or running
        self.may_lose = True
        self.words = deque()
        self._connect()

    def _connect(self):
        self.mapper, self.is_lost = StepMapper(), False
        self.lanes = {"step": [], "hook": [], "late_hook": []}
        self.in_background = []
        self.next_step = 0

    def actions(self):
        """All that can happen next, short of a stop."""
        if not self.judge.stopped and self._is_due(*self.todo[0]):
            yield ("do", *self.todo[0])
        yield from (("deliver", name, *lane[0]) for name, lane in self.lanes.items() if lane)
        if len(steps := self.lanes["step"]) > 1 and steps[0][:2] == steps[1][:2]:
            yield ("skip_frame",)
        if self.in_background:
            yield ("end_in_background",)
        for call_id, call in self.turn.calls.items():
            yield from ((name, call_id) for name in self._actions_on(call))
        if self.turn.has_begun and not self.judge.steered:
            yield ("steer",)
        if self.may_lose and (self.words or self.mapper.current):
            yield ("lose",)

    def _actions_on(self, call):
        kind, played = kind_of(call.call_id), self.mapper.current
        if call.state is CallState.REQUESTED:
            return ["take"]
        if call.call_id not in self.attended:
            return []
        # Unlike a hook or a report, a limit's timer does not come before the call's first step.
        may_time_out = not (played and played.call is call and played.awaits_step)
        return {
            CallState.TAKEN: ["refuse"] if kind == "invalid" else ["refuse", "ask", "allow"],
            CallState.APPROVING: ["refuse", "allow"],
            CallState.ALLOWED: ["start"],
            CallState.RUNNING: ["finish"] * (kind == "host") + ["time_out"] * may_time_out,
            CallState.BACKGROUND: ["time_out"] * may_time_out,
        }.get(call.state, [])

    def act(self, name, *details):
        getattr(self, name)(*details)

    # The agent loop, and the conversation's part in it.

    def _is_due(self, name, *details):
        played, calls = self.mapper.current, self.turn.calls
        match name:
            case "heard":
                return self.is_lost or not self.words
            case "announce":
                return self.is_lost or played.pre_hook or played.report
            case "verdict":
                return played.call.has_started or played.call.is_complete
            case "settle":
                return self.is_lost or not played.holds_up_others
            case "complete":
                return calls[details[0]].is_complete
            case "news":
                return self.judge.history.has_news or all(c.is_complete for c in calls.values())
        return True

    def do(self, name, *details):
        del self.todo[0]
        if name not in ("settle", "complete"):  # these only wait
            getattr(self, f"_{name}")(*details)

    def _send(self):
        prompt = entries.Edited(0, 0, (Message("user", ("hi",), opens_turn=True),))
        self.turn.fire(TurnTrigger.SEND, entries.Began("turn", (prompt,)))

    def _ask(self):
        self.judge.attempt = ""
        self.turn.fire(TurnTrigger.ASK)

    def _say(self, text, is_reasoning):
        self.judge.attempt += "" if is_reasoning else text
        self.words = deque([Piece(text, is_reasoning)])
        self._play_words()

    def _play_words(self):
        if self.is_lost:
            self._connect()
        self.mapper.expect_words(self.words, self.turn)
        ((text, is_reasoning),) = self.words
        self.lanes["step"].append(("thought" if is_reasoning else "text", self._new_step(), text))
        self.todo.insert(0, ("heard",))

    def _heard(self):
        if self.words:
            self._play_words()

    def _bill(self):
        self.turn.fire(TurnTrigger.BILL, None, 0.0)

    def _retry(self):
        self.turn.fire(TurnTrigger.RETRY, "cut")

    def _compact(self):
        self.turn.fire(TurnTrigger.COMPACT)

    def _compacted(self, succeeded):
        if succeeded:
            index = len(self.judge.history.messages)
            self.turn.fire(TurnTrigger.COMPACTED, entries.Compacted(index, "gist", 0, "model"))
        else:
            self.turn.fire(TurnTrigger.GIVE_UP)

    def _reply(self, *call_ids):
        calls = tuple(Call(call_id, "tool", "{}") for call_id in call_ids)
        self.turn.reply(entries.Replied(Origin("api", "model"), calls))
        self.judge.on_reply()
        for call_id in call_ids:
            if kind_of(call_id) == "host":
                self.turn.call(call_id, "tool", "{}")

    def _output(self):
        self.turn.output = as_json({})
        self.turn.fire(TurnTrigger.OUTPUT, entries.Answered("", ToolCallStatus.SUCCESS, "Taken."))

    def _attend(self, call_id):
        self.attended.add(call_id)

    def _play(self, call_id):
        if self.is_lost:
            self._connect()
        self.mapper.expect_call(call_id)
        if kind_of(call_id) == "invalid":
            self.lanes["step"].append(("complaint", self._new_step()))
            self.lanes["hook"].append(("report", call_id, "Error invalid tool call"))
        else:
            self.lanes["hook"].append(("pre", call_id))

    def _announce(self, call_id):
        if self.is_lost:
            self.todo[:0] = [("play", call_id), ("announce", call_id)]
            return
        kind = KINDS[kind_of(call_id)]
        self.mapper.current.call = self.turn.call(call_id, kind.tool, "{}")
        self._attend(call_id)

    def _verdict(self, call_id):
        call = self.turn.calls[call_id]
        if self.is_lost:
            call.fire(CallTrigger.RESOLVE, failed("The harness died, so the call never ran."))
        elif self.mapper.current.pre_hook:
            index, allowed = self._new_step(), not call.is_complete
            steps, hooks = harness.on_verdict(call_id, index, allowed=allowed)
            self.lanes["step"] += steps
            self.lanes["hook"] += hooks
            if allowed:
                self.judge.on_run(call_id)
                self.in_background += [(index, call_id)] * (kind_of(call_id) == "background")

    def _news(self):
        if self.judge.history.has_news:
            self.todo = plan("'z")[1:]
        else:
            self.turn.halted()
            require(self.judge.ended, "rule 1: the turn gave no ending")

    # The harness.

    def _new_step(self):
        self.next_step += 1
        return self.next_step

    def deliver(self, lane, *what):
        del self.lanes[lane][0]
        for _ in range(2 if what[0] == "step" else 1):
            self.mapper.feed(harness.signal(*what))

    def skip_frame(self):
        del self.lanes["step"][0]

    def end_in_background(self):
        index, call_id = self.in_background.pop(0)
        self.lanes["step"].append(("step", index, call_id, True))
        self.lanes["late_hook"].append(("hook", call_id))

    def lose(self):
        self.may_lose, self.is_lost, self.in_background = False, True, []
        self.lanes = {name: [] for name in self.lanes}
        self.mapper.abandon()

    # The host, and the tasks that attend its calls.

    def steer(self):
        steered = entries.Steered(Message("user", ("no",), steers=True))
        is_taken = self.turn.fire(TurnTrigger.STEER, steered)
        require(is_taken == self.judge.steered, "a steering message is lost")

    def take(self, call_id):
        self.judge.taken.add(call_id)
        self.turn.calls[call_id].fire(CallTrigger.TAKE)

    def ask(self, call_id):
        self.turn.calls[call_id].fire(CallTrigger.ASK)

    def refuse(self, call_id):
        self.turn.calls[call_id].fire(CallTrigger.RESOLVE, blocked(f"{call_id} was refused."))

    def allow(self, call_id):
        self.turn.calls[call_id].fire(CallTrigger.ALLOW)

    def start(self, call_id):
        if self.turn.calls[call_id].fire(CallTrigger.START) and kind_of(call_id) == "host":
            self.judge.on_run(call_id)

    def finish(self, call_id):
        self.turn.calls[call_id].fire(CallTrigger.PROGRESS, as_json("nearly"))
        outcome = Outcome(ToolCallStatus.SUCCESS, as_json(call_id))
        self.turn.calls[call_id].fire(CallTrigger.RESOLVE, outcome)

    def time_out(self, call_id):
        self.turn.fire(TurnTrigger.CHARGE, SUB_AGENT)  # as a tool may, even while it is cancelled
        self.turn.calls[call_id].fire(CallTrigger.RESOLVE, failed("The tool timed out."))

    # Stops. All that was in flight still arrives, before the ending and after it.

    def stop(self, how):
        self.judge.stopped = True
        in_flight = self._in_flight()
        self.turn.fire(TurnTrigger.STOP, Cancel() if how == "cancel" else FAILURE)
        for action in in_flight:
            self.act(*action)
        if self.todo[0] in (("send",), ("bill",)):
            self.do(*self.todo[0])
        self._end(None)

    def crash(self):
        self.judge.stopped = True
        self._end(FAILURE)

    def _in_flight(self):
        signals = [("deliver", name, *what) for name, lane in self.lanes.items() for what in lane]
        moves = {c.call_id: self._actions_on(c) for c in self.turn.calls.values()}
        wanted = [(names[-1], call_id) for call_id, names in moves.items() if names]
        return [*signals, *wanted, *[("steer",)] * (self.turn.has_begun and not self.judge.steered)]

    def _end(self, failure):
        in_flight = self._in_flight()
        self.turn.halted(failure)
        require(self.judge.ended, "rule 1: the turn gave no ending")
        for action in in_flight:
            self.act(*action)
        self.turn.fire(TurnTrigger.STOP, Cancel())
        self.turn.halted(FAILURE)


def key_of(world):
    """Leaves out the past that the judge has passed: old messages, and how calls completed."""
    judge, history, done = world.judge, world.judge.history, set(world.judge.statuses)
    return _by_value(
        [
            {**vars(world), "judge": None, "turn": None, "attended": world.attended - done},
            {
                **vars(world.turn),
                "usage": None,
                "calls": [c for c in world.turn.calls.values() if not c.is_complete],
            },
            {
                **vars(judge),
                "history": None,
                "statuses": done,
                "taken": judge.taken - done,
                "ran": judge.ran - done,
            },
            {
                **vars(history),
                "messages": None,
                "accepted": None,
                "usage": None,
                "context_tokens": None,
                "_told": history._told - done,
                "waiting": sorted(message.role for message in history.waiting),
            },
            [call for message in history.messages for call in message.calls if call.id not in done],
        ]
    )


def _by_value(value):
    """Equal for equal values, whatever their identity, or their order of insertion or hashing."""
    if value is None or isinstance(value, str | int | Call | Outcome):
        return value
    if isinstance(value, ToolCall) and value.is_complete:
        return value.has_started
    if isinstance(value, float | Wiring | PreHook | Report):
        return True  # a time, or a thing that follows from the rest
    if isinstance(value, list | tuple | deque):
        return tuple(map(_by_value, value))
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, dict):
        return frozenset((name, _by_value(item)) for name, item in value.items())
    if isinstance(value, entries.Json):
        return value.text
    if hasattr(value, "__dict__"):
        return _by_value(vars(value))
    return tuple(_by_value(getattr(value, field.name)) for field in value.__attrs_attrs__)


def check(scenario):
    def actions(state):
        return [*pickle.loads(state).actions(), *STOPS] if state else []

    def take(state, action):
        world = pickle.loads(state)
        world.act(*action)
        if action in STOPS:  # it has ended the turn, or been caught
            return None
        if world.judge.ended:
            return Reached(world.turn.state, None, is_goal=True)
        return Reached(key_of(world), pickle.dumps(world), is_rescue=action[0] in RESCUES)

    MOVES.clear()
    coverage = explore(pickle.dumps(World(scenario)), actions, take, "an ending")
    coverage.moves = set(MOVES)
    return coverage

"""Random sessions on real executors, with every request held against the oracle.

For a longer run: RULE_9_SESSIONS=1000 pytest tests/history/test_rule_9.py --timeout 0
"""

import asyncio
import itertools
import os
import re
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.history.oracle import Item, Oracle
from tests.history.sent import OVERFLOW, VARIANTS, items, summarised
from tests.support import build, notice, turn, user
from turnfsm.executor import ExecutorConfig
from turnfsm.executor.testing import Call, Finish, HttpError, ScriptedModel, Spend, Stall
from turnfsm.fsm import TextChunk, ToolCallRequest
from turnfsm.mapping.history import fold, transcripts

SESSIONS = int(os.environ.get("RULE_9_SESSIONS", "40"))
CONFIG = ExecutorConfig(extra={"compaction_threshold": 1000})
OUTCOMES = {
    "left out": "left-out",
    "not approve": "refused",
    "never ran": "never-ran",
    "may have taken effect": "stopped",
}
ENDINGS = {
    "answer": "TurnComplete",
    "stop in text": "TurnCancelled",
    "stop in tool": "TurnCancelled",
    "stop before tool": "TurnCancelled",
    "fail": "ExecutorError",
    "reject": "ExecutorError",
    "filter": "ExecutorError",
    "too long": "ExecutorError",
}

steps = st.fixed_dictionaries(
    {
        "says": st.booleans(),
        "calls": st.lists(
            st.sampled_from(["ok", "raises", "refused", "steers", "steers-denied"]),
            min_size=1,
            max_size=2,
            unique_by=lambda name: name[:6],  # two steering messages would race
        ),
        "then": st.sampled_from(["", "", "threshold", "overflow"]),
    }
)
scripts = st.fixed_dictionaries(
    {
        "steps": st.lists(steps, max_size=3),
        "ending": st.sampled_from(["answer"] * 4 + list(ENDINGS)),
        "is_large": st.booleans(),
        "summaries_fail": st.sampled_from([False, False, False, True]),
        "denied": st.sampled_from([False] * 5 + [True]),
    }
)
styles = st.fixed_dictionaries(
    dict.fromkeys(["steer", "notice", "refused", "joined"], st.booleans())
)
positions = st.integers(0, 50)


def outcome(report):
    own = re.search("<(.*?)>", report)
    return own[1] if own else next(word for sign, word in OUTCOMES.items() if sign in report)


def words_in(request):
    found = []
    for kind, value in items(request):
        if kind in ("call", "result"):
            found.append(f"call:{value['name']}" if kind == "call" else f"result:{outcome(value)}")
        else:
            found += re.findall(r"\b[a-z]+\d+\b", value)
    return found


def words_quoted(lines):
    forms = {
        "tool call": lambda text: "call:" + re.search(r'"name": "(.*)"', text)[1],
        "tool result": lambda text: f"result:{outcome(text)}",
    }
    return [word for role, text in lines for word in forms.get(role, str)(text).split()]


class World:
    """What the sessions share: a loop, the model, and executors over one folder."""

    def __init__(self, runner, model, folder):
        self.run, self.model, self.folder = runner.run, model, folder
        self.executors, self.numbers, self.tally = {}, itertools.count(), Counter()

    def executor(self, name):
        if name not in self.executors:
            self.executors[name] = build(name, self.model.url, state_dir=self.folder)
        return self.executors[name]


class Play:
    """One turn. The model follows the script, checks each request, and tells the oracle."""

    def __init__(self, session, script):
        self.session, self.oracle, self.word = session, session.oracle, session.word
        self.script, self.steps, self.ending = script, list(script["steps"]), script["ending"]
        self.overflows, self.on_trial, self.stop_at = False, None, None
        self.is_over, self.checks = False, []

    def reply(self, request):
        if lines := summarised(request):
            return self.summary(lines)
        oracle = self.oracle
        self.checks.append((words_in(request), [w for i in oracle.visible() for w in i.words]))
        overflows, self.overflows = self.overflows, False
        if overflows and oracle.to_summarise():
            self.is_over = self.script["summaries_fail"] and self.ending != "too long"
            return OVERFLOW
        if not self.steps:
            return self.end()
        step = self.steps.pop(0)
        self.overflows = step["then"] == "overflow" and bool(
            self.steps or self.ending != "too long"
        )
        names = [self.word(f"{kind}-") for kind in step["calls"]]
        calls = {name: "refused" if name.startswith("refused") else name for name in names}
        pieces = self.answer(self.word("a") * step["says"], calls)
        for name in names:
            if name.startswith("steers"):
                text = name.replace("-", "")
                oracle.turns[-1].append(Item("steer", text, left_out="denied" * ("denied" in name)))
        return [*pieces, Spend(2000 if step["then"] == "threshold" else 10)]

    def summary(self, lines):
        covered = [word for item in self.oracle.to_summarise() for word in item.words]
        self.checks.append((sorted(words_quoted(lines)), sorted(covered)))
        if self.script["summaries_fail"] and self.ending != "too long":
            return [" "]
        summary = Item("summary", self.word("gist"))
        self.oracle.summarise(summary)
        self.on_trial = summary if self.on_trial else None
        self.session.world.tally["summaries"] += 1
        return summary.text

    def answer(self, text, calls):
        for item in self.oracle.visible():
            item.heard = True
        self.oracle.turns[-1].append(Item("reply", text, calls))
        return [*filter(None, [text]), *(Call("act", {"name": name}) for name in calls)]

    def end(self):
        oracle, text = self.oracle, self.word("a")
        match self.ending:
            case "answer":
                return [*self.answer(text, {}), Spend(2000 if self.script["is_large"] else 10)]
            case "stop in tool":
                return self.answer("", {self.word("hangs-"): "stopped"})
            case "stop before tool":
                self.stop_at = {"name": self.word("late-")}
                return self.answer("", {self.stop_at["name"]: "never-ran"})
            case "stop in text":
                self.stop_at = text
                oracle.turns[-1].append(Item("reply", text, cut=True))
                return [text, Stall()]
            case "fail":
                return HttpError(404)
            case "too long" if not self.on_trial and oracle.to_summarise():
                self.on_trial = True
                return OVERFLOW
        oracle.reject()
        for items_of_turn in oracle.turns:  # a summary that was no cure is undone
            items_of_turn[:] = [item for item in items_of_turn if item is not self.on_trial]
        if self.ending == "filter":
            oracle.turns[-1].append(Item("reply", text, left_out="rejected", cut=True))
            return [text, Finish("SAFETY")]
        return OVERFLOW if self.ending == "too long" else HttpError(400)

    async def act(self, name: str):
        executor, key = self.session.executor, self.session.key
        if name.startswith("steers"):
            await executor.enqueue_session_message(key, name.replace("-", ""))
        elif name.startswith("hangs"):
            await executor.interrupt_session(key)
            await asyncio.Event().wait()
        elif name.startswith("raises"):
            raise ValueError(f"<{name}>")
        return f"<{name}>"

    async def each(self, event):
        if (isinstance(event, TextChunk) and event.text == self.stop_at) or (
            isinstance(event, ToolCallRequest) and event.args == self.stop_at
        ):
            await self.session.executor.interrupt_session(self.session.key)

    async def approver(self, name, args):
        return not args["name"].startswith("refused")

    async def policy(self, request):
        return "no" if self.script["denied"] or request["prompt"][:12] == "steersdenied" else None


class Session(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world, self.oracle, self.key = world, Oracle(), f"s{next(world.numbers)}"
        self.numbers, self.backend = itertools.count(), VARIANTS[0]

    @property
    def executor(self):
        return self.world.executor(self.backend)

    def word(self, stem):
        return f"{stem}{next(self.numbers)}"

    def prompts(self):
        """The turns that are in every host's transcript."""
        turns = enumerate(self.oracle.turns)
        return [n for n, (first, *_) in turns if first.kind == "prompt" and not first.left_out]

    def transcript(self, start=0, stop=None):
        return self.oracle.transcript(self.style, self.oracle.turns[start:stop])

    def play(self, messages, script, change, *, whole=True):
        """`change` is what these messages do to the history, unless the policy denies them."""
        oracle, play, model = self.oracle, Play(self, script), self.world.model
        if not script["denied"]:
            change()
        model.otherwise, rejections = play.reply, oracle.rejections
        options = {"approver": play.approver, "policy": play.policy, "each": play.each}
        options |= {"config": CONFIG, "session_id": self.key, "whole_transcript": whole}
        events = self.world.run(turn(self.executor, messages, [play.act], **options))
        asked, model.requests = len(model.requests), []
        for sent, expected in play.checks:
            assert sent == expected, "the model was not told the truth"
        assert len(play.checks) == asked, "a request was not in its API's form"
        self.world.tally.update({"turns": 1, "requests": asked, "denials": script["denied"]})
        if script["denied"]:
            assert (events.error.code, asked) == ("policy_denied", 0)
            return
        ending = "fail" if play.is_over else script["ending"]
        assert events.kinds[-1] == ENDINGS[ending], events[-1]
        self.world.tally[ending] += 1
        oracle.unfinished = None if ending == "answer" else oracle.turns[-1]
        oracle.rejections *= oracle.rejections > rejections

    def ask(self, before, script, change=lambda: None, kind="prompt", whole=True):
        prompt = Item(kind, self.word(kind[0]))

        def add_turn():
            change()
            self.oracle.turns.append([prompt])

        message = (notice if kind == "notice" else user)(prompt.text)
        self.play([*before, message], script, add_turn, whole=whole)
        if script["denied"] and not whole:  # the host may go on to keep it in its transcript
            self.oracle.turns.append([Item(kind, prompt.text, left_out="denied")])

    @initialize(style=styles, backend=st.sampled_from(VARIANTS), first=scripts)
    def begin(self, style, backend, first):
        self.style, self.backend = style, backend
        self.ask([], first)

    @rule(script=scripts, kind=st.sampled_from(["prompt", "prompt", "prompt", "notice"]))
    def send_a_lone_message(self, script, kind):
        self.ask([], script, kind=kind, whole=False)

    @rule(script=scripts)
    def send_the_transcript(self, script):
        self.ask(self.transcript(), script)

    @precondition(lambda self: self.prompts())
    @rule(script=scripts)
    def send_our_own_history(self, script):
        self.ask(self.world.run(self.executor.history(self.key)), script)

    @precondition(lambda self: self.prompts())
    @rule(script=scripts, position=positions)
    def edit_a_prompt(self, script, position):
        number, turns = (prompts := self.prompts())[position % len(prompts)], self.oracle.turns
        self.ask(self.transcript(0, number), script, lambda: turns.__delitem__(slice(number, None)))

    @precondition(lambda self: len(self.prompts()) > 1)
    @rule(script=scripts, position=positions)
    def trim(self, script, position):
        number = (prompts := self.prompts()[1:])[position % len(prompts)]

        def change():
            del self.oracle.turns[:number]
            self.oracle.forget_summaries()

        self.ask(self.transcript(number), script, change)

    @precondition(lambda self: self.answers())
    @rule(script=scripts, position=positions, how=st.sampled_from(["reword", "add"]))
    def change_an_answer(self, script, position, how):
        _, reply = (answers := self.answers())[position % len(answers)]
        old, new = reply.text, self.word("a")
        reply.text = new if how == "reword" else f"{old} {new}"
        before = self.transcript()
        if script["denied"]:
            reply.text = old
        self.ask(before, script, lambda: self.oracle.forget_summaries(reply))

    def answers(self):
        """Those that a host can change with no doubt about where the new words belong."""
        found = []
        for number, after in itertools.pairwise([*self.prompts(), None]):
            said = [i for t in self.oracle.turns[number:after] for i in t if i.kind == "reply"]
            last = said[-1:] if sum(bool(reply.text) for reply in said) == 1 else []
            is_own = last and last[0] in self.oracle.turns[number]
            found += [(number, r) for r in last if is_own and r.text and not (r.calls or r.cut)]
        return found

    @precondition(lambda self: self.prompts())
    @rule(script=scripts, position=st.just(-1) | positions)
    def send_a_turn_again(self, script, position):
        oracle, turns = self.oracle, self.oracle.turns
        refused_last = [len(turns) - 1] * (turns[-1][0].kind == "prompt")
        number = (numbers := self.prompts() + refused_last)[position % len(numbers)]
        again = turns[number]

        def change():
            del turns[number + 1 :]
            carries_on = again is oracle.unfinished
            self.world.tally["carried on" if carries_on else "regenerated"] += 1
            kept = [item for item in again if not item.cut] if carries_on else again[:1]
            again[:] = kept
            again[0].left_out = ""

        self.play([*self.transcript(0, number), user(again[0].text)], script, change)

    @precondition(lambda self: self.prompts() and self.oracle.unfinished)
    @rule(script=scripts)
    def retry(self, script):
        self.send_a_turn_again(script, -1)

    @rule(backend=st.sampled_from(VARIANTS), closes=st.sampled_from([False] * 3 + [True]))
    def restart(self, backend, closes):
        self.world.run(self.executor.close_session(self.key))
        if closes:
            self.world.run(self.world.executors.pop(self.backend).close())
        self.backend = backend
        self.world.tally["restarts"] += 1

    def teardown(self):
        self.world.run(self.executor.delete_session(self.key))


@pytest.fixture
def world(tmp_path):
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        made = World(runner, runner.run(ScriptedModel().__aenter__()), tmp_path)
        yield made
        for executor in made.executors.values():
            runner.run(executor.close())
        runner.run(made.model.__aexit__())
    assert not made.model.refusals


def explore(world, sessions, phases=(Phase.generate,)):
    chosen = settings(
        max_examples=sessions,
        stateful_step_count=20,
        phases=phases,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(lambda: Session(world), settings=chosen)


def test_the_model_is_always_told_the_truth(world):
    explore(world, SESSIONS)
    print(dict(world.tally))
    kinds = [*ENDINGS, "summaries", "denials", "restarts", "carried on", "regenerated"]
    assert all(world.tally[kind] for kind in kinds), world.tally


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (transcripts, "retold", lambda ours, theirs: transcripts.adopted(theirs, ours)),
        (fold.History, "_edit", lambda self, e: self._splice(e.start, e.stop, e.messages)),
    ],
    ids=["a transcript loses calls", "a summary outlasts an edit"],
)
def test_a_seeded_fault_is_caught(world, monkeypatch, owner, name, fault):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match="not told the truth"):
        explore(world, 200, phases=[Phase.generate])

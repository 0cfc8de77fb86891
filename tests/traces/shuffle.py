"""The other orders in which the harness could have sent a recording's signals."""

from collections import defaultdict
from itertools import pairwise

from google.antigravity.types import Step, StepSource, StepTarget, StepType, UsageMetadata
from hypothesis import strategies

from tests.traces.replay import is_host_step, is_refusal
from turnfsm.mapping.antigravity.signals import (
    CompactionHook,
    Dispatch,
    ModelError,
    OutcomeHook,
    PreHook,
)


def shuffles(signals):
    """A strategy for lists of indices into `signals`."""
    needs = defaultdict(set)
    for earlier, later in _constraints(signals):
        assert earlier < later, "the recording itself breaks a constraint"
        needs[later].add(earlier)

    def arrange(preference):
        order, left = [], list(preference)
        while left:
            order.append(next(index for index in left if needs[index].issubset(order)))
            left.remove(order[-1])
        return order

    return strategies.permutations(range(len(signals))).map(arrange)


def _constraints(signals):
    """Yields (earlier, later) pairs of indices."""

    def where(kind):
        return [index for index, signal in enumerate(signals) if isinstance(signal, kind)]

    steps, hooks = where(Step | ModelError), where(PreHook)
    for lane in (steps, hooks, where(UsageMetadata)):
        yield from pairwise(lane)
    idle = len(signals) - 1
    yield from ((index, idle) for index in range(idle))

    call_steps, reply_steps = _first_steps(signals, steps)
    reply_hooks = [b for a, b in pairwise(hooks) if signals[b].position > signals[a].position + 1]
    echo, awaited = steps[0], where(CompactionHook)
    # A repeated id gives up its position to the next call, so the last hook is the one.
    by_position = {signals[hook].position: hook for hook in hooks}
    step_of = dict(zip(hooks, call_steps, strict=True))
    yield from step_of.items()
    yield from ((echo, hook) for hook in hooks[1:])  # no hook is answered before the echo

    answered_by = defaultdict(list)  # what must be in before we answer a host tool's call
    for dispatch in where(Dispatch):
        step = max(
            index
            for hook, index in step_of.items()
            if hook < dispatch
            and signals[hook].call.id == signals[dispatch].call.id
            and is_host_step(signals[index])
        )
        hook = hooks[call_steps.index(step)]
        last = max(i for i in steps if _is_update(signals[i], signals[step]))
        yield from [(hook, dispatch), (dispatch, last)]
        answered_by[hook] = [step, dispatch]
        awaited += answered_by[hook]
    for outcome in where(OutcomeHook):
        hook = by_position[signals[outcome].position]
        yield from ((earlier, outcome) for earlier in [echo, hook, *answered_by[hook]])
        awaited.append(outcome)

    # The harness waits for its answers before it asks the model again.
    for opening in reply_steps + reply_hooks:
        yield from ((index, opening) for index in awaited if index < opening)


def _first_steps(signals, steps):
    """Where each call's step first shows, and where each reply's text or error does."""
    calls, replies, seen = [], [], set()
    for index in steps:
        step = signals[index]
        if isinstance(step, ModelError):
            replies.append(index)
        elif is_refusal(step):  # that of a repeated id bears an earlier step's index
            calls.append(index)
        elif step.source is StepSource.MODEL and step.step_index not in seen:
            seen.add(step.step_index)
            is_call = step.target is StepTarget.ENVIRONMENT or step.type is StepType.FINISH
            (calls if is_call else replies).append(index)
    return calls, replies


def _is_update(signal, step):
    same = isinstance(signal, Step) and signal.step_index == step.step_index
    return same and not is_refusal(signal)

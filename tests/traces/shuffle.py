"""The other orders in which a recording's signals could have come.

Steps keep their own order, and so do hooks and reports. Either can lag behind the other, and
behind what we play next, but nothing comes before its cause: the last thing that we sent.
"""

from google.antigravity.types import Step

from tests.traces.replay import OURS, Replay, Verdict
from turnfsm.mapping.antigravity.signals import PreHook


def shuffled(items, random):
    """Returns indices into `items`. A replay runs alongside, to say what we would wait for."""
    ours = [index for index, item in enumerate(items) if isinstance(item, OURS)]
    steps = [index for index, item in enumerate(items) if isinstance(item, Step)]
    hooks = [index for index in range(len(items)) if index not in {*ours, *steps}]
    replay, order = Replay(), []

    def is_due(lane):
        if lane is not ours:
            return not ours or lane[0] < ours[0]
        if isinstance(items[lane[0]], Verdict):
            return not any(isinstance(items[i], PreHook) for i in hooks if i < lane[0])
        return replay.can_take(items[lane[0]])

    # Uneven odds make for long lags, which even ones would almost never give.
    lanes = [(lane, 10 ** random.uniform(-2, 2)) for lane in (ours, steps, hooks)]
    while ours or steps or hooks:
        due = [(lane, odds) for lane, odds in lanes if lane and is_due(lane)]
        assert due, f"the turn hangs after {order}"
        (lane,) = random.choices(*zip(*due, strict=True))
        order.append(lane.pop(0))
        replay.take(items[order[-1]])
    return order

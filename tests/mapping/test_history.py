import pytest

from turnfsm.mapping.history import begin_turn
from turnfsm.mapping.messages import Message
from turnfsm.mapping.record import Change, Record

ROLES = {"u": "user", "a": "assistant", "n": "notice"}


def messages(names):
    return tuple(Message(ROLES[name[0]], (name,)) for name in names.split())


@pytest.mark.parametrize(
    ("recorded", "result", "given", "afresh", "added"),
    [
        ("", "complete", "u1", False, "u1"),
        ("", "complete", "u1 u2", False, "u1 u2"),
        ("", "complete", "u1 a1 u2", True, "u1 a1 u2"),
        ("", "complete", "a0 u1", True, "a0 u1"),
        ("u1", "failed", "u1", False, ""),
        ("u1", "running", "u1", False, ""),
        ("u1 a1 u2", "paused", "u1 a1 u2", False, ""),
        ("u1", "failed", "u1 n1", False, "n1"),
        ("u1 a1", "complete", "u1", False, "u1"),
        ("u1 a1", "complete", "u2", False, "u2"),
        ("u1 a1", "complete", "u1 a1 u2", False, "u2"),
        ("u1 a1", "complete", "u1 a1 u2 u3", False, "u2 u3"),
        ("u1 a1", "complete", "u1 a1 n1", False, "n1"),
        ("u1 a1", "complete", "u1 a1 n1 u2", False, "n1 u2"),
        ("u1 a1 n1 a2", "complete", "u1 a1 n1 a2 u2", False, "u2"),
        ("u1", "cancelled", "u1 u2", False, "u2"),
        ("u1 a1", "complete", "u2 u3", False, "u2 u3"),
        ("u1 a1", "complete", "u1 a1 u2 a2 u3", True, "u1 a1 u2 a2 u3"),
        ("u1 a1 u2 a2", "complete", "u1 a1 u2", True, "u1 a1 u2"),
        ("u1 a1 u2 a2", "complete", "u1 a1 u9", True, "u1 a1 u9"),
        ("u1 a1 u2 a2", "complete", "u9 a1 u2 a2 u3", True, "u9 a1 u2 a2 u3"),
    ],
)
def test_the_history_rules(recorded, result, given, afresh, added):
    change = begin_turn(Record(list(messages(recorded)), result=result), messages(given))
    assert (change.restart, change.add) == (afresh, messages(added))


@pytest.mark.parametrize(
    ("held", "history", "sent"),
    [(0, "u1 a1", "u2 u3"), (1, "", "u2 u3"), (2, "", "u3"), (9, "", "u3")],
)
def test_a_resumed_conversation_is_told_just_what_it_lacks(held, history, sent):
    record = Record()
    for number, (index, names) in enumerate([(0, "u1 a1"), (2, "u2"), (3, "u3")]):
        record.apply(Change(add=messages(names), send=(number, index)))
    prompt = record.prompt(record.first_untold(held))
    assert (prompt.history, prompt.messages) == (messages(history), messages(sent))


@pytest.mark.parametrize(("given", "restored"), [("u1", ()), ("u1 a1 u2", (2,))])
def test_a_rejected_steer_is_sent_again_only_if_the_retry_holds_it(given, restored):
    record = Record()
    record.apply(begin_turn(record, messages("u1")))
    record.apply(Change(add=messages("a1 u2")))
    record.apply(Change(leave_out=(2,), result="rejected"))
    change = begin_turn(record, messages(given))
    assert (change.restart, change.add, change.restore) == (False, (), restored)

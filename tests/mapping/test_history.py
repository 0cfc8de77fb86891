import pytest

from turnfsm.mapping.history import begin_turn, new_messages
from turnfsm.mapping.messages import Attachment, Message
from turnfsm.mapping.record import Change, Record
from turnfsm.mapping.refusals import deny_turn, reject_turn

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


def after(*turns):
    """A record of turns, each a transcript and "ok", "denied", "failed" or a rejection's text."""
    record = Record()
    for given, outcome in turns:
        change = begin_turn(record, messages(given) if isinstance(given, str) else given)
        record.apply(deny_turn(record, change) if outcome == "denied" else change)
        if outcome == "ok":
            answer, accepted = messages("a"), len(record.transcript)
            record.apply(Change(add=answer))
            record.apply(Change(accepted=accepted, result="complete"))
        elif outcome == "failed":
            record.apply(Change(result="failed"))
        elif outcome != "denied":
            record.apply(reject_turn(record, outcome, unsent=0))
    return record


def ask(record, given):
    """What the policy is asked about, and all that a fresh conversation is then shown."""
    change = begin_turn(record, messages(given) if isinstance(given, str) else given)
    judged = new_messages(record, change)
    record.apply(change)
    prompt = record.prompt(0)
    return [" ".join(m.text for m in ms) for ms in (judged, (*prompt.history, *prompt.messages))]


@pytest.mark.parametrize(
    ("refused", "how", "given", "judged", "shown"),
    [
        ("u3 u4", "too long", "u2 a u3 u4", "u3 u4", "u2 a u3 u4"),
        ("u3 n1", "too long", "u2 a u3 n1", "u3 n1", "u2 a u3 n1"),
        ("u3 u4", "denied", "u1 a u2 a u3 u4", "u3 u4", "u1 a u2 a u3 u4"),
        ("u3", "denied", "u2 a u3 u4", "u4", "u2 a u4"),
        ("u3", "denied", "u2 a u3 a u4", "u4", "u2 a a u4"),
        ("u1", "denied", "u2 a u1 u4", "u4", "u2 a u4"),
        ("u2", "denied", "u1 a u2 a u2 a u4 a u5", "u5", "u1 a u2 a a u4 a u5"),
    ],
)
def test_what_was_refused_is_sent_again_only_by_a_retry(refused, how, given, judged, shown):
    record = after(("u1", "ok"), ("u2", "ok"), (f"u1 a u2 a {refused}", how))
    assert ask(record, given) == [judged, shown]


def test_the_same_words_in_a_row_are_told_apart_by_place():
    record = after(("u1", "ok"), ("u1", "ok"), ("u1", "denied"))
    assert ask(record, "u1 a u1 a u1 a u2 a u3")[1] == "u1 a u1 a a u2 a u3"


def test_a_retry_may_add_a_notice_and_be_retried():
    record = after(("u1 n1", "failed"))
    record.apply(Change(add=messages("u2")))  # a steer
    record.apply(begin_turn(record, messages("u1 n1 n2")))
    change = begin_turn(record, messages("u1 n1 n2"))
    assert (change.restart, change.add, record.transcript) == (
        False,
        (),
        list(messages("u1 n1 u2 n2")),
    )


PICTURE = Message("user", ("look", Attachment("image/png", "AAAA")))


@pytest.mark.parametrize(
    ("reason", "stripped"),
    [
        ("image_url is only supported by certain models", True),
        ("Invalid schema for function 'read_file'", False),
        ("Unknown profile", False),
    ],
)
def test_only_a_rejection_of_attachments_strips_them_and_it_outlasts_a_trim(reason, stripped):
    record = after(("u1", "ok"), ([PICTURE], "ok"), ("u2", reason))
    shown = ask(record, [PICTURE, *messages("a u2 u3")])[1]
    assert ("left out" in shown, "u2" in shown) == (stripped, stripped)

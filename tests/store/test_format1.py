import contextlib
import errno
import fcntl
import itertools
import json
import os
import resource
import shutil
import sqlite3

import msgspec
import pytest

from tests.store.samples import SAMPLES, conversation_of, folder_of, old_files, unpack
from turnfsm.executor.store import format1
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.messages import NEVER_RAN, OUTCOME_UNKNOWN

WRITERS = ["antigravity", "responses", "chat"]
LONG = json.dumps("<long begins>" + "0123456789" * 6000 + "<long ends>")
CUT_LONG = f"{LONG[:50_000]} [cut short]"

each_writer = pytest.mark.parametrize("writer", WRITERS)
each_kind_of_file = pytest.mark.parametrize("writer", ["antigravity", "responses"])


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def read(state):
    return lambda key: format1.read(unpack(state, key), key)


def outline(imported):
    """One string for each message: its role, the start of its text, its calls and its marks."""

    def line(message):
        calls = [f"{c.name}:{c.status}{':left_out' * c.left_out}" for c in message.calls]
        flags = [f for f in ("steers", "cut", "attachments_left_out") if getattr(message, f)]
        text = message.text.split(" word")[0] if message.role != "summary" else ""
        return " ".join(filter(None, [message.role, text, *calls, *flags, message.left_out]))

    return [line(message) for message in imported.messages]


def calls_of(imported, name=None):
    return [c for message in imported.messages for c in message.calls if name in (None, c.name)]


def found(what):
    return f'{{"found":"<{what} result>"}}'


def append_to(path, *lines):
    with path.open("a") as file:
        file.writelines(f"{json.dumps(line)}\n" for line in lines)


@pytest.mark.parametrize("writer", [*WRITERS, "antigravity-chat"])
def test_replies_calls_attachments_steering_and_a_denial(read, writer):
    imported = read(f"{writer}/calls")
    assert outline(imported) == [
        "user <first>",
        "assistant <looking> lookup:success lookup:success",
        "assistant long:success",
        "assistant broken:error forbidden:blocked",
        "assistant <first answer>",
        "user <denied> denied",
        "notice <notice>",
        "user <second>",
        "assistant steer:success",
        "user <steer> steers",
        "assistant <second answer>",
        "user <third>",
        "assistant <half> cut",
    ]
    openers = [message.text for message in imported.messages if message.opens_turn]
    assert openers == ["<first>", "<denied>", "<notice>", "<third>"]
    assert imported.result == "cancelled"
    assert [a.mime_type for a in imported.messages[0].attachments] == ["image/png"]
    a, b, long, broken, *_ = calls = calls_of(imported)
    assert (json.loads(a.arguments), a.report, b.report) == ({"what": "a"}, found("a"), found("b"))
    assert broken.report == "ValueError: <broken result>"
    # The harness kept even less than the record did.
    assert long.report == (CUT_LONG if writer.startswith("antigravity") else LONG)
    assert len({call.id for call in calls}) == len(calls)


@each_writer
def test_failed_model_calls_and_a_retried_turn(read, writer):
    assert outline(read(f"{writer}/faults")) == [
        "user <first>",
        "assistant missing:error",
        *["assistant <cut>"] * (writer == "antigravity"),  # only there was the model shown it
        "assistant lookup:success lookup:success",
        "assistant <first answer>",
        "user <second>",
        "assistant lookup:success",
        "assistant long:success",
        "assistant <second answer>",
    ]


@each_writer
def test_what_a_provider_refused_stays_out(read, writer):
    assert outline(read(f"{writer}/rejected")) == [
        "user <first> attachments_left_out",
        "assistant <first answer>",
        "user <second>",
        "user <third>",
        "assistant lookup:success",
        "assistant <third answer>",
        "user <rejected> rejected",
        "user <fourth>",
        "assistant <fourth answer>",
        "user <fifth>",
        "assistant lookup:success:left_out",
        "user <sixth>",
        "assistant long:success",
        "assistant <sixth answer>",
    ]


@each_writer
def test_a_seed_is_not_taken_for_a_prompt(read, writer):
    imported = read(f"{writer}/edited")
    assert outline(imported) == [
        "user <first>",
        "assistant <first answer>",
        "user <second>",
        "assistant long:success",
        "assistant <second answer>",
    ]
    assert [m.text for m in imported.messages if m.opens_turn] == ["<first>", "<second>"]


def crashed_turn(writer):
    # The OpenAI back end wrote a reply only when all its calls were over.
    last = "assistant <working> lookup:success die:unknown lookup:cancelled"
    return [
        *("user <first>", "assistant <first answer>", "user <second>", "assistant steer:success"),
        *("user <steer> steers", "assistant lookup:success", *[last] * (writer == "antigravity")),
    ]


@each_writer
def test_a_crashed_turn_comes_from_the_back_ends_files(read, writer):
    imported = read(f"{writer}/killed")
    assert (outline(imported), imported.result) == (crashed_turn(writer), "running")
    last_reply = [found("b"), OUTCOME_UNKNOWN, NEVER_RAN] * (writer == "antigravity")
    assert [call.report for call in calls_of(imported)[1:]] == [found("a"), *last_reply]


@each_writer
def test_so_does_one_that_later_turns_followed(read, writer):
    third = ["user <third>", "assistant lookup:success", "assistant <third answer>"]
    assert outline(read(f"{writer}/recovered")) == [*crashed_turn(writer), *third]


def test_so_does_one_whose_conversation_was_set_aside(read):
    third = ["user <third>", "assistant long:success", "assistant <third answer>"]
    assert outline(read("antigravity/moved")) == [*crashed_turn("antigravity"), *third]


@pytest.mark.parametrize(
    "key", ["antigravity/compacted", "antigravity/abandoned", "responses/compacted"]
)
def test_a_summary_stands_where_it_was_made(read, key):
    imported = read(key)
    assert outline(imported)[4:8] == [
        "assistant <second answer>",
        "user <third>",
        "summary",
        "assistant lookup:success",
    ]
    summary = imported.messages[6]
    if key.startswith("responses"):
        (item,) = json.loads(summary.origin.opaque)
        assert (summary.parts, summary.origin.api) == ((), "responses")
        assert (item["type"], item["encrypted_content"]) == ("compaction", "compacted")
    else:
        assert "1. <first>" in summary.text and summary.text.endswith("<gist>")
        assert "transcript" not in summary.text


def test_a_summary_that_may_quote_a_rejected_prompt_is_dropped(state):
    key = "antigravity/compacted"
    record = folder_of(unpack(state, key), key) / "record.jsonl"
    record.write_text(record.read_text().split('{"add":[{"role":"assistant","parts":["<third')[0])
    append_to(record, {"leave_out": [6], "conversation": "", "result": "rejected"})
    lines = outline(format1.read(state, key))
    assert "user <third> rejected" in lines and "summary" not in lines


def test_a_compaction_that_did_not_finish_is_no_summary(state):
    key = "antigravity/compacted"
    database = conversation_of(unpack(state, key), key).with_suffix(".db")
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        assert connection.execute("UPDATE steps SET status = 2 WHERE step_type = 23").rowcount
    assert "summary" not in outline(format1.read(state, key))


def test_built_ins_have_the_models_names_and_what_it_was_shown(read):
    imported = read("antigravity/builtins")
    assert outline(imported) == [
        "user <first>",
        "assistant view_file:success list_dir:success",
        "assistant view_file:error",
        "assistant write_to_file:success",
        "assistant run_command:error run_command:blocked",
        "assistant view_file:success",
        "assistant mcp_sums_run_command:success",
        "assistant run_command:success",
        "assistant <waiting>",
        "assistant <first answer>",
        "user <second>",
        "assistant finish:success",
        "user <third>",
        "assistant lookup:success run_command:unknown",
    ]
    text, _, picture = calls_of(imported, "view_file")
    assert "1: <file text>" in text.report and "Created At" not in text.report
    assert [(a.mime_type, a.data[:5]) for a in picture.attachments] == [("image/png", "iVBOR")]
    failed, _, background, _ = calls_of(imported, "run_command")
    assert "<output>" in failed.report and "<late>" in background.report
    assert calls_of(imported, "mcp_sums_run_command")[0].report == "x" * 60_000


def test_geminis_signatures_are_kept(read):
    origin = read("antigravity/calls").messages[1].origin
    assert (origin.api, json.loads(origin.opaque)) == ("gemini", {"calls": ["c2lnbmF0dXJl", None]})


def test_only_encrypted_reasoning_of_responses_is_kept(state, read):
    assert not any(message.origin for message in read("chat/calls").messages)
    key = "responses/calls"
    assert read(key).messages[1].origin is None
    journal = conversation_of(state, key) / "items.jsonl"
    encrypted = '"type": "reasoning", "encrypted_content": "secret"'
    journal.write_text(journal.read_text().replace('"type": "reasoning"', encrypted))
    reply = format1.read(state, key).messages[1]
    reasoning, text, *calls = json.loads(reply.origin.opaque)
    assert (reasoning["encrypted_content"], text["length"]) == ("secret", len("<looking>"))
    assert [set(call) for call in calls] == [{"type", "id"}] * 2
    assert all(call.provider_id.startswith("call_") for call in reply.calls)


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ('"\ud800"', "success"),
        ('{"error":null}', "success"),
        ('{"error":"no"}', "error"),
        ('{"blocked":true}', "blocked"),
        ("ValueError: no", "error"),
        ("The user did not approve this call.", "blocked"),
    ],
    ids=ascii,
)
def test_a_call_that_the_record_lacks_gets_its_status_from_its_report(state, output, status):
    assert unrecorded_call(state, "{}", output).status == status


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        pytest.param("[" * 100_000, "{}", id="no JSON"),
        pytest.param('{"a":' * 250 + "1" + "}" * 250, "{}", id="too deep"),
        pytest.param('{"a": "\\ud800"}', '{"a":"\ufffd"}', id="lone surrogate"),
    ],
)
def test_arguments_are_made_fit_to_send(state, arguments, expected):
    assert unrecorded_call(state, arguments, "1").arguments == expected


def unrecorded_call(state, arguments, output):
    key = "chat/killed"
    call = {"type": "function_call", "call_id": "c", "name": "odd", "arguments": arguments}
    result = {"type": "function_call_output", "call_id": "c", "output": output}
    journal = conversation_of(unpack(state, key), key) / "items.jsonl"
    append_to(journal, {"prompt": False, "items": [call, result]})
    imported = format1.read(state, key)
    assert msgspec.json.encode(imported)  # which refuses lone surrogates
    return calls_of(imported)[-1]


def test_a_retry_restores_a_rejected_prompt(state):
    key = "antigravity/abandoned"
    record = folder_of(unpack(state, key), key) / "record.jsonl"
    append_to(record, {"restore": [12], "send": [0, 12], "result": "running"})
    assert outline(format1.read(state, key))[-2:] == [
        "assistant <fourth answer>",
        "user <rejected>",
    ]


def test_text_that_never_reached_the_back_ends_files_is_kept(state):
    key = "responses/edited"
    journal = conversation_of(unpack(state, key), key) / "items.jsonl"
    whole = outline(format1.read(state, key))
    journal.write_bytes(journal.read_bytes()[:-20])
    assert outline(format1.read(state, key)) == whole


@each_writer
def test_the_sample_of_the_release_itself(state, writer):
    shutil.copytree(SAMPLES / "format-1", state)
    assert outline(format1.read(state, writer)) == [
        "user sample rejected rejected",
        "user sample prompt",
        "assistant lookup:success",
        "assistant sample answer",
        "user sample interrupted",
        "assistant half cut",
    ]


# Damage, and other reasons not to read.


def test_no_session_is_none_and_touches_nothing(state):
    for key in ("", "../x", "\ud800"):
        assert format1.read(state, key) is None
        format1.retire(state, key)
        format1.erase(state, key)
    assert not state.exists()


def test_reading_leaves_a_killed_harnesss_files_as_they_were(state):
    before = old_files(unpack(state, "antigravity/killed"))
    assert any(path.suffix == ".db-wal" for path in before)
    format1.read(state, "antigravity/killed")
    assert old_files(state) == before


@pytest.mark.parametrize("operation", [format1.read, format1.retire, format1.erase])
def test_a_session_that_an_old_executor_holds_is_locked(state, operation):
    before = old_files(unpack(state, "chat/calls"))
    holder = os.open(folder_of(state, "chat/calls"), os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_EX)
    with pytest.raises(Failure) as raised:
        operation(state, "chat/calls")
    os.close(holder)
    assert raised.value.code == "session_locked" and old_files(state) == before


@pytest.mark.parametrize("operation", [format1.read, format1.retire])
def test_an_unknown_format_is_refused_and_left_alone(state, operation):
    (folder_of(unpack(state, "chat/calls"), "chat/calls") / "record.jsonl").write_text(
        '{"format":99}\n'
    )
    before = old_files(state)
    with pytest.raises(Failure, match="format 99") as raised:
        operation(state, "chat/calls")
    assert raised.value.code == "backend_unavailable" and old_files(state) == before


@pytest.mark.parametrize(
    "junk",
    [b"", b"\0" * 64, b'{"format":1}\nnonsense\n', b'{"format":1}\n{"conversation":".."}\n'],
    ids=repr,
)
def test_a_corrupt_record_is_kept_with_its_conversation_until_erased(state, junk):
    key = "antigravity/calls"
    (folder_of(unpack(state, key), key) / "record.jsonl").write_bytes(junk)
    before = sorted(old_files(state).values())
    with pytest.raises(format1.Damaged) as raised:
        format1.read(state, key)
    assert raised.value.path == folder_of(state, key)
    for _ in range(2):
        format1.retire(state, key)
        assert format1.read(state, key) is None and sorted(old_files(state).values()) == before
    format1.erase(state, key)
    assert not old_files(state)


@pytest.mark.parametrize(
    ("ending", "is_damage"),
    [(b'{"add":[{"ro', False), (b"\0\0\0", True), (b'{"leave_out":[99]}\n', True)],
    ids=repr,
)
def test_a_record_is_read_as_far_as_it_can_be(state, read, caplog, ending, is_damage):
    whole = read("chat/calls")
    record = folder_of(state, "chat/calls") / "record.jsonl"
    record.write_bytes(record.read_bytes() + ending)
    assert format1.read(state, "chat/calls") == whole
    format1.retire(state, "chat/calls")
    assert bool(old_files(state)) == bool(caplog.records) == is_damage


@each_kind_of_file
@pytest.mark.parametrize("damage", ["corrupt", "missing"])
def test_without_its_conversation_a_session_has_what_the_record_has(state, writer, damage):
    key = f"{writer}/calls"
    for path in old_files(unpack(state, key)):
        if "conversations" in path.parts:
            path.write_bytes(b"junk" * 999) if damage == "corrupt" else path.unlink()
    imported = format1.read(state, key)
    assert outline(imported)[:4] == [
        "user <first>",
        "assistant <looking> lookup:success",
        "assistant lookup:success",
        "assistant long:success",
    ]
    assert calls_of(imported, "long")[0].report == CUT_LONG
    format1.retire(state, key)
    assert format1.read(state, key) is None
    assert (b"junk" * 999 in old_files(state).values()) == (damage == "corrupt")
    format1.erase(state, key)
    assert sorted(path.name for path in state.rglob("*")) == ["conversations", "sessions"]


@pytest.mark.parametrize("key", ["antigravity/builtins", "antigravity/moved", "responses/calls"])
def test_too_few_descriptors_give_an_os_error_and_never_a_poorer_history(state, read, key):
    whole, outcomes = read(key), []
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in range(max(map(int, os.listdir("/proc/self/fd"))) + 10):
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limits[1]))
        try:
            outcomes.append(format1.read(state, key) == whole)
        except OSError:
            outcomes.append("refused")
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert set(outcomes) == {"refused", True}


# Removing the old files.


def test_retiring_removes_one_session_and_spares_what_was_set_aside(state):
    bystander = old_files(unpack(state, "antigravity/calls"))
    aside = {p for p in old_files(unpack(state, "antigravity/moved")) if "/corrupt-" in str(p)}
    format1.retire(state, "antigravity/moved")
    assert aside and set(old_files(state)) == {*bystander, *aside}
    format1.erase(state, "antigravity/moved")
    assert old_files(state) == bystander


def test_retiring_finds_a_conversation_that_has_no_marker(state):
    next(folder_of(unpack(state, "chat/calls"), "chat/calls").glob("*.conversation")).unlink()
    format1.retire(state, "chat/calls")
    assert not old_files(state)


@contextlib.contextmanager
def failing_after(changes):
    """Stands in for a kill: the file system takes so many removals and renames, and no more."""
    left = itertools.count(changes, -1)

    def limited(function):
        def call(*args, **options):
            if next(left) <= 0:
                raise OSError(errno.EIO, "killed")
            return function(*args, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("unlink", "rmdir", "rename", "replace"):
            patch.setattr(os, name, limited(getattr(os, name)))
        yield


@pytest.mark.parametrize("operation", [format1.retire, format1.erase])
@pytest.mark.parametrize("is_damaged", [False, True])
def test_removal_can_stop_at_any_point_and_be_done_again(tmp_path, operation, is_damaged):
    key, original = "antigravity/killed", unpack(tmp_path / "original", "antigravity/killed")
    if is_damaged:
        conversation_of(original, key).with_suffix(".db-wal").unlink()
        conversation_of(original, key).with_suffix(".db").write_bytes(b"junk" * 999)
    whole = format1.read(original, key)
    kept = [data for path, data in old_files(original).items() if path.name != "record.jsonl"]
    kept = sorted(kept) if is_damaged and operation is format1.retire else []
    for changes in itertools.count():
        state, stopped = shutil.copytree(original, tmp_path / "state"), True
        with contextlib.suppress(OSError), failing_after(changes):
            operation(state, key)
            stopped = False
        assert format1.read(state, key) in (None, whole)
        operation(state, key)
        assert sorted(old_files(state).values()) == kept
        shutil.rmtree(state)
        if not stopped:
            break
    assert changes > 2


def test_a_store_is_known_by_its_pair_of_private_folders(state):
    unpack(state)
    assert format1.is_store_folder(state / "sessions")
    assert not format1.is_store_folder(state)
    (state / "conversations").chmod(0o755)
    assert not format1.is_store_folder(state / "sessions")

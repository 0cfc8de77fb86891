"""What the type checker and the import graph must show of the source."""

import graphlib
import re
import subprocess
import sys

import grimp
import pytest

HEADER = """
from turnfsm.fsm.session import SessionMachine, SessionTrigger
from turnfsm.fsm.table import Row
from turnfsm.fsm.tool_call import CallTrigger, ToolCall
from turnfsm.fsm.turn import Turn, TurnState, TurnTrigger

session: SessionMachine
turn: Turn
call: ToolCall
"""
ERROR_CODES = {
    "session.fire(SessionTrigger.SPOIL)": None,
    'session.fire("spoill")': "arg-type",
    'session.fire("spoil")': "arg-type",
    "session.fire(SessionTrigger.SPOILL)": "attr-defined",
    "session.fire(TurnTrigger.STOP)": "arg-type",
    "turn.fire(TurnTrigger.ASK)": None,
    "turn.fire(CallTrigger.ASK)": "arg-type",
    "call.fire(CallTrigger.ASK)": None,
    "call.fire(TurnTrigger.ASK)": "arg-type",
    "Row[TurnState, TurnTrigger](TurnState.IDLE, CallTrigger.ASK, TurnState.IDLE)": "arg-type",
}


def test_strict_mypy_refuses_a_misspelt_trigger_and_another_machines(tmp_path):
    lines = [*HEADER.splitlines(), *ERROR_CODES]
    (tmp_path / "host.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "host.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    errors = re.findall(r"^host\.py:(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)
    found = {lines[int(number) - 1]: code for number, code in errors}
    assert found == {line: code for line, code in ERROR_CODES.items() if code}, output


def ring_in(*packages):
    """Imports count wherever they are: in a function, or under `TYPE_CHECKING`."""
    graph = grimp.build_graph(*packages, exclude_type_checking_imports=False, cache_dir=None)
    assert graph.count_imports()
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return sorted(set(error.args[1]))
    return None


def test_no_source_files_import_each_other():
    assert ring_in("turnfsm.fsm", "turnfsm.mapping", "turnfsm.executor") is None


@pytest.mark.parametrize("where", ["if TYPE_CHECKING:", "def later():"])
def test_a_hidden_ring_would_be_found(tmp_path, monkeypatch, where):
    files = {
        "__init__": "",
        "a": "from ringed import b",
        "b": "from ringed import c",
        "c": f"from typing import TYPE_CHECKING\n{where}\n    from ringed import a",
    }
    (tmp_path / "ringed").mkdir()
    for name, source in files.items():
        (tmp_path / "ringed" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert ring_in("ringed") == ["ringed.a", "ringed.b", "ringed.c"]

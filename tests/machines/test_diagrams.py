from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support import interrupt_on, turn
from turnfsm.executor.cli import main
from turnfsm.executor.testing import Stall
from turnfsm.fsm import TextChunk
from turnfsm.fsm.diagram import TABLES, draw, review_table

DIAGRAMS = Path(__file__).parents[2] / "diagrams"


@pytest.mark.parametrize("machine", TABLES)
def test_the_committed_files_are_fresh(machine):
    assert (DIAGRAMS / f"{machine}.dot").read_text() == draw(machine).source, "run `make diagrams`"
    assert (DIAGRAMS / f"{machine}.md").read_text() == review_table(machine), "run `make diagrams`"
    picture = (DIAGRAMS / f"{machine}.svg").read_text()
    assert all(name in picture for name in TABLES[machine].states + TABLES[machine].triggers)


def test_a_missing_dot_program_is_explained(tmp_path):
    result = CliRunner(env={"PATH": ""}).invoke(main, ["diagram", str(tmp_path)])
    assert result.exit_code == 1 and "apt install graphviz" in result.output
    assert (tmp_path / "turn.dot").read_text() == draw("turn").source


async def test_a_turns_path_is_highlighted(make, model):
    moves = []
    executor = make(on_transition=moves.append)
    model.add(["words", Stall()])
    await turn(executor, each=interrupt_on(executor, TextChunk))
    edges = [line for line in draw("turn", moves).source.splitlines() if "->" in line]
    red = {line.split(" [")[0].strip(): line for line in edges if "#d1242f" in line}
    assert set(red) == {
        "idle -> sending",
        "sending -> streaming",
        "streaming -> streaming",
        "streaming -> stopping",
        "stopping -> cancelled",
    }
    assert (
        "text /" in red["streaming -> streaming"] and "retry" not in red["streaming -> streaming"]
    )
    assert "#d1242f" not in draw("turn").source

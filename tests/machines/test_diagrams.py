from pathlib import Path

import pytest
from click.testing import CliRunner

from turnfsm.executor.cli import main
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

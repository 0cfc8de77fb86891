from click.testing import CliRunner

from turnfsm.executor.cli import main


def test_the_demo_shows_a_tool_a_failing_tool_and_an_interrupt(caplog):
    caplog.set_level("NOTSET", "turnfsm")  # so that the demo's own level is undone afterwards
    result = CliRunner().invoke(main, ["demo"], catch_exceptions=False)
    for line in ("result=42.0", "ZeroDivisionError", "--stop--> stopping", "TurnCancelled("):
        assert line in result.output

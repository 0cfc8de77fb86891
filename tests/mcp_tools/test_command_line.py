import asyncio
import json
import os

import click
import pexpect
import pytest
from click.testing import CliRunner

from tests.mcp_tools.support import bare
from tests.support import TURNFSM
from turnfsm.executor.cli import main
from turnfsm.executor.cli.mcp_file import read_servers
from turnfsm.executor.testing import Call


async def test_a_terminal_asks_about_one_call_at_a_time(model, tmp_path):
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"bare": bare()}}))
    model.add([Call("mcp_bare_grow", {"n": n}) for n in (1, 2, 3)], "Done.")
    arguments = ["chat", "--base-url", model.url, "--mcp-config", str(file), "hi"]

    def converse():
        with pexpect.spawn(TURNFSM, arguments, env={**os.environ, "TERM": "dumb"}) as terminal:
            for n, answer in enumerate("yny", 1):
                terminal.expect_exact(f'Allow grow on bare {{"n":{n}}}?')
                terminal.send(f"{answer}\r")
            terminal.expect("Done.")
            terminal.expect(pexpect.EOF)
        return terminal.exitstatus

    assert await asyncio.to_thread(converse) == 0
    told = model.requests[-1].last
    assert told.index("did not approve") < told.rindex("grow") and told.count("not approve") == 1


@pytest.mark.parametrize("key", ["mcpServers", "servers"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_and_its_variables_are_filled_in(key, encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("WHO", "Zoë")
    off = {"command": "${UNSET}", "disabled": True}
    servers = {"a": {"command": "é", "args": ["${WHO}", "${env:WHO}!", "${UNSET:-b}", "$WHO"]}}
    text = json.dumps({key: {**servers, "off": off}, "theme": "dark"}, ensure_ascii=False)
    (file := tmp_path / "mcp.json").write_text(text, encoding)
    read = read_servers(file)["mcpServers"]
    assert read == {"a": {"command": "é", "args": ["Zoë", "Zoë!", "b", "$WHO"]}, "off": off}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"mcpServers": {', "not strict JSON.*line 1"),
        ("[]", "must have the form"),
        ('{"mcpServers": {"a": {"command": "${UNSET}"}}}', "UNSET is not set"),
        ('{"mcpServers": {"a": {"command": "b"}, "a": {"command": "c"}}}', "'a' is given twice"),
        ('{"mcpServers": {"a": {"args": []}}}', "'a' cannot be used"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(text, cause, tmp_path):
    (file := tmp_path / "mcp.json").write_text(text)
    with pytest.raises(click.BadParameter, match=cause):
        read_servers(file)


@pytest.mark.parametrize("command", ["chat", "serve"])
def test_a_missing_file_is_a_usage_error(command, tmp_path):
    result = CliRunner().invoke(main, [command, "--mcp-config", str(tmp_path / "none.json")])
    assert result.exit_code == 2 and "none.json" in result.output

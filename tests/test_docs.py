"""Runs every Python snippet in the README and the docs, and every example, as a program."""

import asyncio
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from turnfsm.executor.testing import Call

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
OMNIGENT_PAGE = ROOT / "docs/omnigent.md"  # tests/omnigent runs its programs


def programs_in(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    return {f"{page.name}:{number}": code for number, code in enumerate(blocks)}


PROGRAMS = {
    name: code
    for page in sorted(PAGES)
    if page != OMNIGENT_PAGE
    for name, code in programs_in(page).items()
} | {path.name: path.read_text() for path in sorted(ROOT.glob("examples/*.py"))}


def obliging(request):
    """Calls `add` once if it is offered, and then answers."""
    if "'add'" in str(request.body.get("tools")) and "add" not in request.text.split():
        return Call("add", {"a": 2, "b": 3})
    return "It is 5."


@pytest.mark.parametrize("code", PROGRAMS.values(), ids=PROGRAMS)
async def test_a_program_runs(code, model, tmp_path):
    await check_program(code, model, tmp_path)


async def check_program(code, model, tmp_path):
    (tmp_path / "host.py").write_text(code)
    output = await run([sys.executable, "host.py"], model, tmp_path)
    assert "It is 5." in output and "ExecutorError" not in output and "Status.ERROR" not in output


async def run(command, model, folder, logs=False):
    model.otherwise = obliging
    services = {"GOOGLE_GEMINI_BASE_URL": model.url, "OPENAI_BASE_URL": f"{model.url}/v1"}
    keys = {"GEMINI_API_KEY": "docs", "OPENAI_API_KEY": "docs"}
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    program = await asyncio.create_subprocess_exec(
        *command,
        cwd=folder,
        env={**os.environ, **services, **keys, "PATH": path, "XDG_CONFIG_HOME": str(folder)},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    output, errors = (stream.decode() for stream in await program.communicate())
    assert program.returncode == 0 and (logs or not errors), errors
    return output


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


SCRIPTS = {
    f"{page.name}:{number}": script
    for page in sorted(PAGES)
    for number, script in enumerate(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    if not script.startswith(("make ", "pip install "))  # .ci/run does these itself
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
async def test_a_shell_snippet_runs(script, model, tmp_path, unused_tcp_port):
    if "curl" in script and not shutil.which("curl"):
        pytest.skip("needs curl")
    script = script.replace("8000", str(unused_tcp_port))
    script = script.replace("http://localhost:11434", model.url)
    # Each chat reads one prompt from its standard input.
    script = re.sub("^turnfsm chat", "echo hi | turnfsm chat", script, flags=re.MULTILINE)
    shell = ["bash", "-ec", f"{script}wait || true"]
    output = await run(shell, model, tmp_path, logs=True)
    assert output.count("It is 5.") >= max(script.count("turnfsm chat"), 1)

"""The `turnfsm` command. Each subcommand imports what it needs, so that --help is quick."""

import os
from pathlib import Path
from typing import Any

import click

from turnfsm.executor.cli.options import build_executor, executor_options, needs_extra


@click.group()
def main() -> None:
    """Runs an agent's turns through explicit state machines."""


@main.command()
def demo() -> None:
    """Show three turns on the real harness. Needs no key."""
    import asyncio

    from turnfsm.executor.cli.demo import run_demo

    asyncio.run(run_demo())


@main.command()
@click.argument("prompt", required=False)
@executor_options
@click.option("--session", help="Resume or begin this session, kept in --state-dir.")
@click.option("--system", help="The system prompt.")
@click.option("--yes", is_flag=True, help="Approve every tool call without asking.")
@click.option("--transitions", is_flag=True, help="Show the machines' transitions.")
@click.option("--json", "as_json", is_flag=True, help="With a PROMPT: print one event a line.")
def chat(
    prompt: str | None,
    session: str | None,
    system: str | None,
    yes: bool,
    transitions: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Talk to a model. Ctrl-C interrupts a turn, and Ctrl-D leaves.

    With a PROMPT, run one turn: the exit status is 0 if it completed, 1 if it failed, and 130 if
    it was cancelled.
    """
    import asyncio

    from turnfsm.executor.cli.chat import Chat
    from turnfsm.executor.cli.show import show_transition

    if as_json and prompt is None:
        raise click.UsageError("--json needs a PROMPT.")
    if session is not None and options["state_dir"] is None:
        options["state_dir"] = click.get_app_dir("turnfsm")
    executor = build_executor(**options, on_transition=show_transition if transitions else None)
    key = os.urandom(8).hex() if session is None else session
    host = Chat(executor, key, system, approve_all=yes, as_json=as_json)
    raise SystemExit(asyncio.run(host.run(prompt)))


@main.command()
@executor_options
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8000, show_default=True)
@click.option("--token", envvar="TURNFSM_TOKEN", help="Or TURNFSM_TOKEN. By default one is made.")
@click.option("--ask-approval", is_flag=True, help="Ask clients to approve built-in and MCP calls.")
@click.option("--ask-policy", is_flag=True, help="Ask clients for policy verdicts.")
def serve(
    host: str, port: int, token: str | None, ask_approval: bool, ask_policy: bool, **options: Any
) -> None:
    """Serve turns over HTTP and SSE."""
    import secrets

    with needs_extra("http"):
        import uvicorn

        from turnfsm.executor.http import create_app

    if token is None:
        token = secrets.token_urlsafe(24)
        click.echo(f"Token: {token}")
    executor = build_executor(**options)
    try:
        app = create_app(executor, token=token, ask_approval=ask_approval, ask_policy=ask_policy)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    uvicorn.run(app, host=host, port=port, timeout_graceful_shutdown=10)


@main.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default="diagrams")
def diagram(folder: Path) -> None:
    """Write each machine's diagram and table into FOLDER."""
    from graphviz import ExecutableNotFound

    from turnfsm.fsm.diagram import TABLES, draw, review_table

    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in TABLES:
            (folder / f"{name}.dot").write_text(draw(name).source)
            (folder / f"{name}.md").write_text(review_table(name))
        for name in TABLES:
            (folder / f"{name}.svg").write_bytes(draw(name).pipe("svg"))
    except ExecutableNotFound:
        raise click.ClickException(
            "The .dot and .md files are written, but the SVGs need Graphviz's `dot` program. "
            "Install it (apt install graphviz, or brew install graphviz) and run this again."
        ) from None
    except OSError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Wrote {', '.join(TABLES)} to {folder} as .dot, .svg and .md.")

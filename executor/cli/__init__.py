"""The `turnfsm` command. Each subcommand imports what it needs, so that --help is quick."""

from pathlib import Path

import click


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

"""The options with which a command chooses and sets up its executor."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from turnfsm.executor.base import Executor

_OPTIONS = [
    click.option("--backend", type=click.Choice(["antigravity", "openai"]), default="antigravity"),
    click.option("--model", help="The model's name."),
    click.option(
        "--fallback-model", "fallback_models", multiple=True, help="Tried when retries run out."
    ),
    click.option("--base-url", help="The provider's address, if it is not the usual one."),
    click.option(
        "--api-key", envvar="TURNFSM_API_KEY", show_envvar=True, help="That provider's key."
    ),
    click.option("--api", help="'chat' for a Chat Completions server, such as Ollama."),
    click.option("--tool", "builtin_tools", multiple=True, help="Switch on a built-in tool."),
    click.option("--workspace", type=click.Path(exists=True, file_okay=False), help="Its folder."),
    click.option("--mcp-config", type=click.Path(), help="A JSON file of mcpServers."),
    click.option("--state-dir", type=click.Path(file_okay=False), help="Where to keep sessions."),
]


def executor_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@contextlib.contextmanager
def needs_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        advice = f"In turnfsm's folder, run: pip install '.[{name}]'"
        raise click.ClickException(f"This needs the {name!r} extra. {advice}") from None


def build_executor(backend: str, **options: Any) -> "Executor":
    given = {name: value for name, value in options.items() if value}
    if "mcp_config" in given:
        from turnfsm.executor.cli.mcp_file import read_servers

        given["mcp_servers"] = read_servers(given.pop("mcp_config"))
    if backend == "antigravity":
        from turnfsm.executor.antigravity import AntigravityExecutor

        return AntigravityExecutor(**given)
    if given.keys() & {"builtin_tools", "workspace"}:
        raise click.UsageError("--tool and --workspace need the antigravity back end.")
    with needs_extra("openai"):
        from turnfsm.executor.openai_agents import OpenAIAgentsExecutor

    return OpenAIAgentsExecutor(**given)

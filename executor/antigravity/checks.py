"""What the harness cannot do is refused here, with the reason, before anything starts."""

import os
import re
from urllib.parse import unquote

from turnfsm.executor.antigravity.options import AntigravityOptions
from turnfsm.executor.turn.request import TurnRequest
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode
from turnfsm.mapping.antigravity.builtins import BUILTINS, REFUSED
from turnfsm.mapping.errors import invalid, require_usable
from turnfsm.mapping.output import FINISH


def check_endpoint(options: AntigravityOptions, model: str | None) -> None:
    url = options.url
    if options.api not in ("gemini", "chat"):
        raise invalid(f"api must be 'gemini' or 'chat', not {options.api!r}.")
    require_usable(options.api_key, url)
    require_usable(options.key, None)
    if options.api == "gemini" and not re.fullmatch(r"(?!.*\.\.)[\w./:@-]*", model or ""):
        raise invalid(f"{model!r} is not a model's name.")
    if not isinstance(options.sessions_per_process, int) or options.sessions_per_process < 1:
        raise invalid("sessions_per_process must be 1 or more.")
    if options.api == "chat":
        if not (url and model) or options.vertex:
            raise invalid("api='chat' needs a base_url and a model, and does not go with vertex.")
        if options.key and "@" in url.split("/")[2]:
            raise invalid(
                "Give either an api_key or a user in base_url: they need the same header."
            )
    elif not options.vertex and (options.project or options.location):
        raise invalid("project and location need vertex=True.")
    elif not (options.vertex or options.key or url):
        advice = (
            "Set GEMINI_API_KEY, or pass api_key=, or use vertex=True with project and location."
        )
        raise Failure(ErrorCode.AUTHENTICATION_ERROR, f"There is no Gemini API key. {advice}")
    elif options.vertex:
        try:
            options.vertex_endpoint().validate_endpoint()
        except ValueError as error:
            raise invalid(str(error)) from None


def check_tools(options: AntigravityOptions, request: TurnRequest) -> None:
    if isinstance(options.builtin_tools, str):
        raise invalid("builtin_tools must be a list of names, not one string.")
    taken = set(options.builtin_tools)
    if request.agent.output:
        taken.add(FINISH)
    for name in options.builtin_tools:
        if name in REFUSED:
            raise invalid(f"The built-in tool {name!r} cannot be used: {REFUSED[name]}.")
        if name not in BUILTINS:
            raise invalid(f"There is no built-in tool {name!r}. There are: {', '.join(BUILTINS)}.")
        if not (options.workspace and os.path.isdir(options.workspace)):
            raise invalid(f"The built-in tool {name!r} needs a workspace, a folder that exists.")
        if unquote(options.workspace) != options.workspace:
            raise invalid("The harness may misread a workspace whose path has a %-escape in it.")
        if BUILTINS[name].needs_approver and request.approver is None:
            raise invalid(f"The built-in tool {name!r} needs an approver.")
        taken.add(BUILTINS[name].model_name)
    for tool in request.agent.tools:
        if tool.name in taken:
            raise invalid(f"The tool {tool.name!r} has the name of a built-in that is switched on.")

"""What the harness cannot do is refused here, with the reason, before anything starts."""

import json
import os
import re
from collections.abc import Sequence
from urllib.parse import unquote

from google.antigravity import types

from turnfsm.executor.antigravity.options import McpServer, Options
from turnfsm.executor.request import Request
from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.turn import Failure
from turnfsm.mapping.antigravity.builtins import BUILTINS, REFUSED
from turnfsm.mapping.errors import invalid, require_usable
from turnfsm.mapping.messages import Message

_STRIPPED_ARGUMENTS = ("toolAction", "toolSummary")
_IMAGES = types.SUPPORTED_IMAGE_MIMES | {"image/gif"}
_MEDIA = _IMAGES | types.SUPPORTED_AUDIO_MIMES | types.SUPPORTED_VIDEO_MIMES | {"application/pdf"}
_SMALLEST_COMPACTION_THRESHOLD = 30_000


def check_endpoint(options: Options, request: Request) -> None:
    setup, url = request.setup, options.url
    if options.api not in ("gemini", "chat"):
        raise invalid(f"api must be 'gemini' or 'chat', not {options.api!r}.")
    require_usable(options.api_key, url)
    if options.api == "gemini" and not re.fullmatch(r"[\w./:@-]*", setup.model or ""):
        raise invalid(f"{setup.model!r} is not a model's name.")
    if not isinstance(options.sessions_per_process, int) or options.sessions_per_process < 1:
        raise invalid("sessions_per_process must be 1 or more.")
    threshold = setup.settings.compaction_threshold
    if threshold and threshold < _SMALLEST_COMPACTION_THRESHOLD:
        raise invalid(f"compaction_threshold must be {_SMALLEST_COMPACTION_THRESHOLD} or more.")
    if options.api == "chat":
        if not (url and setup.model) or options.vertex:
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
    else:
        try:
            options.endpoint(setup.settings).validate_endpoint()
        except ValueError as error:
            raise invalid(str(error)) from None


def check_tools(options: Options, request: Request) -> None:
    if isinstance(options.builtin_tools, str):
        raise invalid("builtin_tools must be a list of names, not one string.")
    taken = options.harness_tools(request.setup)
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
    for server in options.mcp_servers:
        if not isinstance(server, McpServer):
            raise invalid("mcp_servers takes the SDK's McpStdioServer and McpStreamableHttpServer.")
    for tool in request.setup.tools:
        if tool.name in taken:
            raise invalid(f"The tool {tool.name!r} has the name of a built-in that is switched on.")
        for name in _STRIPPED_ARGUMENTS:
            if name in tool.schema and name in json.loads(tool.schema).get("properties", ()):
                raise invalid(f"The harness would strip {name!r} from calls of {tool.name!r}.")


def check_attachments(options: Options, messages: Sequence[Message]) -> None:
    sendable = _IMAGES if options.api == "chat" else _MEDIA
    for message in messages:
        for attachment in message.attachments:
            if not attachment.data:
                raise invalid("The harness cannot fetch an attachment: give it as a data URL.")
            if attachment.mime_type not in sendable:
                what = f"{attachment.name or 'An attachment'} is {attachment.mime_type}"
                raise invalid(f"{what}, which the harness cannot send to this model.")

"""Everything that depends on the SDK's private names or on the harness's formats.

The SDK builds each conversation's configuration and parses its steps. Its `LocalConnection` is not
used: it blocks the event loop, lets hooks overtake steps in separate tasks, parses the whole text
again for every chunk, and dies on some tool arguments. We read the same frames in wire order.
"""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from attrs import frozen
from google.antigravity import types
from google.antigravity.connections.local.event_processor import LocalConnectionStep
from google.antigravity.connections.local.local_connection import LocalConnectionStrategy
from google.antigravity.proto import localharness_pb2
from google.protobuf.json_format import MessageToDict

from turnfsm.mapping.antigravity.signals import (
    CompactionHook,
    Dispatch,
    Idle,
    ModelError,
    OutcomeHook,
    PreHook,
    Signal,
)
from turnfsm.mapping.messages import Attachment
from turnfsm.mapping.settings import ToolSpec

BUNDLED_HARNESS = str(files("google.antigravity") / "bin" / "localharness")
HARNESS_PATH_VARIABLE = "ANTIGRAVITY_HARNESS_PATH"
AUTH_HEADER = "x-goog-api-key"
COMMAND_MARKER = "ANTIGRAVITY_CONVERSATION_ID"  # in the environment of every command
HOST_TOOL = "turnfsm:host"  # the `server_name` that we give to a host tool's step

_COMPACTION_CAPTION = "Context compaction"  # what the hook gives for a summary that is empty
_BEYOND_A_FLOAT = re.compile(r"[:,\[]\s*-?\d{16}|^-?\d{16}")
_protos: Any = localharness_pb2  # generated at import, so it has no static types
_encode = msgspec.json.encode
_decode = msgspec.json.decode


# The handshake on the process's stdin and stdout: protobufs, each after its length.


def greeting(storage_directory: str) -> bytes:
    client = _protos.ClientInfo(language="python")
    config = _protos.InputConfig(storage_directory=storage_directory, client_info=client)
    body: bytes = config.SerializeToString()
    return len(body).to_bytes(4, "little") + body


def parse_greeting(output: bytes) -> tuple[int, str] | None:
    """The port and the key, once the whole reply is in."""
    end = 4 + int.from_bytes(output[:4], "little")
    if len(output) < end:
        return None
    config = _protos.OutputConfig.FromString(output[4:end])
    return config.port, config.api_key


# Frames to the harness.


def opening(
    tools: Sequence[ToolSpec], local_server: tuple[str, str] | None, **strategy: Any
) -> bytes:
    """`strategy` holds the SDK's own settings; `local_server` is a model's name and URL."""
    env = {HARNESS_PATH_VARIABLE: BUNDLED_HARNESS}  # spares the SDK a search of the disk
    builder = LocalConnectionStrategy(env=env, **strategy)
    config = MessageToDict(builder._build_harness_config())
    config["tools"] = [
        {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema}
        for tool in tools
    ]
    hooks = ["PRE_TOOL", "ON_COMPACTION"]
    if strategy["capabilities_config"].enabled_tools or strategy["mcp_servers"]:
        hooks += ["POST_TOOL", "ON_TOOL_ERROR"]
    config["enabledHooks"] = [f"LIFECYCLE_HOOK_{hook}" for hook in hooks]
    # The SDK switches this on with run_command, and it fires no hooks.
    config["harnessSideTools"]["manageTask"] = {"enabled": False}
    if local_server:
        name, url = local_server
        model = {"name": name, "types": ["MODEL_TYPE_TEXT"], "gemmaEndpoint": {"baseUrl": url}}
        config["models"] = [model]
    return _encode({"config": config})


def user_input(text: str, attachments: Iterable[Attachment]) -> bytes:
    media = [{"media": {"mimeType": a.mime_type, "data": a.data}} for a in attachments]
    return _encode({"userInput": {"parts": [{"text": text}, *media]}})


def tool_result(call_id: str, result_json: str) -> bytes:
    if _BEYOND_A_FLOAT.search(result_json):  # the harness would round it, or drop the call
        result_json = _encode(result_json).decode()
    # The harness needs an object, and takes any top-level "error" key in it for a failure.
    return _encode({"toolResponse": {"id": call_id, "responseJson": f'{{"result":{result_json}}}'}})


def tool_error(call_id: str, message: str) -> bytes:
    return _encode({"toolResponse": {"id": call_id, "errorMessage": message}})


def verdict(request_id: str, refusal: str | None = None) -> bytes:
    result = {"decision": "DENY", "reason": refusal} if refusal else {"decision": "ALLOW"}
    return _encode({"callHookResponse": {"requestId": request_id, "preToolResult": result}})


def acknowledgement(request_id: str) -> bytes:
    return _encode({"callHookResponse": {"requestId": request_id, "emptyResult": {}}})


HALT = _encode({"haltRequest": True})


# Frames from the harness.


class _PastStep(msgspec.Struct, rename="camel"):
    source: str = ""
    state: str = ""
    target: str = ""
    error_message: str = ""
    compaction: dict[str, Any] | None = None
    custom_tool: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


class _Opened(msgspec.Struct, rename="camel"):
    history: list[_PastStep] = []
    cumulative_usage: dict[str, Any] = {}


class _OpenedFrame(msgspec.Struct, rename="camel"):
    initialize_conversation_response: _Opened


@frozen
class Past:
    """What a conversation holds as it opens."""

    prompts: int
    spent: types.UsageMetadata
    has_open_builtin: bool
    has_open_compaction: bool  # one that failed, or was cut short
    ends_in_compaction: bool  # no reply has followed it


def parse_opened(frame: bytes) -> Past:
    opened = _decode(frame, type=_OpenedFrame).initialize_conversation_response
    prompts, unfinished, stuck, compacted = 0, False, False, False
    for step in opened.history:
        if step.source == "SOURCE_USER":
            prompts, unfinished = prompts + 1, False
        elif (step.target, step.state) == ("TARGET_ENVIRONMENT", "STATE_ACTIVE"):
            unfinished |= not step.custom_tool
        elif step.source == "SOURCE_MODEL":
            stuck = compacted = False
        elif step.source == "SOURCE_SYSTEM":
            stuck |= step.state == "STATE_ACTIVE" or "_TYPE_CHECKPOINT" in step.error_message
            compacted |= step.compaction is not None
    return Past(prompts, _usage(opened.cumulative_usage), unfinished, stuck, compacted)


def parse(frame: bytes) -> Signal | None:
    event = _decode(frame)
    if update := event.get("stepUpdate"):
        return _step(update)
    if request := event.get("callHookRequest"):
        return _hook(request)
    if call := event.get("toolCall"):
        return Dispatch(types.ToolCall(name=call["name"], id=call["id"]))
    if total := event.get("usageUpdate", {}).get("total"):
        return _usage(total)
    state = event.get("trajectoryStateUpdate", {})
    # With a steering message waiting, a fatal error comes on a state of "running".
    if state.get("error") or state.get("state") in ("STATE_FULLY_IDLE", "STATE_CANCELLED"):
        return Idle(state.get("error", ""))
    return None


def _step(update: dict[str, Any]) -> types.Step | ModelError:
    custom = update.pop("customTool", None)
    if mcp := update.get("mcpTool"):
        mcp.pop("argumentsJson", None)  # the pre-tool hook gives them, and the SDK may choke
    step = LocalConnectionStep.from_dict(_snake_keys(update))
    if custom:
        # Added by us, since the SDK rewrites arguments that look like paths, or chokes on them.
        call = custom["toolCall"]
        step.type = types.StepType.TOOL_CALL
        step.tool_calls = [_call(call["name"], call, call["id"], HOST_TOOL)]
    if step.source is types.StepSource.SYSTEM and step.status is types.StepStatus.ERROR:
        return ModelError(step, step.http_code)
    return step


def _hook(request: dict[str, Any]) -> Signal:
    request_id = request["requestId"]
    if pre := request.get("preToolArgs"):
        call = _call(pre["toolName"], pre, pre.get("callId"), pre.get("serverName") or None)
        return PreHook(request_id, pre["stepIndex"], call)
    if post := request.get("postToolArgs") or request.get("onToolErrorArgs"):
        failed = "onToolErrorArgs" in request
        error = (post.get("errorMessage") or "The tool failed.") if failed else post.get("error")
        result = types.ToolResult(
            name=post["toolName"], id=post.get("callId"), result=post.get("result"), error=error
        )
        return OutcomeHook(request_id, post["stepIndex"], result)
    summary = request["onCompactionArgs"].get("summary", "").strip()
    return CompactionHook(request_id, "" if summary == _COMPACTION_CAPTION else summary)


def _call(
    name: str, holder: dict[str, Any], call_id: str | None, server: str | None
) -> types.ToolCall:
    args = json.loads(holder.get("argumentsJson") or "null") or {}
    return types.ToolCall(name=name, args=args, id=call_id, server_name=server)


def _usage(counts: dict[str, Any]) -> types.UsageMetadata:
    fields = {_snake(key): count for key, count in counts.items() if key.endswith("TokenCount")}
    return types.UsageMetadata(**fields)


def _snake_keys(message: dict[str, Any]) -> dict[str, Any]:
    return {
        _snake(key): _snake_keys(value) if isinstance(value, dict) else value
        for key, value in message.items()
    }


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


# A conversation's database.


def undo_compaction(*, even_if_done: bool) -> str:
    """SQL that takes back a compaction which no reply has followed, and all that came after it.

    A step's type 23 is a compaction and 15 a reply; status 3 is "done". An abandoned model call
    leaves a row that names no step (in its field 2), and that fixes where the history is cut.
    """
    return f"""
        BEGIN;
        DELETE FROM steps WHERE idx >= (
            SELECT min(idx) FROM steps WHERE step_type = 23 AND (status != 3 OR {even_if_done})
            AND idx > (SELECT coalesce(max(idx), -1) FROM steps WHERE step_type = 15)
        );
        DELETE FROM gen_metadata WHERE idx > (
            SELECT coalesce(max(idx), -1) FROM gen_metadata WHERE substr(data, 1, 1) = x'12'
        );
        COMMIT;
    """

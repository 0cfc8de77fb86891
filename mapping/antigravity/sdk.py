"""Everything that depends on the SDK's private names or on the harness's formats.

The SDK builds each conversation's configuration and parses its steps. Its `LocalConnection` is not
used: it blocks the event loop, lets hooks overtake steps in separate tasks, parses the whole text
again for every chunk, and dies on some tool arguments. We read the same frames in wire order.
"""

import json
import re
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from google.antigravity import types
from google.antigravity.connections.local import struct_converter
from google.antigravity.connections.local.event_processor import LocalConnectionStep
from google.antigravity.connections.local.local_connection import LocalConnectionStrategy
from google.antigravity.proto import localharness_pb2
from google.protobuf.json_format import MessageToDict

from turnfsm.mapping.antigravity.signals import Fatal, OutcomeHook, PreHook, Signal

BUNDLED_HARNESS = str(files("google.antigravity") / "bin" / "localharness")
HARNESS_PATH_VARIABLE = "ANTIGRAVITY_HARNESS_PATH"
AUTH_HEADER = "x-goog-api-key"
COMMAND_MARKER = "ANTIGRAVITY_CONVERSATION_ID"  # in the environment of every command

_protos: Any = localharness_pb2  # generated at import, so it has no static types
_encode = msgspec.json.encode
_decode = msgspec.json.decode


# The handshake on the process's stdin and stdout: protobufs, each after its length.


# With no storage directory, the harness keeps no database of its conversations.
_HELLO: bytes = _protos.InputConfig(client_info={"language": "python"}).SerializeToString()
GREETING = len(_HELLO).to_bytes(4, "little") + _HELLO


def parse_greeting(output: bytes) -> tuple[int, str] | None:
    """The port and the key, once the whole reply is in."""
    end = 4 + int.from_bytes(output[:4], "little")
    if len(output) < end:
        return None
    config = _protos.OutputConfig.FromString(output[4:end])
    return config.port, config.api_key


# Frames to the harness.


def opening(**strategy: Any) -> bytes:
    """`strategy` holds the SDK's own settings."""
    env = {HARNESS_PATH_VARIABLE: BUNDLED_HARNESS}  # spares the SDK a search of the disk
    builder = LocalConnectionStrategy(env=env, **strategy)
    config = MessageToDict(builder._build_harness_config())
    hooks = ("PRE_TOOL", "POST_TOOL", "ON_TOOL_ERROR")
    config["enabledHooks"] = [f"LIFECYCLE_HOOK_{hook}" for hook in hooks]
    # The SDK switches this on with run_command, and it fires no hooks.
    config["harnessSideTools"]["manageTask"] = {"enabled": False}
    return _encode({"config": config})


def verdict(request_id: str, refusal: str | None = None, arguments: str | None = None) -> bytes:
    result: dict[str, Any] = {"decision": "ALLOW"}
    if refusal:
        result = {"decision": "DENY", "reason": refusal}
    elif arguments:
        result["modifiedArgs"] = MessageToDict(struct_converter.to_struct(json.loads(arguments)))
    return _encode({"callHookResponse": {"requestId": request_id, "preToolResult": result}})


def acknowledgement(request_id: str) -> bytes:
    return _encode({"callHookResponse": {"requestId": request_id, "emptyResult": {}}})


HALT = _encode({"haltRequest": True})
# It only makes the harness ask. The model is sent the log, and never this.
PLACEHOLDER = _encode({"userInput": {"parts": [{"text": "."}]}})


# Frames from the harness.


def no_sandbox(opened: bytes) -> str | None:
    """Why commands cannot be sandboxed, from the harness's answer to an opening."""
    status = _decode(opened)["initializeConversationResponse"].get("sandboxStatus", {})
    return None if status.get("available") else status.get("unavailableReason", "it does not say")


def parse(frame: bytes) -> Signal | None:
    event = _decode(frame)
    if update := event.get("stepUpdate"):
        return LocalConnectionStep.from_dict(_snake_keys(update))
    if request := event.get("callHookRequest"):
        return _hook(request)
    if error := event.get("trajectoryStateUpdate", {}).get("error"):
        return Fatal(error)
    return None


def _hook(request: dict[str, Any]) -> Signal:
    request_id = request["requestId"]
    if pre := request.get("preToolArgs"):
        args = json.loads(pre.get("argumentsJson") or "null") or {}
        call = types.ToolCall(name=pre["toolName"], args=args, id=pre["callId"])
        return PreHook(request_id, call)
    post = request.get("postToolArgs") or request["onToolErrorArgs"]
    failed = "onToolErrorArgs" in request
    error = (post.get("errorMessage") or "The tool failed.") if failed else post.get("error")
    result = types.ToolResult(
        name=post["toolName"], id=post.get("callId"), result=post.get("result"), error=error
    )
    return OutcomeHook(request_id, result)


def _snake_keys(message: dict[str, Any]) -> dict[str, Any]:
    return {
        _snake(key): _snake_keys(value) if isinstance(value, dict) else value
        for key, value in message.items()
    }


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)

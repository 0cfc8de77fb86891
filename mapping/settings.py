"""What a turn tells the model, besides the history."""

import difflib
import json
import logging
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
from attrs import frozen
from msgspec import Meta
from msgspec.structs import replace

from turnfsm.mapping.errors import invalid
from turnfsm.mapping.text import well_formed

logger = logging.getLogger("turnfsm")

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
TOOL_MODES = ("auto", "none", "required")

_Count = Annotated[int, Meta(gt=0, lt=2**31)]
_HeaderName = Annotated[str, Meta(pattern=r"\A[\w!#$%&'*+.^`|~-]+\Z")]
_OUR_FIELDS = ("contents", "messages", "input", "model", "stream")
_OUR_HEADERS = ("content-length", "content-type", "transfer-encoding")
# What other libraries call a setting of ours, or one that only `extra_body` can carry.
_ELSEWHERE = {
    **dict.fromkeys(("max_output_tokens", "max_completion_tokens"), "max_tokens"),
    **dict.fromkeys(("top_k", "presence_penalty", "frequency_penalty", "logit_bias"), "extra_body"),
    "stop_sequences": "stop",
    "response_format": "response_schema",
    "headers": "extra_headers",
}


class Extras(msgspec.Struct, frozen=True):
    """A turn's settings: what we read of `config.extra`, and the config's own fields."""

    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    seed: Annotated[int, Meta(ge=-(2**63), lt=2**63 - 1)] | None = None
    stop: str | tuple[str, ...] | None = None
    tool_choice: str | dict[str, Any] | None = None  # once parsed, a mode or a tool's name
    reasoning_effort: Effort | None = None
    max_tokens: _Count | None = None
    response_schema: Any = None  # once parsed, a JSON Schema for the API's JSON mode
    service_tier: Annotated[str, Meta(pattern=r"\A[a-z_]+\Z")] | None = None
    extra_body: dict[str, Any] = {}
    extra_headers: dict[_HeaderName, str] = {}
    compaction_threshold: _Count | None = None
    compact_on_overflow: bool = True
    max_turns: _Count | None = None  # this turn's `Limits.model_calls`
    parallel_tool_calls: bool | None = None
    stepwise_internal_turns: bool | None = None
    store: bool = False  # whether OpenAI may keep the request

    @property
    def secrets(self) -> list[str]:
        """Without a scheme such as "Bearer"."""
        headers = self.extra_headers.items()
        values = (value for name, value in headers if re.search("(?i)auth|key|token|secret", name))
        return [value.split()[-1] for value in values if value.strip()]


@frozen
class ToolSpec:
    name: str
    description: str
    schema: str  # JSON, so that a host that edits its dict later is seen to change it


@frozen
class OutputSpec:
    schema: dict[str, Any]
    parse: Callable[[str], Any]  # from JSON; raises if that does not fit


@frozen
class AgentSpec:
    model: str | None
    system_prompt: str
    tools: tuple[ToolSpec, ...]
    extras: Extras
    output: OutputSpec | None = None


def parse_extras(extra: Mapping[str, Any] | None, fields: Mapping[str, Any]) -> Extras:
    if not isinstance(extra, Mapping | None):
        raise invalid(f"config.extra must be a dict, not {type(extra).__name__}.")
    given = {name: value for name, value in (extra or {}).items() if isinstance(name, str)}
    for name in given.keys() - Extras.__struct_fields__:
        _check_unknown(name)
    given = {k: v for k, v in (*given.items(), *fields.items()) if v is not None}
    try:
        extras = msgspec.convert(given, Extras)
        body = json.dumps(extras.extra_body, ensure_ascii=False, allow_nan=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise invalid(f"Bad setting in the config: {error}") from None
    if ours := extras.extra_body.keys() & _OUR_FIELDS:
        raise invalid(f"extra_body cannot set {min(ours)!r}, which turnfsm writes itself.")
    for name, value in extras.extra_headers.items():
        if name.lower() in _OUR_HEADERS or not (f"{name}{value}".isascii() and value.isprintable()):
            raise invalid(f"The header {name!r} cannot be set, or is not one line of ASCII text.")
    stops = (extras.stop,) if isinstance(extras.stop, str) else extras.stop or ()
    return replace(
        extras,
        stop=tuple(well_formed(stop) for stop in stops if stop) or None,
        tool_choice=_tool_choice(extras.tool_choice),
        extra_body=json.loads(well_formed(body)),
    )


def _tool_choice(given: str | dict[str, Any] | None) -> str | None:
    if not isinstance(given, dict):
        return given
    function = given.get("function", given)  # Chat's form, or that of Responses
    if isinstance(function, dict) and isinstance(name := function.get("name"), str):
        return name
    raise invalid(f"tool_choice must be one of {TOOL_MODES}, or name a tool.")


@lru_cache(maxsize=1024)  # so each is logged once
def _check_unknown(name: str) -> None:
    """Hosts keep keys of their own in `extra`, so only what can hardly be one is refused."""
    known, spelt = Extras.__struct_fields__, re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
    least = 0.9 if len(spelt) > 6 else 1  # "speed" is no slip for "seed"
    if slips := difflib.get_close_matches(spelt, known, 1, least):
        raise invalid(f"There is no setting {name!r} in config.extra. Did you mean {slips[0]!r}?")
    near = difflib.get_close_matches(spelt, known, 1, 0.75)
    if meant := _ELSEWHERE.get(spelt) or next(iter(near), None):
        logger.warning("config.extra has %r, which is not sent. Did you mean %r?", name, meant)

"""Holds a request to the types in its provider's own client library."""

import functools
import types
import warnings
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin, get_type_hints

import msgspec
import pydantic

from turnfsm.executor.testing.request import Api, Refusal

_HISTORY = {"gemini": "contents", "chat": "messages", "responses": "input"}


class TypeChecker:
    def __init__(self) -> None:
        self._passed: set[int] = set()  # a history is sent again and again, and is checked once

    def check(self, api: Api, data: bytes, *, ignores_unknown: bool) -> None:
        if api != "gemini" and not _has_openai():
            return
        fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        if bytes(history := fields.get(name := _HISTORY[api], msgspec.Raw())).startswith(b"["):
            items = msgspec.json.decode(history, type=list[msgspec.Raw])
            fields[name] = msgspec.Raw(b"[]")
            for index, item in enumerate(items):
                # Chat Completions passes over what it does not know in a message.
                self._check(api, bytes(item), f"{name}[{index}]", ignores_unknown or api == "chat")
        self._check(api, msgspec.json.encode(fields), "", ignores_unknown)

    def _check(self, api: Api, data: bytes, where: str, ignores_unknown: bool) -> None:
        if (key := hash((api, data, ignores_unknown))) in self._passed:
            return
        body, item = _types(api)
        if api == "gemini":
            _check_gemini(data, item if where else body, where)
        else:
            faults = _faults(msgspec.json.decode(data), item if where else body, where)
            for fault in faults:
                if not (ignores_unknown and fault.code == "unknown_parameter"):
                    raise fault
        self._passed.add(key)


@functools.cache
def _has_openai() -> bool:
    return find_spec("openai") is not None


@functools.cache
def _types(api: Api) -> tuple[Any, Any]:
    """Of a body, and of an item of its history."""
    if api == "chat":
        from openai.types.chat import ChatCompletionMessageParam, completion_create_params

        return completion_create_params.CompletionCreateParamsStreaming, ChatCompletionMessageParam
    if api == "responses":
        from openai.types.responses import ResponseInputItemParam, response_create_params

        return response_create_params.ResponseCreateParamsStreaming, ResponseInputItemParam
    from google.genai import types as genai

    # The library has no type for a whole body.
    fields: dict[str, Any] = {
        "contents": (list[genai.Content], ...),
        "systemInstruction": (genai.Content, None),
        "tools": (list[genai.Tool], None),
        "toolConfig": (genai.ToolConfig, None),
        "generationConfig": (genai.GenerationConfig, None),
        "safetySettings": (list[genai.SafetySetting], None),
        "labels": (dict[str, str], None),
        "store": (bool, None),
        **dict.fromkeys(("cachedContent", "serviceTier", "model"), (str, None)),
        **dict.fromkeys(("modelArmorConfig", "cacheControl"), (dict, None)),
    }
    config = pydantic.ConfigDict(extra="forbid")
    return pydantic.create_model("Body", __config__=config, **fields), genai.Content


def _check_gemini(data: bytes, model: type[pydantic.BaseModel], where: str) -> None:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".* is not a valid ")  # how it takes a bad enum
            model.model_validate_json(data)
    except UserWarning as warning:
        raise Refusal(f"Invalid value: {warning}") from None
    except pydantic.ValidationError as invalid:
        error = invalid.errors()[0]
        place = ".".join(map(str, (where, *error["loc"]))).lstrip(".")
        if error["type"] == "extra_forbidden":
            unknown = f"Unknown name \"{error['loc'][-1]}\" at '{place}': Cannot find field."
            raise Refusal(f"Invalid JSON payload received. {unknown}") from None
        raise Refusal(f"Invalid value at '{place}': {error['msg']}") from None


def _faults(value: Any, hint: Any, where: str) -> Iterator[Refusal]:
    """Pydantic would pass most of these: it checks an `Iterable` only when that is read."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        meant = [member for member in arguments if _is_tagged_as(value, member)] or arguments
        tried = [list(_faults(value, member, where)) for member in meant]
        yield from min(tried, key=lambda faults: _unlikeness(faults, where))
    elif origin in (Required, Annotated):
        yield from _faults(value, arguments[0], where)
    elif origin is Literal:
        if value not in arguments:
            yield Refusal(f"Invalid value for '{where}': {value!r:.80}.", where, "invalid_value")
    elif not isinstance(value, _json_type(origin or hint)):
        yield Refusal(f"Invalid type for '{where}'.", where, "invalid_type")
    elif isinstance(value, list) and arguments:
        for index, item in enumerate(value):
            yield from _faults(item, arguments[0], f"{where}[{index}]")
    elif hasattr(hint, "__required_keys__"):
        for name in _fields(hint).keys() | value.keys():
            place, field = f"{where}.{name}".lstrip("."), _fields(hint).get(name)
            if field is None:
                yield Refusal(f"Unknown parameter: '{place}'.", place, "unknown_parameter")
            elif name in value:
                yield from _faults(value[name], field, place)
            elif get_origin(field) is Required:
                yield Refusal(f"Missing required parameter: '{place}'.", place, "missing_parameter")


def _is_tagged_as(value: Any, member: Any) -> bool:
    if not (isinstance(value, dict) and hasattr(member, "__required_keys__")):
        return False
    tag = "type" if "type" in value else "role"
    return tag in _fields(member) and not any(_faults(value.get(tag), _fields(member)[tag], tag))


def _unlikeness(faults: list[Refusal], where: str) -> tuple[bool, int, int]:
    """The member of a union that a value is nearest to gives the most useful fault."""
    grave = [fault.param for fault in faults if fault.code != "unknown_parameter"]
    return where in grave, len(grave), len(faults)


def _json_type(kind: Any) -> Any:
    if kind is float:
        return int | float
    if kind in (str, int, bool, types.NoneType):
        return kind
    if isinstance(kind, type) and issubclass(kind, Iterable):
        return dict if issubclass(kind, dict) else list
    return object


@functools.cache
def _fields(typed_dict: Any) -> dict[str, Any]:
    return get_type_hints(typed_dict, include_extras=True)

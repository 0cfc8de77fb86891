"""A host's tools, given as specs or as plain functions, in one form."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, get_type_hints
from weakref import WeakKeyDictionary

import pydantic
from attrs import frozen
from pydantic.fields import FieldInfo

from turnfsm.executor.callbacks import ToolExecutor, invoke
from turnfsm.mapping.arguments import ArgumentChecker, checker_for
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.schemas import to_schema_json
from turnfsm.mapping.settings import ToolSpec
from turnfsm.mapping.text import describe, well_formed

HostTools = Sequence[Mapping[str, Any] | Callable[..., Any]]
Runner = Callable[[], Awaitable[Any]]

_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")

# Weak, so that a closure made for one request does not outlive it.
_Inspected = tuple[ToolSpec, inspect.Signature, type[pydantic.BaseModel]]
_FUNCTIONS: WeakKeyDictionary[Callable[..., Any], _Inspected] = WeakKeyDictionary()
_METHODS: WeakKeyDictionary[Callable[..., Any], _Inspected] = WeakKeyDictionary()


@frozen
class HostTool:
    spec: ToolSpec
    checker: ArgumentChecker
    bind: Callable[[dict[str, Any]], Runner]  # may raise ValueError, for bad arguments


def parse_tools(tools: HostTools | None, tool_executor: ToolExecutor | None) -> dict[str, HostTool]:
    if not isinstance(tools, list | tuple | None):
        raise invalid(f"tools must be a list, not {type(tools).__name__}.")
    parsed: dict[str, HostTool] = {}
    for index, given in enumerate(tools or ()):
        where = f"tools[{index}]"
        if isinstance(given, Mapping):
            tool = _from_spec(given, tool_executor, where)
        elif inspect.isroutine(given):
            tool = _from_function(given)
        else:
            raise invalid(f"{where} must be a spec or a function, not {type(given).__name__}.")
        name = tool.spec.name
        if not _NAME.fullmatch(name):
            raise invalid(f"{where} is named {name!r}, but a name must match {_NAME.pattern}.")
        if parsed.setdefault(name, tool) is not tool:
            raise invalid(f"Two tools are named {name!r}.")
    return parsed


def _from_spec(given: Mapping[str, Any], executor: ToolExecutor | None, where: str) -> HostTool:
    name, description = given.get("name"), given.get("description") or ""
    if not name or not isinstance(name, str):
        raise invalid(f"{where} has no name.")
    if not isinstance(description, str):
        raise invalid(f"The description of {name!r} must be a string.")
    if executor is None:
        raise invalid(f"Nothing can run the tool {name!r}: pass a tool_executor.")
    parameters = given.get("parameters") or {"type": "object", "properties": {}}
    schema = to_schema_json(parameters, f"{where}.parameters")
    return HostTool(
        ToolSpec(name, well_formed(description), schema),
        checker_for(schema, name),
        lambda args: partial(invoke, executor, name, args),
    )


def _from_function(function: Callable[..., Any]) -> HostTool:
    cache = _METHODS if inspect.ismethod(function) else _FUNCTIONS
    key = function.__func__ if inspect.ismethod(function) else function
    if key not in cache:
        cache[key] = _inspect(function)
    spec, signature, model = cache[key]

    def bind(args: dict[str, Any]) -> Runner:
        values = model.model_validate(args)
        bound = signature.bind_partial()
        bound.apply_defaults()  # the function's own objects, where pydantic would copy them
        for name, field in model.model_fields.items():
            assert field.alias
            if field.alias in args or isinstance(bound.arguments[field.alias], FieldInfo):
                bound.arguments[field.alias] = getattr(values, name)
        keywords = {**bound.kwargs, **(values.model_extra or {})}
        return partial(invoke, function, *bound.args, **keywords)

    return HostTool(spec, checker_for(spec.schema, spec.name), bind)


def _inspect(function: Callable[..., Any]) -> _Inspected:
    name = function.__name__
    try:
        signature = inspect.signature(function)
        model = _arguments_model(function, signature)
        schema = to_schema_json(model.model_json_schema(), name)
    except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
        raise invalid(f"The tool {name!r} has no JSON Schema: {describe(error)}") from None
    return ToolSpec(name, inspect.getdoc(function) or "", schema), signature, model


def _arguments_model(
    function: Callable[..., Any], signature: inspect.Signature
) -> type[pydantic.BaseModel]:
    hints = get_type_hints(function, include_extras=True)
    parameters = signature.parameters.values()
    # Under aliases, since pydantic keeps names such as "schema" and "_id" for itself.
    fields: dict[str, Any] = {
        f"field_{index}": (
            Annotated[hints.get(parameter.name, Any), pydantic.Field(alias=parameter.name)],
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for index, parameter in enumerate(parameters)
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    config = pydantic.ConfigDict(extra="allow" if open_ended else "forbid")
    return pydantic.create_model(function.__name__, __config__=config, **fields)

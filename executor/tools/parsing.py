"""`run_turn`'s tools, checked."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from attrs import evolve

from turnfsm.executor.callbacks import ToolExecutor
from turnfsm.executor.tools import functions
from turnfsm.executor.tools.host_tool import HostTool, Runner
from turnfsm.executor.tools.options import Tool
from turnfsm.executor.tools.running import run
from turnfsm.mapping.arguments import checker_for
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.schemas import to_schema_json
from turnfsm.mapping.settings import ToolSpec
from turnfsm.mapping.text import well_formed

HostTools = Sequence[Mapping[str, Any] | Callable[..., Any] | Tool]

_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")
_SCHEMA_KEYS = (
    *("parameters", "input_schema", "inputSchema"),
    *("parametersJsonSchema", "parameters_json_schema"),
)
_QUICK_TO_INSPECT = 8  # functions, at a millisecond or two each


def is_slow_to_parse(tools: HostTools | None) -> bool:
    given = [t.tool if isinstance(t, Tool) else t for t in tools] if isinstance(tools, list) else []
    return sum(callable(t) and not functions.is_known(t) for t in given) > _QUICK_TO_INSPECT


def parse_tools(
    tools: HostTools | None, tool_executor: ToolExecutor | None, size_limit: int
) -> dict[str, HostTool]:
    if not isinstance(tools, list | tuple | None):
        raise invalid(f"tools must be a list, not {type(tools).__name__}.")
    parsed: dict[str, HostTool] = {}
    for index, given in enumerate(tools or ()):
        where = f"tools[{index}]"
        tool = _parse(
            given if isinstance(given, Tool) else Tool(given), tool_executor, size_limit, where
        )
        if not _NAME.fullmatch(name := tool.name):
            raise invalid(f"{where} is named {name!r}, but a name must match {_NAME.pattern}.")
        if parsed.setdefault(name, tool) is not tool:
            raise invalid(f"Two tools are named {name!r}.")
    return parsed


def _parse(given: Tool, executor: ToolExecutor | None, size_limit: int, where: str) -> HostTool:
    source = given.tool
    if isinstance(source, Mapping):
        spec = _spec_of({"name": given.name, **source} if given.name else source, where)
        if executor is None:
            raise invalid(f"Nothing can run the tool {spec.name!r}: pass a tool_executor.")
        own_name, checker = spec.name, checker_for(spec.schema, spec.name)

        def bind(args: dict[str, Any]) -> Runner:
            call = partial(executor, own_name, checker.check(args))
            return partial(run, call, size_limit, is_function=False)

    elif callable(source) and not inspect.isclass(source):
        function = functions.inspect_function(source)
        spec = function.spec

        def bind(args: dict[str, Any]) -> Runner:
            return partial(
                run,
                function.call(source, args),
                size_limit,
                is_function=True,
                yields=function.yields,
            )

    else:
        raise invalid(f"{where} must be a spec or a function, not {type(source).__name__}.")
    description = spec.description if given.description is None else well_formed(given.description)
    return HostTool(
        evolve(spec, name=given.name or spec.name, description=description),
        bind,
        needs_approval=given.needs_approval,
        sequential=given.sequential,
        timeout=given.timeout,
    )


def _spec_of(given: Mapping[str, Any], where: str) -> ToolSpec:
    if isinstance(nested := given.get("function"), Mapping):
        given = {**given, **nested}
    name, description = given.get("name"), given.get("description") or ""
    if not name or not isinstance(name, str):
        raise invalid(f"{where} has no name.")
    if not isinstance(description, str):
        raise invalid(f"The description of {name!r} must be a string.")
    key = next((key for key in _SCHEMA_KEYS if given.get(key)), None)
    for other, value in () if key else given.items():
        is_schema = other == "properties" or (isinstance(value, Mapping) and "properties" in value)
        if is_schema and not re.search("output|response", str(other)):
            raise invalid(f"The schema of {name!r} must be under 'parameters', not {other!r}.")
    parameters = given[key] if key else {"type": "object", "properties": {}}
    if isinstance(parameters, Mapping) and parameters.keys() == {"json"}:  # Bedrock's
        parameters = parameters["json"]
    return ToolSpec(name, well_formed(description), to_schema_json(parameters, f"{where}.{key}"))

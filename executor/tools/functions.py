"""A typed function as a tool: its schema, and its arguments as the annotated types."""

import contextlib
import inspect
import json
import re
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

import docstring_parser
import pydantic
from attrs import frozen
from pydantic.fields import FieldInfo

from turnfsm.mapping.errors import invalid
from turnfsm.mapping.schemas import to_schema_json
from turnfsm.mapping.settings import ToolSpec
from turnfsm.mapping.text import describe, well_formed

_LONGEST_COMPLAINT = 1000
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_LATER_SECTIONS = re.compile(r"\n(?:Raises|Returns|Yields|Examples?):")


@frozen
class Function:
    """What is the same for every use of one `def` that has the same arguments bound."""

    spec: ToolSpec
    model: type[pydantic.BaseModel]
    bound: frozenset[str]
    yields: bool

    def call(self, function: Callable[..., Any], args: dict[str, Any]) -> partial[Any]:
        if hidden := self.bound & args.keys():  # **kwargs would let the model override it
            raise ValueError(f"there is no argument {min(hidden)!r}")
        values = self._validated(args)
        bound = inspect.signature(function).bind_partial()
        bound.apply_defaults()  # the function's own objects, where pydantic would copy them
        for name, field in self.model.model_fields.items():
            assert field.alias
            if field.alias in args or isinstance(bound.arguments[field.alias], FieldInfo):
                bound.arguments[field.alias] = getattr(values, name)
        kinds = {name: p.kind for name, p in bound.signature.parameters.items()}
        by_place = [v for k, v in bound.arguments.items() if kinds[k] is Parameter.POSITIONAL_ONLY]
        # By name where it can be, which is how a decorator looks for an argument.
        by_name = {k: v for k, v in bound.arguments.items() if kinds[k] in _NAMED}
        return partial(function, *by_place, **by_name, **(values.model_extra or {}))

    def _validated(self, args: dict[str, Any]) -> pydantic.BaseModel:
        while True:
            try:
                return self.model.model_validate_json(json.dumps(args))
            except pydantic.ValidationError as error:
                faults = error.errors(include_url=False)
            if not sum(_parse_string_at(args, fault["loc"]) for fault in faults):
                told = (f"at {'.'.join(map(str, f['loc']))}, {f['msg']}" for f in faults[:20])
                raise ValueError("; ".join(told)[:_LONGEST_COMPLAINT])


def _parse_string_at(holder: Any, path: tuple[int | str, ...]) -> bool:
    """Models often write an object or a list as a string of JSON."""
    for step in path:
        with contextlib.suppress(LookupError, TypeError):  # a step may name a union's member
            if not isinstance(value := holder[step], str):
                holder = value
                continue
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(parsed := json.loads(value), dict | list):
                    holder[step] = parsed
                    return True
            break
    return False


# Weak, so that a closure made for one request does not outlive it.
_KNOWN: WeakKeyDictionary[Callable[..., Any], dict[object, Function]] = WeakKeyDictionary()


def is_known(function: Callable[..., Any]) -> bool:
    definition = _unwrapped(function)[0]
    return inspect.isfunction(definition) and definition in _KNOWN


def inspect_function(function: Callable[..., Any]) -> Function:
    definition, owner, positional, keywords = _unwrapped(function)
    known = _KNOWN.setdefault(definition, {}) if inspect.isfunction(definition) else {}
    name = getattr(owner, "__name__", type(owner).__name__)
    texts = (inspect.getdoc(holder) for holder in (owner, definition) if holder.__doc__)
    description = well_formed(next((text for text in texts if text), ""))
    key = (name, description, positional, keywords, str(getattr(owner, "__signature__", "")))
    if key not in known:
        try:
            model = _arguments_model(function, definition, keywords, description)
            schema = to_schema_json({**model.model_json_schema(), "title": name}, name)
        except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
            raise invalid(f"The tool {name!r} has no JSON Schema: {describe(error)}") from None
        yields = inspect.isgeneratorfunction(definition) or inspect.isasyncgenfunction(definition)
        known[key] = Function(ToolSpec(name, description, schema), model, keywords, yields)
    return known[key]


def _unwrapped(function: Any) -> tuple[Any, Any, int, frozenset[str]]:
    """Its `def`, what it is named after, and the arguments that are bound by place and by name."""
    positional, keywords = 0, frozenset[str]()
    owner = None
    for _ in range(100):  # a mock has a `__wrapped__` of every `__wrapped__`
        if isinstance(function, partial):
            positional += len(function.args)
            function, keywords, owner = function.func, keywords.union(function.keywords), None
            continue
        owner = function if owner is None else owner
        if inspect.ismethod(function):
            function, positional = function.__func__, positional + 1
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif not inspect.isroutine(function):
            function = function.__call__
        else:
            break
    return function, owner, positional, keywords


def _arguments_model(
    function: Callable[..., Any], definition: Any, hidden: frozenset[str], docstring: str
) -> type[pydantic.BaseModel]:
    every = inspect.signature(function).parameters.values()
    shown = [
        p for p in every if p.name not in hidden and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    # Only these are resolved: the other annotations may be imported just for type checking.
    written = {p.name: p.annotation for p in shown if p.annotation is not p.empty}
    scope = getattr(definition, "__globals__", {})
    hints = get_type_hints(SimpleNamespace(__annotations__=written), scope, include_extras=True)
    documented = _documented(docstring)
    # Under aliases, since pydantic keeps names such as "schema" and "_id" for itself.
    fields: dict[str, Any] = {
        f"field_{index}": (
            _described(hints.get(p.name, Any), p.name, documented.get(p.name)),
            ... if p.default is p.empty else p.default,
        )
        for index, p in enumerate(shown)
    }
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in every)
    config = pydantic.ConfigDict(extra="allow" if open_ended else "forbid")
    return pydantic.create_model("Arguments", __config__=config, **fields)


def _documented(docstring: str) -> dict[str, str | None]:
    if docstring.startswith("Args:\n") and docstring[6:7] != " ":  # its indent was taken for margin
        docstring = docstring.replace("\n", "\n    ")
    try:
        found = docstring_parser.parse(f"Tool.\n\n{_LATER_SECTIONS.split(docstring)[0]}").params
    except Exception:  # a docstring is free text, and all of it is sent anyway
        return {}
    return {name.strip(): p.description for p in found for name in p.arg_name.split(",")}


def _described(hint: Any, name: str, documented: str | None) -> Any:
    """The host's own `Field` comes later, and so wins."""
    kind, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    members = get_args(kind) if get_origin(kind) is Union else ()
    inner = [note for member in members for note in getattr(member, "__metadata__", ())]
    description = next((note for note in (*notes, *inner) if isinstance(note, str)), documented)
    first = pydantic.Field(description=description) if description else pydantic.Field()
    return Annotated[kind, first, *notes, pydantic.Field(alias=name)]

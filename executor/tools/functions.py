"""A typed function as a tool: its schema, and its arguments as the annotated types."""

import contextlib
import inspect
import json
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints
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


@frozen
class Function:
    """What is the same for every use of one `def` that has the same arguments bound."""

    spec: ToolSpec
    model: type[pydantic.BaseModel]
    bound: frozenset[str]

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
        return partial(function, *bound.args, **bound.kwargs, **(values.model_extra or {}))

    def _validated(self, args: dict[str, Any]) -> pydantic.BaseModel:
        try:
            return self.model.model_validate(args)
        except pydantic.ValidationError as error:
            faults = error.errors(include_url=False)
        mended = dict(args)
        for name in {str(fault["loc"][0]) for fault in faults if fault["loc"]}:
            # Models often write an object or a list as a string of JSON.
            if isinstance(text := args.get(name), str) and text.lstrip().startswith(("{", "[")):
                with contextlib.suppress(ValueError, RecursionError):
                    mended[name] = json.loads(text)
        if mended != args:
            return self._validated(mended)
        told = "; ".join(f"at {'.'.join(map(str, f['loc']))}, {f['msg']}" for f in faults[:20])
        raise ValueError(told[:_LONGEST_COMPLAINT])


# Weak, so that a closure made for one request does not outlive it.
_KNOWN: WeakKeyDictionary[Callable[..., Any], dict[object, Function]] = WeakKeyDictionary()


def is_known(function: Callable[..., Any]) -> bool:
    definition = _unwrapped(function)[0]
    return inspect.isfunction(definition) and definition in _KNOWN


def inspect_function(function: Callable[..., Any]) -> Function:
    definition, owner, positional, keywords = _unwrapped(function)
    known = _KNOWN.setdefault(definition, {}) if inspect.isfunction(definition) else {}
    name = getattr(owner, "__name__", type(owner).__name__)
    description = well_formed(inspect.getdoc(definition if definition.__doc__ else owner) or "")
    key = (name, description, positional, keywords)
    if key not in known:
        try:
            model = _arguments_model(function, definition, keywords, description)
            schema = to_schema_json({**model.model_json_schema(), "title": name}, name)
        except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
            raise invalid(f"The tool {name!r} has no JSON Schema: {describe(error)}") from None
        known[key] = Function(ToolSpec(name, description, schema), model, keywords)
    return known[key]


def _unwrapped(function: Any) -> tuple[Any, Any, int, frozenset[str]]:
    """Its `def`, what it is named after, and the arguments that are bound by place and by name."""
    positional, keywords = 0, frozenset[str]()
    while isinstance(function, partial):
        positional, keywords = positional + len(function.args), keywords.union(function.keywords)
        function = function.func
    owner = function
    if not (inspect.isroutine(function) or hasattr(function, "__wrapped__")):
        function = function.__call__
    if inspect.ismethod(function):
        function, positional = function.__func__, positional + 1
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
    scope = getattr(inspect.unwrap(definition), "__globals__", {})
    hints = get_type_hints(SimpleNamespace(__annotations__=written), scope, include_extras=True)
    documented = {p.arg_name: p.description for p in docstring_parser.parse(docstring).params}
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


def _described(hint: Any, name: str, documented: str | None) -> Any:
    """The host's own `Field` comes later, and so wins."""
    kind, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    description = next((note for note in notes if isinstance(note, str)), documented)
    first = pydantic.Field(description=description) if description else pydantic.Field()
    return Annotated[kind, first, *notes, pydantic.Field(alias=name)]

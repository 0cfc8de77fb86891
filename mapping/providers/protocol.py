"""What building a request has in common on every protocol."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, ClassVar

import msgspec
from attrs import evolve
from msgspec.structs import replace

from turnfsm.fsm.causes import Failure
from turnfsm.fsm.messages import Attachment, Call, Message
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.providers.errors import NoSuchField
from turnfsm.mapping.providers.reader import Reader
from turnfsm.mapping.settings import AgentSpec, Extras, ToolSpec

Item = dict[str, Any]

LEFT_OUT = "[left out: the model provider refused it]"
_GO_ON = Message("notice", ("(Continue.)",))
_SUMMARY_INTRO = "The conversation began earlier. This is a summary of it so far:"


class Protocol(ABC):
    """One API, as one model speaks it."""

    api: ClassVar[str]
    # What we add to a request unasked, and can do without.
    dispensable: ClassVar[tuple[str, ...]] = ()
    lacks: ClassVar[tuple[str, ...]] = ()  # settings that the API has no place for
    tool_name: ClassVar[re.Pattern[str]] = re.compile("[a-zA-Z0-9_-]{1,64}")

    def __init__(self, model: str) -> None:
        self.model = model
        self._refused: set[str] = set()

    def request(self, agent: AgentSpec, messages: Sequence[Message]) -> bytes:
        body = self._body(self._with_aliases(agent), messages)
        return msgspec.json.encode(_merged(body, agent.extras.extra_body))

    def headers(self, extras: Extras) -> Mapping[str, str]:
        return extras.extra_headers

    def check(self, extras: Extras, messages: Sequence[Message]) -> None:
        """Raises for what the host asks now. Earlier turns may come from an API that took more."""
        for name in self.lacks:
            if getattr(extras, name) is not None:
                raise invalid(f"The setting {name!r} cannot be sent with api={self.api!r}.")
        for message in takewhile(lambda m: m.role != "assistant", reversed(messages)):
            for attachment in message.attachments:
                if not message.left_out and (refusal := self.refusal(attachment)):
                    raise invalid(refusal)

    def adapt(self, failure: Failure) -> bool:
        """Whether the server has refused a field of our own, which will not be sent again."""
        if not isinstance(failure, NoSuchField):
            return False
        self._refused |= (named := set(filter(failure.names, self.dispensable)))
        return bool(named)

    @abstractmethod
    def reader(self, agent: AgentSpec) -> Reader: ...

    @abstractmethod
    def refusal(self, attachment: Attachment) -> str | None:
        """Why this cannot be sent, if it cannot."""

    @abstractmethod
    def _body(self, agent: AgentSpec, messages: Sequence[Message]) -> Item: ...

    @abstractmethod
    def _items(self, message: Message) -> Iterable[Item]:
        """A message, and then its calls' results."""

    def _history(self, messages: Iterable[Message], *first: Item) -> msgspec.Raw:
        key, encoded = (self.api, self.model), [msgspec.json.encode(item) for item in first]
        for message in messages:
            if key not in message.encodings:
                items = list(self._items(self._sendable(message)))
                message.encodings[key] = msgspec.json.encode(items)[1:-1]
            encoded.append(message.encodings[key])
        return msgspec.Raw(b"[%b]" % b",".join(filter(None, encoded)))

    def _alias(self, name: str) -> str:
        """For a name that the API refuses. A host's tool can have one, or a model's call."""
        if self.tool_name.fullmatch(name):
            return name
        digest = hashlib.sha256(name.encode()).hexdigest()[:8]
        return re.sub("^[0-9-]|[^a-zA-Z0-9_-]", "_", name)[:55] + f"_{digest}"

    def _real_names(self, agent: AgentSpec) -> dict[str, str]:
        return {alias: t.name for t in agent.tools if (alias := self._alias(t.name)) != t.name}

    def _with_aliases(self, agent: AgentSpec) -> AgentSpec:
        if not self._real_names(agent):
            return agent
        tools = tuple(evolve(tool, name=self._alias(tool.name)) for tool in agent.tools)
        choice = agent.extras.tool_choice
        choice = self._alias(choice) if isinstance(choice, str) else choice
        return evolve(agent, tools=tools, extras=replace(agent.extras, tool_choice=choice))

    def _is_own(self, message: Message) -> bool:
        """Whether the reply's ids and opaque parts are good here."""
        return message.origin is not None and message.origin.api == self.api

    def _opaque(self, message: Message) -> Any:
        opaque = message.origin and self._is_own(message) and message.origin.opaque
        return json.loads(opaque) if opaque else None

    def _call_id(self, message: Message, call: Call) -> str:
        if call.provider_id and self._is_own(message):
            return call.provider_id
        return hashlib.sha256(call.id.encode()).hexdigest()[:9]  # the one form that Mistral takes

    def _sendable(self, message: Message) -> Message:
        """With a note in the place of whatever cannot go."""

        def checked(part: str | Attachment) -> str | Attachment:
            if isinstance(part, str):
                return part
            if message.attachments_left_out:
                return LEFT_OUT
            if (message.role == "assistant" and part in message.parts) or self.refusal(part):
                return f"[left out, as this API cannot take it: {part.name or part.mime_type}]"
            return part

        def told(call: Call) -> Call:
            if call.left_out:
                return replace(call, report=f"{call.status}: {LEFT_OUT}", attachments=())
            result = Message("user", (call.report, *map(checked, call.attachments)))
            return replace(call, report=result.text, attachments=tuple(result.attachments))

        parts = tuple(map(checked, message.parts))
        if message.role == "summary":
            parts = (f"{_SUMMARY_INTRO}\n{message.text}",)
        return replace(message, parts=parts, calls=tuple(map(told, message.calls)))


def each_prompted(messages: Iterable[Message], *, only_calls: bool) -> list[Message]:
    """Joins a reply to words that are just before it, and gives a first reply a prompt."""
    sent: list[Message] = []
    for message in messages:
        if message.role == "assistant" and (message.calls or not only_calls):
            while sent and sent[-1].role == "assistant" and not sent[-1].calls:
                message = replace(message, parts=(*sent.pop().parts, *message.parts))
            sent = sent or [_GO_ON]
        sent.append(message)
    return sent


def present(**fields: Any) -> Item:
    return {name: value for name, value in fields.items() if value is not None}


def user_item(parts: Sequence[str | Attachment], block: Callable[[str | Attachment], Item]) -> Item:
    """A user's message as OpenAI's APIs have it: a string, unless it has attachments."""
    if all(isinstance(part, str) for part in parts):
        return {"role": "user", "content": Message("user", tuple(parts)).text}
    return {"role": "user", "content": [block(part) for part in parts]}


def function_of(tool: ToolSpec) -> Item:
    """A tool as OpenAI's APIs declare it. They need both of these keys."""
    parameters = {"type": "object", "properties": {}, **json.loads(tool.schema)}
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def _merged(ours: Item, extra: Item) -> Item:
    """The host's fields win, and None takes one of ours away."""
    merged = dict(ours)
    for name, value in extra.items():
        both = isinstance(value, dict) and isinstance(ours.get(name), dict)
        merged[name] = _merged(ours[name], value) if both else value
    return {name: value for name, value in merged.items() if value is not None or name not in ours}

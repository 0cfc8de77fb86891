"""The services that the scripted model can play: each one's stream, rules and form of error."""

import json
from collections.abc import Callable
from typing import Literal

from attrs import frozen

from turnfsm.executor.testing import imitators, rules
from turnfsm.executor.testing.dialects import Chat, Dialect, Gemini, Responses
from turnfsm.executor.testing.request import Api, Refusal

ServiceName = Literal[
    "deepseek", "gemini-openai", "kimi", "llama.cpp", "mistral", "openai-reasoning", "openrouter"
]

_GOOGLE_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def _google_error(refusal: Refusal) -> object:
    status = _GOOGLE_STATUSES.get(refusal.status, "UNKNOWN")
    return {"error": {"code": refusal.status, "message": str(refusal), "status": status}}


def _openai_error(refusal: Refusal) -> object:
    kind = "invalid_request_error" if refusal.status < 500 else "server_error"
    fields = {"type": kind, "param": refusal.param, "code": refusal.code}
    return {"error": {"message": str(refusal), **fields}}


def _mistral_error(refusal: Refusal) -> object:
    detail = {"type": refusal.code, "loc": ["body", refusal.param], "msg": str(refusal)}
    message = {"detail": [detail]} if refusal.status == 422 else str(refusal)
    return {"object": "error", "message": message, "type": "invalid_request_error", "param": None}


def _openrouter_error(refusal: Refusal) -> object:
    metadata = {"raw": json.dumps(_openai_error(refusal)), "provider_name": "Scripted"}
    error = {"message": "Provider returned error", "code": refusal.status, "metadata": metadata}
    return {"error": error}


@frozen
class Service:
    dialect: type[Dialect]
    rules: tuple[rules.Rule, ...]
    error_body: Callable[[Refusal], object] = _openai_error
    ignores_unknown: bool = False  # fields that are not in the API's types


_RESPONSES = (rules.responses, rules.responses_items)
_USUAL: dict[Api, Service] = {
    "gemini": Service(Gemini, (rules.gemini,), _google_error),
    "chat": Service(Chat, (rules.chat, rules.reasoning_model_by_name)),
    "responses": Service(Responses, (*_RESPONSES, rules.reasoning_model_by_name)),
}
_DEEPSEEK = Service(imitators.ThinkingAloud, (rules.chat, imitators.deepseek), ignores_unknown=True)
_OTHERS: dict[ServiceName, dict[Api, Service]] = {
    "deepseek": {"chat": _DEEPSEEK},
    "kimi": {"chat": _DEEPSEEK},
    "gemini-openai": {
        "chat": Service(
            imitators.GeminiChat,
            (rules.chat, imitators.gemini_chat),
            lambda refusal: [_google_error(refusal)],
            ignores_unknown=True,
        )
    },
    "llama.cpp": {
        "chat": Service(
            imitators.ThinkingAloud, (rules.chat, imitators.alternating_roles), ignores_unknown=True
        ),
        "responses": Service(imitators.LlamaResponses, (rules.responses,), ignores_unknown=True),
    },
    "mistral": {
        "chat": Service(
            imitators.Mistral, (rules.chat, imitators.mistral), _mistral_error, ignores_unknown=True
        )
    },
    "openai-reasoning": {
        "chat": Service(Chat, (rules.chat, rules.reasoning_model)),
        "responses": Service(Responses, (*_RESPONSES, rules.reasoning_model)),
    },
    "openrouter": {
        "chat": Service(
            imitators.OpenRouter,
            (rules.chat, imitators.openrouter),
            _openrouter_error,
            ignores_unknown=True,
        )
    },
}


def services_named(name: ServiceName | None) -> dict[Api, Service]:
    if name is not None and name not in _OTHERS:
        raise ValueError(f"There is no service {name!r}. There are: {', '.join(_OTHERS)}.")
    return _USUAL | _OTHERS[name] if name else _USUAL

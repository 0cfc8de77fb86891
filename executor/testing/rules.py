"""What Google's and OpenAI's services refuse in a well-typed request, in their own words."""

import re
from collections.abc import Callable
from itertools import pairwise

from turnfsm.executor.testing.ledger import Ledger
from turnfsm.executor.testing.request import Item, ModelRequest, Refusal

Rule = Callable[[ModelRequest, Ledger], None]

_PLACEHOLDERS = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
_ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
_FEWEST_OUTPUT_TOKENS = 16


def gemini(request: ModelRequest, ledger: Ledger) -> None:
    _gemini_settings(request)
    contents, version = request.history, gemini_version(request.model)
    if not contents:
        raise Refusal("* GenerateContentRequest.contents: contents is not specified")
    if contents[-1].get("role") == "model" and not _parts(contents[-1], "functionCall"):
        raise Refusal("Requests ending with a model turn are not supported.")
    turn_start = 0
    for index, content in enumerate(contents):
        parts = content.get("parts")
        if content.get("role", "user") not in ("user", "model"):
            raise Refusal("Please use a valid role: user, model.")
        if not parts or not all(any(part.values()) for part in parts):
            raise Refusal(f"* GenerateContentRequest.contents[{index}].parts: must not be empty.")
        if content.get("role") != "model" and not _parts(content, "functionResponse"):
            turn_start = index
    for index, (before, content) in enumerate(pairwise([{"role": "model"}, *contents, {}])):
        _gemini_order(before, content)
        if version < 3 and any("parts" in part for part in _parts(content, "functionResponse")):
            raise Refusal("Multimodal function responses are not supported for this model.")
        calls = [part for part in content.get("parts", ()) if "functionCall" in part]
        if calls and index >= turn_start and version >= 3:
            require_signature(calls[0].get("thoughtSignature"))
        for signature in _parts(content, "thoughtSignature"):
            check_signature(str(signature), ledger)


def gemini_version(model: str) -> float:
    stated = re.search(r"gemini-(\d+(?:\.\d+)?)", model)
    return float(stated[1]) if stated else 3


def require_signature(signature: object) -> None:
    if not signature:
        raise Refusal("Function call is missing a thought_signature in functionCall parts.")


def check_signature(signature: str, ledger: Ledger) -> None:
    if signature not in _PLACEHOLDERS and not ledger.has_sealed(signature):
        raise Refusal("Corrupted thought signature.")


def _gemini_order(before: Item, content: Item) -> None:
    calls, answers = _parts(before, "functionCall"), _parts(content, "functionResponse")
    if answers and not calls:
        rule = "function response turn comes immediately after a function call turn"
    elif sorted(map(_name_and_id, calls)) != sorted(map(_name_and_id, answers)):
        rule = (
            "the number of function response parts is equal to the number of function call parts "
            "of the function call turn"
        )
    elif _parts(content, "functionCall") and before.get("role") == "model":
        rule = (
            "function call turn comes immediately after a user turn or after a function response "
            "turn"
        )
    else:
        return
    raise Refusal(f"Please ensure that {rule}.")


def _gemini_settings(request: ModelRequest) -> None:
    tools = request.body.get("tools", ())
    names = [f.get("name", "") for tool in tools for f in tool.get("functionDeclarations", ())]
    for index, name in enumerate(names):
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}", name):
            raise Refusal(f"* tools[0].function_declarations[{index}].name: Invalid function name.")
        if name in names[:index]:
            raise Refusal(f"Duplicate function declaration found: {name}")
    thinking = request.body.get("generationConfig", {}).get("thinkingConfig", {})
    level, version = thinking.get("thinkingLevel", "").upper(), gemini_version(request.model)
    if level and version < 3:
        raise Refusal("Thinking level is not supported for this model.")
    if level == "MINIMAL" and (version >= 3.7 or "pro" in request.model):
        raise Refusal("Thinking level MINIMAL is not supported for this model.")
    if thinking.get("thinkingBudget") == 0 and "pro" in request.model:
        raise Refusal("Budget 0 is invalid. This model only works in thinking mode.")


def _parts(content: Item, kind: str) -> list[Item]:
    return [part[kind] for part in content.get("parts", ()) if kind in part]


def _name_and_id(call: Item) -> tuple[str, str]:
    return call.get("name", ""), call.get("id", "")


def chat(request: ModelRequest, ledger: Ledger) -> None:
    _openai_tools(request)
    if not request.body["messages"]:
        raise Refusal("Invalid 'messages': empty array.", "messages", "empty_array")
    waiting: list[str] = []
    messages: list[Item] = [*request.body["messages"], {"role": "the end"}]
    for index, message in enumerate(messages):
        place = f"messages[{index}]"
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                rule = "must be a response to a preceding message with 'tool_calls'"
                raise Refusal(f"Invalid parameter: messages with role 'tool' {rule}.", place)
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            rule = "must be followed by tool messages responding to each 'tool_call_id'"
            raise Refusal(f"An assistant message with 'tool_calls' {rule}: {waiting}.", "messages")
        waiting = [call["id"] for call in message.get("tool_calls", ())]
        if len(set(waiting)) < len(waiting) or not all(waiting):
            raise Refusal(f"Invalid '{place}.tool_calls': an id is empty or repeated.", place)
        if message["role"] == "assistant" and message.get("content") is None and not waiting:
            raise Refusal("Invalid value for 'content': expected a string, got null.", place)
        for call in message.get("tool_calls", ()):
            _openai_name(call["function"]["name"], f"{place}.tool_calls")


def responses(request: ModelRequest, ledger: Ledger) -> None:
    _openai_tools(request)
    if request.body.get("max_output_tokens", _FEWEST_OUTPUT_TOKENS) < _FEWEST_OUTPUT_TOKENS:
        message = f"Invalid 'max_output_tokens': expected a value >= {_FEWEST_OUTPUT_TOKENS}."
        raise Refusal(message, "max_output_tokens", "integer_below_min_value")
    waiting: set[str] = set()
    for index, item in enumerate(request.history):
        if item.get("type") == "function_call":
            _openai_name(item["name"], f"input[{index}].name")
            if not item["call_id"] or item["call_id"] in waiting:
                raise Refusal(f"Invalid 'input[{index}].call_id': empty or repeated.", "input")
            waiting.add(item["call_id"])
        elif item.get("type") == "function_call_output":
            if item["call_id"] not in waiting:
                message = "No tool call found for function call output with call_id"
                raise Refusal(f"{message} {item['call_id']}.", "input")
            waiting.remove(item["call_id"])
    if waiting:
        raise Refusal(f"No tool output found for function call {min(waiting)}.", "input")


def responses_items(request: ModelRequest, ledger: Ledger) -> None:
    """OpenAI looks up by its id an item that it cannot read from the request."""
    seen = set()
    for index, (item, following) in enumerate(pairwise([*request.history, {"role": "user"}])):
        kind, given = item.get("type", "message"), item.get("id")
        prefix = "" if ledger.is_trusting else _ID_PREFIXES.get(kind, "")
        if given and not given.startswith(prefix):
            message = f"Invalid 'input[{index}].id': expected an ID that begins with '{prefix}'."
            raise Refusal(message, f"input[{index}].id", "invalid_value")
        if given and given in seen:
            raise Refusal(f"Duplicate item found with id {given}.", "input")
        seen.add(given)
        if sealed := item.get("encrypted_content"):
            if not ledger.has_sealed(sealed):
                message = f"The encrypted content for item {given} could not be verified."
                raise Refusal(message, code="invalid_encrypted_content")
        elif kind in ("reasoning", "item_reference") and not ledger.has_stored(given):
            advice = "Items are not persisted when `store` is set to false."
            raise Refusal(f"Item with id '{given}' not found. {advice}", "input", status=404)
        if kind == "reasoning" and following.get("role") == "user":
            fault = "was provided without its required following item"
            raise Refusal(f"Item '{given}' of type 'reasoning' {fault}.", "input")


def reasoning_model(request: ModelRequest, ledger: Ledger) -> None:
    body = request.body
    if "max_tokens" in body:
        message = "Unsupported parameter: 'max_tokens' is not supported with this model."
        advice = "Use 'max_completion_tokens' instead."
        raise Refusal(f"{message} {advice}", "max_tokens", "unsupported_parameter")
    effort = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort") or "none"
    for name in ("temperature", "top_p"):
        if body.get(name, 1) != 1 and effort != "none":
            message = f"Unsupported parameter: '{name}' is not supported with this model."
            raise Refusal(message, name, "unsupported_parameter")


def reasoning_model_by_name(request: ModelRequest, ledger: Ledger) -> None:
    if re.match(r"o\d|gpt-[5-9]", request.model):
        reasoning_model(request, ledger)


def _openai_tools(request: ModelRequest) -> None:
    tools = request.body.get("tools", ())
    for index, tool in enumerate(tools):
        if tool["type"] == "function":
            _openai_name(tool.get("function", tool)["name"], f"tools[{index}].name")
    for name in ("tool_choice", "parallel_tool_calls"):
        if name in request.body and not tools and request.api == "chat":
            raise Refusal(f"'{name}' is only allowed when 'tools' are specified.", name)


def _openai_name(name: str, place: str) -> None:
    if not re.fullmatch(pattern := "[a-zA-Z0-9_-]{1,64}", name):
        raise Refusal(f"Invalid '{place}': expected a string that matches '{pattern}'.", place)

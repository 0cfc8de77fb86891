"""One model call's stream events in, triggers out."""

import contextlib
import json

from attrs import frozen
from openai.types import CompletionUsage
from openai.types.responses import (
    Response,
    ResponseFunctionToolCall,
    ResponseOutputItem,
    ResponseStreamEvent,
)

from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.tool_call import Outcome, ToolCall
from turnfsm.fsm.turn import Failure, Turn
from turnfsm.mapping import errors
from turnfsm.mapping.openai_agents.items import (
    Item,
    assistant_text,
    resendable_item,
    tool_output,
)
from turnfsm.mapping.results import failed, for_model
from turnfsm.mapping.usage import Tokens, add_call


@frozen
class Requested:
    call: ToolCall
    provider_id: str
    fault: Outcome | None  # if its arguments are not even a JSON object


class ReplyMapper:
    def __init__(self, turn: Turn, model: str, failed_attempt: "ReplyMapper | None") -> None:
        self._shown_before: str = failed_attempt.shown if failed_attempt else ""
        self._streamed: list[ResponseOutputItem] = []
        self.calls: list[Requested] = []
        self._turn = turn
        self._model = model
        self._text: list[str] = []
        self._response: Response | None = None
        self._output: list[Item] = []

    @property
    def text(self) -> str:
        return "".join(self._text)

    @property
    def shown(self) -> str:
        return self.text or self._shown_before

    def feed(self, event: ResponseStreamEvent) -> None:
        match event.type:
            case "response.output_text.delta":
                self._say(event.delta)
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                if event.delta:
                    self._turn.fire("reasoning", event.delta)
            case "response.completed" | "response.incomplete" | "response.failed":
                self._response = event.response
                self._count(event.response)
                if failure := _failure_of(event.response):
                    raise failure
            case "response.output_item.done":
                self._streamed.append(event.item)
            case "error":
                raise errors.in_stream({"message": event.message, "code": event.code})

    def finish(self, history: list[Item], *, structured: bool) -> None:
        """Calls are announced only now, so that a reply that fails midway has none."""
        if self._response is None:
            raise errors.unfinished(None)
        self._response.output = self._response.output or self._streamed  # some gateways omit it
        if not self._text:
            self._say(self._response.output_text)
        taken = {item.get("call_id") for item in history}
        for output in self._response.output:
            item = resendable_item(output.model_dump(exclude_none=True, warnings=False))
            self._output.append(item)
            if output.type == "function_call":
                self._announce(output, item, taken)
            elif output.type == "compaction":
                self._turn.fire("compacting")
                self._turn.fire("compacted", "", self._model, [dict(item)])
        if structured and not self.calls:
            with contextlib.suppress(ValueError):
                value = json.loads(self.text)
                self._turn.structured_output = value if isinstance(value, dict) else None

    def items(self) -> list[Item]:
        """What to remember of this reply. Every call must have completed by now."""
        if not (self._output and (self._text or self.calls)):  # reasoning cannot stand alone
            compactions = [item for item in self._output if item["type"] == "compaction"]
            return [*compactions, assistant_text(self.shown)] if self.shown else compactions
        outcomes = [(asked.provider_id, asked.call.outcome) for asked in self.calls]
        return self._output + [tool_output(key, for_model(o)) for key, o in outcomes if o]

    def count_unreported(self, usage: CompletionUsage | None) -> None:
        """The SDK passes on a Chat stream's usage only if the stream ends well."""
        if usage and self._response is None:
            given, made = usage.prompt_tokens_details, usage.completion_tokens_details
            self._bill(
                input=usage.prompt_tokens,
                cached=given.cached_tokens if given else 0,
                output=usage.completion_tokens,
                reasoning=made.reasoning_tokens if made else 0,
                total=usage.total_tokens,
            )

    def _say(self, text: str) -> None:
        if text:
            self._text.append(text)
            self._turn.say(text)

    def _announce(self, output: ResponseFunctionToolCall, item: Item, taken: set[object]) -> None:
        args = None
        with contextlib.suppress(ValueError, RecursionError):
            args = json.loads(output.arguments or "{}")
        fault = None
        if not isinstance(args, dict):
            args, fault = {}, failed(f"The arguments are no JSON object: {output.arguments[:1000]}")
        if not (call := self._turn.call(output.name, args)):
            self._output.pop()
            return
        if not output.call_id or output.call_id in taken:
            item["call_id"] = call.call_id
        if fault or not output.arguments:  # a provider would refuse to read them back
            item["arguments"] = "{}"
        taken.add(item["call_id"])
        self.calls.append(Requested(call, item["call_id"], fault))

    def _count(self, response: Response) -> None:
        if usage := response.usage:
            # Servers that only imitate the API leave out the details.
            given, made = usage.input_tokens_details, usage.output_tokens_details
            self._bill(
                input=usage.input_tokens,
                cached=given.cached_tokens if given else 0,
                output=usage.output_tokens,
                reasoning=made.reasoning_tokens if made else 0,
                total=usage.total_tokens,
            )

    def _bill(self, **counts: int | None) -> None:
        tokens = Tokens(**{name: count or 0 for name, count in counts.items()})
        self._turn.usage = add_call(self._turn.usage, tokens, self._model)


def _failure_of(response: Response) -> Failure | None:
    if response.error:
        return errors.in_stream(dict(response.error))
    if response.status in ("incomplete", "failed"):
        details = response.incomplete_details
        return errors.unfinished((details and details.reason) or response.status)
    for output in response.output or ():
        for part in output.content if output.type == "message" else ():
            if part.type == "refusal":
                return Failure(ErrorCode.CONTENT_BLOCKED, part.refusal, rejected=True)
    return None

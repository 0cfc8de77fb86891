"""Holds a turn's answer to its schema, and sends back what does not fit."""

from attrs import evolve
from msgspec.structs import replace

from turnfsm.fsm.causes import Failure
from turnfsm.fsm.entries import Answered, Steered
from turnfsm.fsm.events import ErrorCode, ToolCallStatus
from turnfsm.fsm.messages import Call
from turnfsm.fsm.turn import Turn, TurnTrigger
from turnfsm.mapping import output
from turnfsm.mapping.settings import AgentSpec, OutputSpec


class Answers:
    def __init__(self, spec: OutputSpec, turn: Turn, retries: int, *, by_tool: bool) -> None:
        self._spec = spec
        self._turn = turn
        self._retries = retries
        self._by_tool = by_tool
        self._misfits = 0

    def asking(self, agent: AgentSpec) -> AgentSpec:
        """The agent, as the model must see it to give such an answer."""
        extras = agent.extras
        if not self._by_tool:
            return evolve(agent, extras=replace(extras, response_schema=self._spec.schema))
        if extras.tool_choice == "required" and agent.tools:  # which `finish` must not satisfy
            return agent
        if extras.tool_choice == "none":
            extras = replace(extras, tool_choice=output.FINISH)
        return evolve(agent, tools=(*agent.tools, output.finish_tool(self._spec)), extras=extras)

    def take_text(self, text: str) -> bool:
        """False if the model must try again, and its words are to be withdrawn."""
        try:
            self._turn.output = output.read(self._spec, text)
        except ValueError as error:
            self._try_again(str(error))
            notice = output.correction(self._spec, text, str(error), by_tool=self._by_tool)
            self._turn.fire(TurnTrigger.STEER, Steered(notice))
            return False
        return True

    def take_call(self, call: Call, fault: str | None) -> bool:
        """False if it is an ordinary call."""
        if not (self._by_tool and call.name == output.FINISH):
            return False
        try:
            if fault:
                raise ValueError(fault)
            self._turn.output = output.read(self._spec, call.arguments)
        except ValueError as error:
            self._turn.fire(TurnTrigger.OUTPUT, Answered(call.id, ToolCallStatus.ERROR, str(error)))
            self._try_again(str(error))
        else:
            taken = Answered(call.id, ToolCallStatus.SUCCESS, "The answer was taken.")
            self._turn.fire(TurnTrigger.OUTPUT, taken)
        return True

    def _try_again(self, complaint: str) -> None:
        self._misfits += 1
        if self._misfits > self._retries:
            tried = f"The model was asked {self._misfits} times (Limits.output_retries)."
            raise Failure(ErrorCode.INVALID_OUTPUT, f"{complaint} {tried}")
        self._turn.fire(TurnTrigger.RETRY, complaint)

"""What Omnigent imports whenever it starts, so it loads no SDK."""

from typing import TYPE_CHECKING

from omnigent.harness_plugins import HarnessContribution

if TYPE_CHECKING:
    from omnigent.spec.types import AgentSpec

MODEL_VARIABLE = "HARNESS_TURNFSM_MODEL"


def get() -> HarnessContribution:
    return HarnessContribution(
        name="omnigent-turnfsm",
        valid_harnesses=frozenset({"turnfsm"}),
        harness_modules={"turnfsm": f"{__package__}.app"},
        model_env_keys={"turnfsm": MODEL_VARIABLE},
        spawn_env_builders={"turnfsm": f"{__name__}:spawn_env"},
    )


def spawn_env(spec: "AgentSpec", **folders: object) -> dict[str, str]:
    """The agent's model reaches the harness's process only through its environment."""
    return {MODEL_VARIABLE: spec.executor.model} if spec.executor.model else {}

"""The back end for the OpenAI Agents SDK. Needs the `openai` extra."""

try:
    import agents as _  # noqa: F401
except ImportError as error:
    advice = "In turnfsm's folder, run: pip install '.[openai]'"
    raise ImportError(f"OpenAIAgentsExecutor needs the openai-agents package. {advice}") from error

from turnfsm.executor.openai_agents.executor import OpenAIAgentsExecutor

__all__ = ["OpenAIAgentsExecutor"]

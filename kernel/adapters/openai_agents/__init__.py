"""OpenAI Agents SDK agents. Each run uses copies of the agents, whose models and tools are recorded."""

from .agent import from_openai_agents

__all__ = ["from_openai_agents"]

"""pydantic-ai agents, through capabilities that are added to each run."""

from .agent import from_pydantic_ai

__all__ = ["from_pydantic_ai"]

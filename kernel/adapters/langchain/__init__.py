"""LangChain's `create_agent`, with middleware at both ends that records its replies and calls."""

from .agent import from_langchain

__all__ = ["from_langchain"]

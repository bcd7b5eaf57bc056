"""An agent that lets a model answer each message and call tools."""

from .agent import Assistant

__all__ = ["Assistant"]

"""Models for `kernel.Assistant`. A provider's SDK is loaded only when its model is made."""

from .anthropic import Anthropic
from .base import (
    AssistantMessage,
    Message,
    Model,
    ModelError,
    Reply,
    Request,
    Stream,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from .openai import OpenAI
from .responses import OpenAIResponses
from .scripted import Scripted

__all__ = [
    "Anthropic",
    "AssistantMessage",
    "Message",
    "Model",
    "ModelError",
    "OpenAI",
    "OpenAIResponses",
    "Reply",
    "Request",
    "Scripted",
    "Stream",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "UserMessage",
]

"""Models for `kernel.Assistant`. A provider's SDK is loaded only when its model is made."""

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
from .scripted import Scripted

__all__ = [
    "AssistantMessage",
    "Message",
    "Model",
    "ModelError",
    "Reply",
    "Request",
    "Scripted",
    "Stream",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "UserMessage",
]

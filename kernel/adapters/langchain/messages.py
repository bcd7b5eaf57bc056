"""LangChain's messages, from the log's."""

import base64
from collections.abc import Iterable
from typing import Any

from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from ...core.values import Json
from ...models.base import UserMessage
from .. import past
from ..stored import Outcome

_SERIALIZER = JsonPlusSerializer()


def pack(value: object) -> Json:
    kind, data = _SERIALIZER.dumps_typed(value)
    return [kind, base64.b64encode(data).decode()]


def unpack(packed: Json) -> Any:
    return _SERIALIZER.loads_typed((packed[0], base64.b64decode(packed[1])))


def _content(message: UserMessage) -> Any:
    parts = [
        {"type": "image", "mime_type": each.media_type, "base64": each.to_json()["data"]}
        for each in message.images
    ]
    parts += [
        {
            "type": "file",
            "mime_type": each.media_type,
            "base64": each.to_json()["data"],
            "filename": each.name,
        }
        for each in message.files
    ]
    text = [{"type": "text", "text": message.text}] if message.text else []
    return text + parts if parts else message.text


def message_of(item: past.Item) -> Any:
    match item:
        case past.User():
            return HumanMessage(_content(item.message) if item.told is None else item.told)
        case past.Reply():
            return AIMessage(**item.native)
        case past.Said():
            return AIMessage(item.text)
    message = tool_message(item.id, item.name, item.outcome)
    return message if item.told is None else message.model_copy(update={"content": item.told})


def tool_message(id: str, name: str, outcome: Outcome) -> ToolMessage:
    status, content = "success" if outcome.kind == "completed" else "error", outcome.value
    if note := outcome.note:
        content = note + content if isinstance(content, str) else [{"type": "text", "text": note}, *content]
    return ToolMessage(content, tool_call_id=id, name=name, status=status)


def contents_of(messages: Iterable[Any]) -> dict[str, Json]:
    return {getattr(message, "tool_call_id", message.id): message.content for message in messages}

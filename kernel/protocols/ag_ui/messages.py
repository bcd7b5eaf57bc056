"""Replies as AG-UI's messages and interrupts, which are what the client makes of a run's events."""

import orjson

from ...core.records import Ask, File, Image
from ...core.values import Json
from ..chat.reply import Action, Words
from ..chat.stored import Exchange, Page
from ..chat.writing import Fields, about, as_text, given

# After a call's id, these are the ids of the message that makes it and of the one with its result.
CALL, RESULT = ":call", ":result"
_APPROVAL = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}


def messages(page: Page) -> list[Fields]:
    return [message for exchange in page.exchanges for message in _exchange(exchange)]


def interrupt(ask: Ask) -> Fields:
    metadata = about(ask)
    if ask.kind == "interaction":
        reason, schema = "input_required", ask.schema if isinstance(ask.schema, dict) else None
    else:
        reason = "tool_call" if ask.call_id else "confirmation"
        fields = _APPROVAL | given(editedArgs=ask.args_schema and {"type": "object"})
        schema = {"type": "object", "properties": fields, "required": ["approved"]}
    return given(
        id=ask.id,
        reason=reason,
        message=ask.prompt,
        toolCallId=ask.call_id,
        responseSchema=schema,
        expiresAt=metadata.pop("expiresAt", None),
        metadata=metadata or None,
    )


def _exchange(exchange: Exchange) -> list[Fields]:
    text = exchange.reply.record.input
    attached = [*map(_attached, exchange.images), *map(_attached, exchange.files)]
    content = [{"type": "text", "text": text}] * bool(text) + attached if attached else text
    found: list[Fields] = [{"id": exchange.message_id, "role": "user", "content": content}]
    for part in exchange.reply.parts:
        if isinstance(part, Words):
            role = "assistant" if part.kind == "text" else "reasoning"
            found.append({"id": part.id, "role": role, "content": part.text})
        elif isinstance(part, Action) and part.call is not None:
            function = {"name": part.call.name, "arguments": orjson.dumps(part.call.args).decode()}
            call = {"id": part.id, "type": "function", "function": function}
            found.append({"id": part.id + CALL, "role": "assistant", "toolCalls": [call]})
            if outcome := exchange.outcomes.get(part.id):
                found.append({"id": part.id + RESULT} | result(part, *outcome))
    return found


def result(action: Action, status: str, value: Json) -> Fields:
    return {
        "role": "tool",
        "toolCallId": action.id,
        "content": as_text(value),
        "metadata": {"status": status},
    }


def _attached(attached: Image | File) -> Fields:
    family = attached.media_type.partition("/")[0]
    return given(
        type=family if family in ("image", "audio", "video") else "document",
        source={"type": "data", "value": attached.to_json()["data"], "mimeType": attached.media_type},
        metadata={"filename": attached.name} if isinstance(attached, File) else None,
    )

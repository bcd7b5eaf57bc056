"""Replies as `UIMessage`s, which are what the client makes of the stream."""

import attrs

from ...core.records import File, Image
from ...core.values import Json
from ..chat.reply import Action, Note, Part, Reply, Words
from ..chat.stored import Exchange
from ..chat.writing import Fields, about, as_text, given, tokens

PROVIDER = "kernel"


def messages(exchange: Exchange) -> list[Fields]:
    record = exchange.reply.record
    sent = [*map(_file, exchange.images), *map(_file, exchange.files)]
    sent += [{"type": "text", "text": record.input}] if record.input or not sent else []
    own = record.metadata.get("metadata") if isinstance(record.metadata, dict) else None
    parts: list[Fields] = []
    step = -1
    for part in exchange.reply.parts:
        parts += [{"type": "step-start"}] if part.step > step else []
        parts.append(_part(part, exchange))
        step = part.step
    return [
        given(id=exchange.message_id, role="user", metadata=own, parts=sent),
        {"id": record.id, "role": "assistant", "metadata": metadata(exchange.reply), "parts": parts},
    ]


def metadata(reply: Reply) -> Fields:
    record = reply.record
    usage = record.usage and tokens(record.usage)
    status = "waiting" if reply.turn.open_asks else record.status
    return given(status=status, error=record.error, output=record.output, usage=usage)


def label(words: Words) -> Fields:
    """The client keeps no id for a text part. It keeps this, and so can say which parts it has."""
    return {"providerMetadata": {PROVIDER: {"id": words.id}}}


def notice(note: Note) -> Fields:
    return {"type": "data-notice", "id": note.id, "data": attrs.asdict(note.notice)}


def descriptor(action: Action) -> Fields:
    assert action.asked is not None
    return {"prompt": action.asked.ask.prompt} | about(action.asked.ask)


def was_refused(action: Action, status: str) -> bool:
    """The protocol's "denied" is only for an approval."""
    return status == "denied" and action.asked is not None and not action.is_question


def _file(attached: Image | File) -> Fields:
    url = f"data:{attached.media_type};base64,{attached.to_json()['data']}"
    return given(
        type="file", mediaType=attached.media_type, filename=getattr(attached, "name", None), url=url
    )


def _part(part: Part, exchange: Exchange) -> Fields:
    if isinstance(part, Action):
        return _tool(part, exchange.outcomes.get(part.id))
    if isinstance(part, Note):
        return notice(part)
    assert isinstance(part, Words)
    id = part.id if part.kind == "reasoning" else None
    return given(type=part.kind, id=id, text=part.text, state="done") | label(part)


def _tool(action: Action, outcome: tuple[str, Json] | None) -> Fields:
    name, input = action.heading
    part = {"type": f"tool-{name}", "toolCallId": action.id, "input": input, "state": "input-available"}
    if outcome is not None or not action.is_question:
        part["providerExecuted"] = True
    approval, settled = None, action.asked and action.asked.settled
    if action.asked is not None and not action.is_question:
        approval = {"id": action.asked.ask.id, "descriptor": descriptor(action)}
    if outcome is None:
        asking = approval and not settled
        return part | {"state": "approval-requested", "approval": approval} if asking else part
    status, result = outcome
    refused = was_refused(action, status)
    if approval and settled and (refused or settled.outcome == "approved"):
        part["approval"] = approval | given(approved=not refused, reason=settled.reason)
    if status == "completed":
        return part | {"state": "output-available", "output": result}
    if refused:
        return part | {"state": "output-denied"}
    return part | {"state": "output-error", "errorText": as_text(result)}

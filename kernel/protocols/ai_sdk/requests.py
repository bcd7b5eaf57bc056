"""What `useChat` posts: a user's message, or its copy of a reply with the answers written in."""

from attrs import frozen

from ...core.commands import Answer
from ...core.errors import InvalidInput
from ...core.limits import Limits
from ...core.records import File, Image
from ...core.values import Json, check_name
from ..chat.changes import Message
from ..chat.following import Shown
from ..chat.reading import expect, from_data_url, objects, optional, unsupported
from ..chat.reply import ALONE, QUESTION
from ..chat.writing import Fields, given
from .messages import PROVIDER

_OWN_FIELDS = ("id", "messages", "message", "trigger", "messageId")


@frozen
class Submission:
    chat: str
    message: Message
    regenerate: bool
    edit: bool


@frozen
class Continuation:
    chat: str
    turn_id: str
    answers: list[Answer]
    shown: Shown


def read(data: Json, limits: Limits) -> Submission | Continuation:
    body = expect(data, dict, "the body")
    chat = check_name(body.get("id"), "the chat's id")
    trigger, named = body.get("trigger") or "submit-message", body.get("messageId")
    if trigger not in ("submit-message", "regenerate-message"):
        raise unsupported(f"the trigger {trigger!r:.80}", "use submit-message or regenerate-message")
    if body.get("tools"):
        raise unsupported("client-side `tools`", "give the tools to the agent")
    # The SDK's guide to storing chats sends only the last one, as `message`.
    messages = objects([body["message"]] if "message" in body else body.get("messages"), "messages")
    if not messages:
        raise InvalidInput("messages must hold at least one message")
    last = messages[-1]
    if named is not None and trigger == "submit-message":
        last = next((each for each in messages if each.get("id") == named), last)
    id, parts = check_name(last.get("id"), "a message's id"), objects(last.get("parts"), "a message's parts")
    if last.get("role") == "assistant" and trigger == "submit-message":
        return Continuation(chat, id, [each for part in parts if (each := _answer(part))], _shown(parts))
    if last.get("role") != "user":
        raise unsupported(f"a last message with the role {last.get('role')!r:.80}", "send a user's message")
    if not parts:
        raise InvalidInput("a user's message needs `parts`")
    extra = {name: value for name, value in body.items() if name not in _OWN_FIELDS}
    metadata = given(metadata=last.get("metadata"), body=extra or None) or None
    message = Message.of(id, [*map(_piece, parts)], metadata, limits)
    return Submission(chat, message, trigger == "regenerate-message", named == id)


def _piece(part: Fields) -> str | Image | File:
    if part.get("type") == "text":
        return expect(part.get("text"), str, "a text part's text")
    if part.get("type") != "file":
        raise unsupported(f"parts of the type {part.get('type')!r:.80} from a user", "send text and files")
    name, media_type = (optional(part.get(key), str, f"a file's {key}") for key in ("filename", "mediaType"))
    return from_data_url(name, media_type, expect(part.get("url"), str, "a file's url"))


def _answer(part: Fields) -> Answer | None:
    state = part.get("state")
    if state == "approval-responded":
        approval = expect(part.get("approval"), dict, "a part's approval")
        return Answer(
            check_name(approval.get("id"), "an approval's id"),
            expect(approval.get("approved"), bool, "`approved`"),
            reason=optional(approval.get("reason"), str, "an approval's reason") or None,
        )
    if state not in ("output-available", "output-error") or part.get("providerExecuted"):
        return None
    if part.get("type") != f"tool-{QUESTION}":
        return None
    id = check_name(part.get("toolCallId"), "a toolCallId").removesuffix(ALONE)
    return Answer(id, part.get("output") if state == "output-available" else None)


def _shown(parts: list[Fields]) -> Shown:
    shown = Shown()
    for part in parts:
        match part:
            case {"text": str(text), "providerMetadata": {**labels}}:
                if isinstance(label := labels.get(PROVIDER), dict) and isinstance(id := label.get("id"), str):
                    shown.lengths[id] = shown.lengths.get(id, 0) + len(text)
            case {"type": "data-notice", "id": str(id)}:
                shown.lengths[id] = 0
            case {"type": str(kind), "toolCallId": str(id), "state": str(state), "input": input}:
                shown.headings[id] = kind.removeprefix("tool-"), input
                if state.startswith("output-") and part.get("providerExecuted"):
                    shown.ended.add(id)
        match part:
            case {"approval": {"id": str(id)}}:
                shown.asks.add(id)
    return shown

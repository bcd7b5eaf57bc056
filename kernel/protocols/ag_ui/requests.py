"""`RunAgentInput`: a user's new message, answers to interrupts, or neither, which joins the turn again."""

from contextlib import suppress

import orjson
from attrs import frozen

from ...core.commands import Answer
from ...core.errors import InvalidAnswer, InvalidInput
from ...core.limits import Limits
from ...core.records import Ask, File, Image
from ...core.values import Json, check_name
from ..chat.changes import Message
from ..chat.following import Shown
from ..chat.reading import attachment, expect, from_base64, from_data_url, objects, optional, unsupported
from ..chat.writing import Fields, given
from .messages import RESULT

_UNSUPPORTED = {
    "tools": ("client-side `tools`", "give the tools to the agent, and ask the user with `turn.ask`"),
    "state": ("shared `state`", "send values for the agent in `forwardedProps`"),
    "context": ("`context`", "send values for the agent in `forwardedProps`"),
}


@frozen
class Resume:
    ask_id: str
    cancelled: bool
    payload: Json

    def answer_to(self, ask: Ask) -> Answer:
        if ask.kind == "interaction":
            return Answer(ask.id, None if self.cancelled else self.payload)
        said: Json = {"approved": False} if self.cancelled else self.payload
        if not isinstance(said, dict) or not isinstance(said.get("approved"), bool):
            raise InvalidAnswer({"approved": 'an approval is answered with {"approved": true} or false'})
        if unknown := said.keys() - {"approved", "reason", "editedArgs", "always"}:
            raise InvalidAnswer(dict.fromkeys(unknown, "an approval has no such field"))
        reason, args, always = said.get("reason") or None, said.get("editedArgs"), said.get("always", False)
        return Answer(ask.id, said["approved"], reason=reason, args=args, always=always)


@frozen
class RunInput:
    """`message` is the last one, if a user wrote it. `shown` is what follows the last that a user wrote."""

    ids: dict[str, str]
    message: Message | None
    user_messages: list[str]
    resume: list[Resume]
    shown: Shown


def read(data: Json, limits: Limits) -> RunInput:
    body = expect(data, dict, "the body")
    ids = {name: check_name(body.get(name), name) for name in ("threadId", "runId")}
    for name, refusal in _UNSUPPORTED.items():
        if body.get(name):
            raise unsupported(*refusal)
    messages = objects(body.get("messages"), "messages")
    users = [at for at, each in enumerate(messages) if each.get("role") == "user"]
    user_ids = [check_name(messages[at].get("id"), "a message's id") for at in users[-limits.page_items :]]
    message = None
    match messages[-1:]:
        case [{"role": "user"} as last]:
            metadata = given(runId=ids["runId"], forwardedProps=body.get("forwardedProps") or None)
            message = Message.of(user_ids[-1], _pieces(last.get("content")), metadata, limits)
        case [{"role": "tool"} as last] if not str(last.get("id")).endswith(RESULT):
            raise unsupported("the results of client-side tools", "answer an interrupt with `resume`")
        case [last] if last.get("role") not in ("assistant", "reasoning", "tool", "activity"):
            raise unsupported(
                f"a last message with the role {last.get('role')!r:.80}", "send a user's message"
            )
    resume = [*map(_resume, objects(body.get("resume"), "resume"))]
    return RunInput(ids, message, user_ids, resume, _shown(messages[users[-1] + 1 if users else 0 :]))


def _resume(entry: Fields) -> Resume:
    if (status := entry.get("status")) not in ("resolved", "cancelled"):
        raise InvalidInput(f"a resume entry's status must be resolved or cancelled, not {status!r:.80}")
    id = check_name(entry.get("interruptId"), "an interruptId")
    return Resume(id, status == "cancelled", entry.get("payload"))


def _pieces(content: Json) -> list[str | Image | File]:
    if not isinstance(content, list):
        return [expect(content, str, "a message's content, if it is not a list,")]
    return [*map(_piece, objects(content, "a message's content"))]


def _piece(part: Fields) -> str | Image | File:
    if (kind := part.get("type")) == "text":
        return expect(part.get("text"), str, "a text part's text")
    if kind not in ("image", "audio", "video", "document"):
        raise unsupported(f"content of the type {kind!r:.80}", "send text, image, audio, video or document")
    source, about = expect(part.get("source"), dict, "a part's source"), part.get("metadata")
    name = optional(about.get("filename"), str, "a filename") if isinstance(about, dict) else None
    media_type = optional(source.get("mimeType"), str, "a source's mimeType")
    value = expect(source.get("value"), str, "a source's value")
    if source.get("type") == "data":
        return attachment(name, media_type, from_base64(value))
    if source.get("type") == "url":
        return from_data_url(name, media_type, value)
    raise unsupported(f"sources of the type {source.get('type')!r:.80}", "send the content as `data`")


def _shown(messages: list[Fields]) -> Shown:
    shown = Shown()
    for message in messages:
        match message:
            case {"role": "tool", "toolCallId": str(id)}:
                shown.ended.add(id)
            case {"toolCalls": [{"id": str(id), "function": {"name": str(name), "arguments": str(args)}}]}:
                with suppress(orjson.JSONDecodeError):  # Its stream was cut in the middle of the call.
                    shown.headings[id] = name, orjson.loads(args)
            case {"id": str(id), "content": str(text)}:
                shown.lengths[id] = len(text)
    return shown

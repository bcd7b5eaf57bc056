"""Single messages: how a user's input and a call's outcome are worded, weighed and cut down."""

import codecs
from collections.abc import Sequence
from email.message import Message as Headers

import orjson
from attrs import evolve

from ...core.errors import InvalidInput
from ...core.records import IMAGE_TYPES, CallRecord, File, Image
from ...core.results import for_model
from ...models.base import AssistantMessage, Message, ToolCall, ToolResult, UserMessage

MESSAGE_CHARACTERS = 32
LONG_ARGUMENT_BYTES = 200
ATTACHMENT_CHARACTERS = 6000
# Makes large attachments weigh more, which keeps a request under the providers' limits in bytes.
ATTACHED_BYTES_PER_CHARACTER = 100
PDF = "application/pdf"

ARGUMENT_LEFT_OUT = "[The call was given this value in full. It is left out here to save space.]"
UNKNOWN = (
    "This call was cut off while it ran, so its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)


def user_message(
    text: str,
    images: Sequence[Image] = (),
    files: Sequence[File] = (),
    *,
    pdf: bool = False,
    strict: bool = False,
) -> UserMessage:
    """A file that the model cannot be given is refused if `strict`, and otherwise only mentioned."""
    texts, pictures, documents = [text] * bool(text.strip()), list(images), []
    for file in files:
        kind = file.media_type.partition(";")[0].strip().lower()
        try:
            if kind in IMAGE_TYPES:
                pictures.append(Image(kind, file.data))
            elif kind != PDF and not file.data.startswith(b"%PDF-"):
                texts.append(f"<file name={orjson.dumps(file.name).decode()}>\n{_text_of(file)}\n</file>")
            elif pdf:
                documents.append(evolve(file, media_type=PDF))
            else:
                raise InvalidInput(f"this model takes no PDF, such as {file.name!r}")
        except InvalidInput:
            if strict:
                raise
            texts.append(f"[The file {file.name!r} came with this message, and is left out.]")
    text = "\n\n".join(texts) or ("" if pictures or documents else "[The message is empty.]")
    return UserMessage(text, tuple(pictures), tuple(documents))


def _text_of(file: File) -> str:
    headers = Headers()
    headers["content-type"] = file.media_type
    marked = file.data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = file.data.decode("utf-16" if marked else headers.get_content_charset("utf-8"))
        if b"\0" not in text.encode():
            return text.removeprefix("\ufeff")
    except (LookupError, ValueError):
        pass
    raise InvalidInput(
        f"a model takes PDFs, images and text, and {file.name!r} ({file.media_type}) is none of these. "
        "Text that is not UTF-8 needs its charset, as in 'text/csv; charset=cp1252'"
    )


def result_message(id: str, call: CallRecord | None) -> ToolResult:
    if call is None or call.status == "skipped":
        return ToolResult(id, "This call never ran.", True, status="skipped")
    text, images = for_model(call.result)
    if call.status == "interrupted":
        text = UNKNOWN
    elif call.status == "denied":
        text = f"This call did not run: {text.rstrip('.')}."
    elif call.status != "completed":
        text = f"Error: {text}"
    elif call.result is None or not text.strip():
        text = "[The call succeeded, with no output.]"
    if call.reason and call.reason not in text:
        text = f"[The person who was asked to approve this call said: {call.reason}]\n{text}"
    if call.proposed_args is not None:
        text = f"[A person corrected the arguments to {orjson.dumps(call.args).decode()}.]\n{text}"
    return ToolResult(id, text, call.status != "completed", tuple(images), call.status)


def attachments(message: Message) -> Sequence[Image | File]:
    if isinstance(message, UserMessage):
        return (*message.images, *message.files)
    return message.images if isinstance(message, ToolResult) else ()


def weigh(message: Message) -> int:
    """Roughly how many characters of a model's context it takes."""
    size = MESSAGE_CHARACTERS + len(message.text)
    if type(message) is AssistantMessage:
        for call in message.calls:
            size += MESSAGE_CHARACTERS + len(call.name) + len(call.arguments)
    for attached in attachments(message):
        size += max(ATTACHMENT_CHARACTERS, len(attached.data) // ATTACHED_BYTES_PER_CHARACTER)
    return size


def clip(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    kept = max(0, most - 48) // 2
    return f"{text[:kept]}\n[{len(text) - 2 * kept:,} characters left out]\n{text[len(text) - kept :]}"


def without_attachments(message: Message) -> Message:
    if isinstance(message, AssistantMessage) or not attachments(message):
        return message
    what = " and ".join(kind for kind in ("images", "files") if getattr(message, kind, ()))
    text = f"{message.text}\n\n[The {what} that came with this message are left out.]".lstrip()
    return UserMessage(text) if isinstance(message, UserMessage) else evolve(message, text=text, images=())


def status_only(result: ToolResult) -> ToolResult:
    text = (
        UNKNOWN if result.status == "interrupted" else f"[Status: {result.status}. The result is left out.]"
    )
    return evolve(result, text=text, images=())


def shortened(call: ToolCall) -> ToolCall:
    if len(call.arguments) <= LONG_ARGUMENT_BYTES:
        return call
    args = {
        name: ARGUMENT_LEFT_OUT if len(orjson.dumps(value)) > LONG_ARGUMENT_BYTES else value
        for name, value in orjson.loads(call.arguments).items()
    }
    return evolve(call, arguments=orjson.dumps(args).decode())

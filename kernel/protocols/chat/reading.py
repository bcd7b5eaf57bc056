"""Taking a request's body apart."""

import base64
from typing import TypeVar
from urllib.parse import unquote_to_bytes

from ...core.errors import InvalidInput
from ...core.records import IMAGE_TYPES, File, Image
from ...core.values import Json
from .writing import Fields

T = TypeVar("T")
_NAMES = {str: "a string", bool: "true or false", list: "a list", dict: "an object"}


def expect(value: Json, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise InvalidInput(f"{what} must be {_NAMES[kind]}, not {value!r:.80}")
    return value


def optional(value: Json, kind: type[T], what: str) -> T | None:
    return None if value is None else expect(value, kind, what)


def objects(value: Json, what: str) -> list[Fields]:
    return [expect(each, dict, f"each of {what}") for each in optional(value, list, what) or ()]


def unsupported(what: str, instead: str) -> InvalidInput:
    return InvalidInput(f"this server does not support {what}: {instead}")


def attachment(name: str | None, media_type: str | None, data: bytes) -> Image | File:
    # A browser gives no type for a file whose kind it does not know.
    media_type = (media_type or "").partition(";")[0].strip().lower() or "application/octet-stream"
    media_type = "image/jpeg" if media_type == "image/jpg" else media_type
    return Image(media_type, data) if media_type in IMAGE_TYPES else File(name or "file", media_type, data)


def from_base64(text: str | bytes) -> bytes:
    try:
        return base64.b64decode(text[:0].join(text.split()), validate=True)  # type: ignore[arg-type]
    except ValueError:
        raise InvalidInput("an attachment's data is not valid base64") from None


def from_data_url(name: str | None, media_type: str | None, url: str) -> Image | File:
    head, comma, data = url.partition(",")
    if not comma or head[:5].lower() != "data:":
        raise unsupported("attachments by URL", "it fetches nothing, so send the content as a data: URL")
    content = unquote_to_bytes(data)
    encoded = head.lower().endswith(";base64")
    return attachment(name, media_type or head[5:], from_base64(content) if encoded else content)

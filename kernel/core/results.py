"""A tool's result as it is stored, and as a model is shown it. By now the tool has run, so none is lost."""

import base64
import dataclasses
import datetime
import decimal
import enum
import json
import math
from collections import abc
from contextlib import suppress
from typing import Any

import attrs
import orjson

from .annotations import is_record
from .errors import InvalidInput
from .model_dumps import is_model
from .records import Image
from .values import INTEGERS, MAX_DEPTH, Json


def storable(result: Any) -> object:
    """`result` with a stand-in for each part that JSON has no form for."""
    with suppress(TypeError, ValueError):
        if b"null" in orjson.dumps(result, option=orjson.OPT_PASSTHROUGH_DATACLASS):
            json.dumps(result, allow_nan=False, default=str)  # orjson writes NaN as null.
        return result
    # With nothing else to keep, an unknown object is better refused than replaced.
    return as_json(result, 0, lambda unknown: unknown)


def _left_out(value: object) -> str:
    return f"[{type(value).__name__} left out]"


def as_json(value: Any, depth: int = 0, unknown: abc.Callable[[Any], Json] = _left_out) -> Json:
    if depth > MAX_DEPTH:
        raise InvalidInput("its result is nested too deeply, or contains itself")
    depth += 1
    match value:
        case enum.Enum():
            return as_json(value.value, depth)
        case None | bool():
            return value
        case str():
            return value if value.isascii() else value.encode(errors="backslashreplace").decode()
        case int():
            return value if int(value) in INTEGERS else str(decimal.Decimal(value))
        case float():
            return float(value) if math.isfinite(value) else str(float(value))
        case abc.Mapping():
            pairs = [[_key(key, depth), as_json(item, depth)] for key, item in value.items()]
            return named if len(named := dict(pairs)) == len(pairs) else pairs
        case bytes() | bytearray() | memoryview():
            with suppress(UnicodeDecodeError):
                return bytes(value).decode()
            return {"type": "bytes", "data": base64.b64encode(value).decode()}
        case abc.Sequence() | abc.MappingView():
            return [as_json(item, depth) for item in value]  # type: ignore[union-attr]
        case abc.Set():
            return sorted((as_json(item, depth) for item in value), key=orjson.dumps)
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return value.total_seconds()
        case Image():
            return {"type": "image", **value.to_json()}
    if is_model(type(value)):
        return as_json(_dumped(value), depth)
    if is_record(cls := type(value)):
        names = [field.name for field in (attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls))]
        return {name: as_json(getattr(value, name), depth) for name in names}
    if hasattr(cls, "tolist"):  # NumPy's arrays and numbers.
        return as_json(value.tolist(), depth)
    has_text = any("__str__" in vars(base) for base in cls.__mro__[:-1]) and not isinstance(
        value, BaseException
    )
    return as_json(str(value)) if has_text else unknown(value)


def _dumped(model: Any) -> object:
    options = {"by_alias": True, "warnings": False}
    with suppress(ValueError):
        dumped = model.model_dump(mode="json", fallback=as_json, **options)
        json.dumps(model.model_dump(**options), allow_nan=False, skipkeys=True, default=str)
        return dumped
    return model.model_dump(**options)  # It holds NaN, or bytes that are not text.


def _key(key: object, depth: int) -> str:
    written = as_json(key, depth)
    return str(written) if isinstance(written, str) else orjson.dumps(written).decode()


def image_in(value: Json) -> Image | None:
    if isinstance(value, dict) and value.get("type") == "image" and len(value) == 3:
        with suppress(InvalidInput):
            return Image.from_json(value)
    return None


def _without_images(value: Json, images: list[Image]) -> Json:
    if image := image_in(value):
        images.append(image)
        return f"[image {len(images)}]"
    if isinstance(value, dict):
        return {name: _without_images(item, images) for name, item in value.items()}
    return [_without_images(item, images) for item in value] if isinstance(value, list) else value


def for_model(result: Json) -> tuple[str, list[Image]]:
    """A stored result as text, and the images that were in it. The text marks where each one was."""
    images: list[Image] = []
    if not isinstance(result, str) and b'"media_type"' in orjson.dumps(result):
        result = _without_images(result, images)
    return result if isinstance(result, str) else orjson.dumps(result).decode(), images

"""Checks that a value can be stored. They run before it joins a batch, so that it can harm no other."""

import dataclasses
import hashlib
import json
import re
import reprlib
from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from pathlib import PurePath
from typing import Any, TypeAlias

import attrs
import orjson

from .errors import InvalidInput, LimitExceeded
from .model_dumps import dump_model, is_model

Json: TypeAlias = Any

# A value longer than this lies apart from the log, and its event carries a preview.
INLINE_BYTES = 512
PREVIEW_CHARACTERS = 48
NAME_BYTES = 256
# Leaves room under the encoder's own limit for the events and frames that will wrap a value.
MAX_DEPTH = 200
INTEGERS = range(-(2**63), 2**64)  # What the encoder can write, and read back as integers.
_NUMERALS = bytes.maketrans(b"123456789.E", b"0000000000e")
_EXPONENT = re.compile(rb"e000*[,\]}\s]")
_SIMPLER: list[tuple[Any, type]] = [(PurePath | Decimal, str), (tuple, list), (Mapping, dict), (float, float)]


def check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise LimitExceeded(f"{what} is {size:,} bytes; the limit is {limit:,}")


def check_text(text: object, what: str, limit: int) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"{what} must be a string, not {type(text).__name__}")
    try:
        check_size(len(text) if text.isascii() else len(text.encode()), limit, what)
    except UnicodeEncodeError as error:
        raise InvalidInput(f"{what} has a lone surrogate at position {error.start}") from None
    return text


def check_name(name: object, what: str) -> str:
    """Names and ids are index keys and appear in logs, so they are short and printable."""
    text = check_text(name, what, NAME_BYTES)
    if not text or not text.isprintable():
        raise InvalidInput(f"{what} must be printable and not empty, not {text!r}")
    return text


def check_count(count: object, what: str, limit: int = 2**53) -> int:
    if type(count) is not int or count < 0:
        raise InvalidInput(f"{what} must be a whole number, 0 or more, not {reprlib.repr(count)}")
    if count > limit:
        raise LimitExceeded(f"{what} is over the limit of {limit:,}")
    return count


def check_seconds(seconds: object, what: str) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds < 1e12:
        raise InvalidInput(f"{what} must be a finite number of seconds, not {reprlib.repr(seconds)}")
    return seconds


def check_time(seconds: object, what: str) -> float:
    """Like `check_seconds`, where any time in the past means now."""
    past = isinstance(seconds, int | float) and -1e12 < seconds < 0
    return check_seconds(0 if past else seconds, what)


def _simpler(value: Any) -> object:
    """What to store for a value that orjson has no form for. A tool may return what it may take."""
    if is_model(type(value)):
        return dump_model(value)
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        return sorted(value, key=_dumps)  # So that a call's key is the same in every process.
    for kinds, simple in _SIMPLER:
        if isinstance(value, kinds):
            return simple(value)
    raise TypeError


def _dumps(value: object) -> bytes:
    # Left to itself, orjson drops a dataclass's private fields.
    return orjson.dumps(value, _simpler, orjson.OPT_PASSTHROUGH_DATACLASS)


def encode(value: object, what: str, limit: int) -> bytes:
    """JSON that holds all of `value`, or an error."""
    try:
        data = _dumps(value)
        check_size(len(data), limit, what)
        if isinstance(value, str):
            return data
        if data.count(b"[") + data.count(b"{") > MAX_DEPTH:
            _dumps(_wrapped(value, 254 - MAX_DEPTH))
        if value is not None and b"null" in data:
            # orjson writes NaN and the infinities as null, silently.
            json.dumps(value, allow_nan=False, default=_simpler_or_none)
    except (TypeError, ValueError) as error:
        reason = str(error.__cause__ if isinstance(error.__cause__, InvalidInput) else error)
        raise InvalidInput(f"{what} cannot be stored as JSON: {reason}") from None
    return trimmed(data)


def trimmed(data: bytes) -> bytes:
    """orjson's output keeps kilobytes of spare room, which a waiting turn would hold on to."""
    return memoryview(data).tobytes()


def _wrapped(value: object, depth: int) -> object:
    for _ in range(depth):
        value = [value]
    return value


def _simpler_or_none(value: Any) -> object:
    try:
        return _simpler(value)
    except TypeError:
        return None


def copy(value: object, what: str, limit: int) -> Json:
    """`value` as it will come back from the store."""
    return orjson.loads(encode(value, what, limit))


def loads(text: str | bytes, *, by_hand: bool = False) -> Json:
    """Parse JSON from outside. Raises `InvalidInput` for a number that would be rounded.

    Some programs write every float with 17 digits, but whoever writes `by_hand` means each one.
    """
    value = orjson.loads(text)
    if has_long_numbers(text.encode() if isinstance(text, str) else text):
        check = partial(_check_exact, by_hand)
        json.loads(text, parse_int=check, parse_float=check)
    return value


def has_long_numbers(data: bytes) -> bool:
    """A quick look at JSON for many digits in a row, or an exponent of 10 or more."""
    numerals = data.translate(_NUMERALS, b"+-")
    return b"0" * 16 in numerals or bool(_EXPONENT.search(numerals + b","))


def _check_exact(by_hand: bool, text: str) -> None:
    number = orjson.loads(text)
    forms = [] if text.lstrip("-").isdigit() else [repr(number)] + [f"{number:.17g}"] * (not by_hand)
    if isinstance(number, float) and Decimal(text) not in map(Decimal, forms):
        raise InvalidInput(f"the number {text:.40} has too many digits to be kept exactly")


def clone(value: Json) -> Json:
    """A copy of what is already JSON, for code that may change it."""
    return orjson.loads(orjson.dumps(value))


def preview(value: Json, data: bytes) -> str:
    text = value if isinstance(value, str) else data[: 4 * PREVIEW_CHARACTERS].decode(errors="ignore")
    return text[:PREVIEW_CHARACTERS] + "…"


def digest(*parts: Json) -> str:
    """An id that depends on the parts alone, whatever the order of their keys."""
    return hashlib.blake2b(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS), digest_size=10).hexdigest()

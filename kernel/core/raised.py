"""An error that a step raised, as the log keeps it: its classes and numbers, but not its text.

The text of an unexpected error often holds a secret. The kernel's own errors keep theirs.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any, cast

from .errors import KernelError, storable
from .values import Json

NO_TEXT = "a step raised this in an earlier attempt, and its text was not kept"


def _name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def to_json(error: BaseException) -> Json:
    data: Json = {"classes": [_name(cls) for cls in type(error).__mro__ if issubclass(cls, Exception)][:-1]}
    # Such as a status code, on which the agent's handler may branch.
    attributes = vars(error) | ({"errno": error.errno} if isinstance(error, OSError) else {})
    numbers = {
        name: value
        for name, value in attributes.items()
        if value is None or (type(value) in (bool, int, float) and abs(value) < 2**53)
    }
    if numbers:
        data["numbers"] = numbers
    if isinstance(error, KernelError):
        data["text"] = storable(str(error))
    if isinstance(error, BaseExceptionGroup):
        data["inside"] = [to_json(inner) for inner in error.exceptions]
    return data


def from_json(data: Json) -> Exception:
    """An error of the same class, or of the nearest base that can be made."""
    text = data.get("text", NO_TEXT)
    if "inside" in data:
        return ExceptionGroup(text, [from_json(inner) for inner in data["inside"]])
    for name in data["classes"]:
        with suppress(Exception):
            return _rebuild(_find(name), text, data.get("numbers", {}))
    return Exception(text)


def _rebuild(cls: Any, text: str, numbers: Json) -> Exception:
    """Not through the constructor, whose arguments were not kept."""
    if hasattr(cls, "from_exception_data"):  # pydantic's, which has no other way.
        return cast(Exception, cls.from_exception_data(text, []))
    error: Exception = cls.__new__(cls)
    try:
        _fill(error, text, numbers)
        _ = str(error), repr(error)
    except Exception:  # Its own way to print itself needs what was not kept.
        shown = dict.fromkeys(("__str__", "__repr__"), lambda _: text)
        stand_in: Any = type(cls.__name__, (cls,), {"__module__": cls.__module__, **shown})
        _fill(error := stand_in.__new__(stand_in), text, numbers)
    return error


def _fill(error: Exception, text: str, numbers: Json) -> None:
    error.args = (text,)
    for attribute, value in numbers.items():
        object.__setattr__(error, attribute, value)


def _find(name: str) -> type[Exception]:
    """Only among loaded classes: the log must not decide what is imported."""
    module, _, path = name.partition(":")
    if "<locals>" in path:
        # Each run of the function that defines it has made another, and any of them may be the handler's.
        found = tuple(dict.fromkeys(cls for cls in _subclasses(Exception) if _name(cls) == name))
        return found[0] if len(found) < 2 else type(found[0].__name__, found, {})
    cls = reduce(getattr, path.split("."), sys.modules[module])
    if not (isinstance(cls, type) and issubclass(cls, Exception)):
        raise LookupError(name)
    return cls


def _subclasses(cls: type[Exception]) -> Iterator[type[Exception]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)

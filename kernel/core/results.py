"""A stored result, made again into the records that its tool's annotation names."""

import dataclasses
import datetime
import decimal
import enum
import pathlib
import uuid
from collections import abc
from contextlib import suppress
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

import attrs

from .schema import is_record, is_union
from .values import Json

_FROM_TEXT: dict[object, abc.Callable[[str], object]] = {
    datetime.date: datetime.date.fromisoformat,
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    decimal.Decimal: decimal.Decimal,
    pathlib.Path: pathlib.Path,
    uuid.UUID: uuid.UUID,
}


def mentions_record(kind: Any) -> bool:
    return is_record(kind) or any(mentions_record(arg) for arg in get_args(kind))


def revive(value: Json, kind: Any, exact: bool = False) -> Any:
    """Whatever does not fit `kind` is returned as it is, never coerced.

    Unless `exact`, a record may have lost fields, or gained some with defaults, as it can in a deploy.
    """
    origin, args = get_origin(kind) or kind, get_args(kind)
    if is_union(kind):
        if type(value) is str and str in args:
            return value
        passes = (True,) if exact or dict in (get_origin(arg) or arg for arg in args) else (True, False)
        options = (revive(value, arg, strictly) for strictly in passes for arg in args)
        return next((option for option in options if option is not value), value)
    if isinstance(origin, enum.EnumMeta) or (isinstance(value, str) and origin in _FROM_TEXT):
        with suppress(ValueError, ArithmeticError):
            return _FROM_TEXT.get(origin, origin)(value)
    elif isinstance(value, list) and origin in (list, abc.Sequence, tuple, set, frozenset):
        return _collection(value, list if origin is abc.Sequence else origin, args, exact)
    elif isinstance(value, dict) and origin in (dict, abc.Mapping) and args:
        items = {name: revive(item, args[1], exact) for name, item in value.items()}
        return value if all(items[name] is value[name] for name in value) else items
    elif isinstance(value, dict) and is_record(origin):
        cls = _with_fields(origin, value.keys())
        return value if exact and cls is None else _record(value, cls or origin)
    return value


def _with_fields(cls: Any, names: abc.Set[str]) -> Any:
    """The class, or a subclass, that has just these fields."""
    if _fields(cls).keys() == names:
        return cls
    return next(filter(None, (_with_fields(subclass, names) for subclass in cls.__subclasses__())), None)


def _record(value: dict[str, Json], cls: Any) -> Any:
    # Not through the constructor, whose converters have already had their turn.
    record = object.__new__(cls)
    for name, (kind, field) in _fields(cls).items():
        item = revive(value[name], kind) if name in value else _default(field, record)
        if item is attrs.NOTHING:
            return value
        object.__setattr__(record, name, item)
    return record


def _default(field: Any, record: object) -> Any:
    default = field.default
    if isinstance(field, dataclasses.Field):
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
        return attrs.NOTHING if default is dataclasses.MISSING else default
    if hasattr(default, "takes_self"):
        return default.factory(record) if default.takes_self else default.factory()
    return default


def _collection(value: list[Json], origin: Any, args: tuple[Any, ...], exact: bool) -> Any:
    kinds = args if origin is tuple and args and args[-1] is not ... else (args or (Any,))[:1] * len(value)
    if len(kinds) != len(value):
        return value
    items = [revive(item, kind, exact) for item, kind in zip(value, kinds, strict=True)]
    if origin is not list or any(new is not old for new, old in zip(items, value, strict=True)):
        with suppress(TypeError):  # A set of things that stayed JSON.
            return origin(items)
    return value


@cache
def _fields(cls: Any) -> dict[str, tuple[Any, Any]]:
    hints = {}
    with suppress(NameError):  # A class that names another from inside a function.
        hints = get_type_hints(cls)
    fields = attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls)
    return {field.name: (hints.get(field.name, field.type), field) for field in fields}

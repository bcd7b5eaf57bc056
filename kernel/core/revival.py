"""A stored result, made again into the type that its tool's annotation names."""

import base64
import collections
import datetime
import decimal
import enum
import fractions
import ipaddress
import pathlib
import uuid
from collections import abc
from contextlib import suppress
from functools import cache
from typing import Any, Literal, LiteralString, Never, NoReturn, Self, TypeVar, get_args, get_origin

import attrs
import orjson

from . import pydantic_types
from .annotations import NO_DEFAULT, Field, fields, is_named_tuple, is_record, is_typed_dict, is_union, unwrap
from .errors import InvalidInput
from .model_dumps import is_model
from .records import Image
from .results import as_json, image_in
from .values import Json

_AS_THEY_ARE = (Any, object, type(None), bool, str, Literal, LiteralString, NoReturn, Never, Self)
_MADE_BY_CLASS = (
    enum.Enum,
    str,
    int,
    float,
    complex,
    decimal.Decimal,
    fractions.Fraction,
    pathlib.PurePath,
    uuid.UUID,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)
_SCALARS = (*_MADE_BY_CLASS, bytes, bytearray, datetime.date, datetime.time, datetime.timedelta, Image)
_COLLECTIONS = (abc.Sequence, abc.Set, abc.MappingView)
_STAND_INS: dict[object, Any] = {
    **dict.fromkeys((abc.Iterable, abc.Collection, abc.Sequence, abc.MutableSequence), list),
    **dict.fromkeys((abc.Set, abc.MutableSet), set),
    **dict.fromkeys((abc.Mapping, abc.MutableMapping), dict),
}


def check_storable(annotation: Any, inside: tuple[Any, ...] = ()) -> None:
    """Refuse a return type that could not come back from the store."""
    kind = unwrap(annotation)[0]
    cls, parts = _class_of(kind), [arg for arg in get_args(kind) if arg is not ...]
    if kind in inside or cls in _AS_THEY_ARE or isinstance(kind, TypeVar) or _is_a(cls, _SCALARS):
        return
    if hasattr(cls, "get_secret_value"):
        raise InvalidInput(f"its result holds a {cls.__name__}, which would be stored as a mask")
    if is_model(cls) or is_record(cls) or is_typed_dict(cls) or is_named_tuple(cls):
        parts = [field.kind for field in _fields(kind)]
    elif not (is_union(kind) or _is_a(cls, (abc.Mapping, *_COLLECTIONS))):
        # A model may have its own way to write a class that is unknown here.
        if pydantic_types.is_its_own(cls) or any(map(is_model, inside)):
            return
        raise InvalidInput(
            f"its result cannot be stored, as {kind!r} has no JSON form; "
            "return JSON types, a dataclass or a pydantic model"
        )
    for part in parts:
        check_storable(part, (*inside, kind))


def is_plain(annotation: Any) -> bool:
    """Whether its values come back from JSON as they were, so that there is nothing to revive."""
    origin, args = get_origin(annotation) or annotation, get_args(annotation)
    return (
        all(map(is_plain, args)) if origin in (list, dict) or is_union(annotation) else origin in _AS_THEY_ARE
    )


def revive(value: Json, annotation: Any, exact: bool = False) -> Any:
    """Whatever does not fit the annotation is returned as it is, never coerced.

    Unless `exact`, a record may have lost fields, or gained some with defaults, as it can in a deploy.
    """
    if type(value) is annotation or annotation is Any or value is None:
        return value
    kind = unwrap(annotation)[0]
    cls, args = _class_of(kind), get_args(kind)
    if type(value) is kind or cls in _AS_THEY_ARE:
        return value
    if is_union(kind):
        return _one_of(value, [unwrap(arg)[0] for arg in args], exact)
    if _is_a(cls, _SCALARS):
        return _if_faithful(value, lambda: _scalar(value, cls))
    if is_model(cls) or is_record(cls):
        return _record(value, kind, exact)
    if isinstance(value, dict) and is_typed_dict(cls):
        kinds = {field.name: field.kind for field in _fields(kind)}
        items = {name: revive(item, kinds.get(name, Any), exact) for name, item in value.items()}
        return value if all(items[name] is value[name] for name in value) else items
    if isinstance(value, dict) and _is_a(cls, abc.Mapping):
        return _mapping(value, cls, (*args, Any, Any), exact)
    if isinstance(value, list) and _is_a(cls, _COLLECTIONS):
        return _collection(value, kind, exact)
    if pydantic_types.is_its_own(cls):
        return _if_faithful(value, lambda: _adapter(cls).read(value))
    return value


_adapter = cache(pydantic_types.Adapter)


def _class_of(kind: Any) -> Any:
    origin = get_origin(kind) or kind
    return _STAND_INS.get(origin, origin)


def _is_a(cls: Any, bases: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, bases)


def _if_faithful(value: Json, make: abc.Callable[[], Any]) -> Any:
    """What `make` gives, if that would be stored as `value`."""
    with suppress(Exception):
        if as_json(made := make()) == value:
            return made
    return value


def _scalar(value: Json, cls: Any) -> Any:
    if cls is Image:
        return image_in(value)
    if issubclass(cls, datetime.date | datetime.time):
        return cls.fromisoformat(value)
    if issubclass(cls, datetime.timedelta):
        return cls(seconds=value)
    if issubclass(cls, bytes | bytearray):
        return cls(value.encode() if isinstance(value, str) else base64.b64decode(value["data"]))
    if issubclass(cls, enum.Enum):
        return next((member for member in cls if as_json(member) == value), None) or cls(value)
    if cls is int:  # One that is too big for JSON is stored as its digits.
        return int(decimal.Decimal(value)) if value.lstrip("-").isdigit() else value
    return cls(value)


def _one_of(value: Json, kinds: list[Any], exact: bool) -> Any:
    if type(value) in kinds and not isinstance(value, dict | list):
        return value
    literals = [option for kind in kinds if get_origin(kind) is Literal for option in get_args(kind)]
    if value in literals:
        return value
    passes = (True,) if exact or any(_is_a(_class_of(kind), abc.Mapping) for kind in kinds) else (True, False)
    options = (revive(value, kind, strictly) for strictly in passes for kind in kinds)
    return next((option for option in options if option is not value), value)


def _mapping(value: dict[str, Json], cls: Any, args: tuple[Any, ...], exact: bool) -> Any:
    items = {_key(name, args[0]): revive(item, args[1], exact) for name, item in value.items()}
    if cls is dict:
        same = items.keys() == value.keys() and all(items[name] is value[name] for name in value)
        return value if same and all(type(name) is str for name in items) else items
    return _if_faithful(
        value, lambda: cls(None, items) if _is_a(cls, collections.defaultdict) else cls(items)
    )


def _key(name: str, annotation: Any) -> Any:
    """A key that is not text is stored as its JSON."""
    if annotation is str or (kind := unwrap(annotation)[0]) in (str, Any, object):
        return name
    if (key := revive(name, kind)) is not name or (is_union(kind) and str in get_args(kind)):
        return key
    with suppress(ValueError, TypeError):
        if orjson.dumps(written := orjson.loads(name)).decode() == name and name not in get_args(kind):
            hash(key := revive(written, kind))
            return key
    return name


def _collection(value: list[Json], kind: Any, exact: bool) -> Any:
    cls, args = _class_of(kind), get_args(kind)
    if is_named_tuple(cls):
        kinds, cls = [field.kind for field in _fields(kind)], cls._make
    elif cls is tuple and args and args[-1] is not ...:
        kinds = list(args)
    else:
        kinds = [args[0] if args else Any] * len(value)
    if len(kinds) != len(value):
        return value
    items = [revive(item, each, exact) for item, each in zip(value, kinds, strict=True)]
    if cls is not list or any(new is not old for new, old in zip(items, value, strict=True)):
        with suppress(TypeError):  # A set of things that stayed JSON.
            return cls(items)
    return value


def _fields(kind: Any) -> list[Field]:
    """The fields that are stored, under the names that they are stored by."""
    if not is_model(kind):
        return fields(kind, lenient=True)
    stored = [(name, info) for name, info in kind.model_fields.items() if not info.exclude]
    computed = [
        Field(info.alias or name, Any, False, init=False) for name, info in kind.model_computed_fields.items()
    ]
    return [
        Field(info.serialization_alias or name, info.annotation, info.is_required()) for name, info in stored
    ] + computed


def _matching(kind: Any, value: dict[str, Json]) -> Any:
    """The class, or a subclass, that has just these fields and allows these constants."""
    kinds = {field.name: unwrap(field.kind)[0] for field in _fields(kind)}
    if kinds.keys() == value.keys() and all(
        value[name] in as_json(get_args(each)) for name, each in kinds.items() if get_origin(each) is Literal
    ):
        return kind
    return next(filter(None, (_matching(sub, value) for sub in _class_of(kind).__subclasses__())), None)


def _record(value: Json, kind: Any, exact: bool) -> Any:
    match = _matching(kind, value) if isinstance(value, dict) else None
    if is_model(kind := match or kind):
        # Validators have already had their turn, so their second is trusted only if it changes nothing.
        made = _if_faithful(value, lambda: kind.model_validate_json(orjson.dumps(value)))
        if made is not value:
            return made
        if kind.__pydantic_root_model__:
            return (
                value if exact else kind.model_construct(revive(value, kind.model_fields["root"].annotation))
            )
    if not isinstance(value, dict) or (exact and match is None):
        return value
    if any(field.required and field.name not in value for field in _fields(kind)):
        return value
    return _model(value, kind) if is_model(kind) else _instance(value, kind)


def _model(value: dict[str, Json], cls: Any) -> Any:
    try:
        validated = dict(cls.model_validate_json(orjson.dumps(value)))
        written = as_json(cls.model_construct(**validated))
    except Exception:
        validated, written = {}, {}
    known = {field.name for field in _fields(cls)}
    items = {name: item for name, item in value.items() if name not in known and name not in cls.model_fields}
    for name, info in cls.model_fields.items():
        if (key := info.serialization_alias or name) in value:
            unchanged = key in written and written[key] == value[key]
            items[name] = validated[name] if unchanged else revive(value[key], info.annotation)
    return cls.model_construct(**items)


def _instance(value: dict[str, Json], kind: Any) -> Any:
    # Not through the constructor, whose converters have already had their turn.
    cls = _class_of(kind)
    record = object.__new__(cls)
    for field in _fields(kind):
        if field.name in value:
            item = revive(value[field.name], field.kind)
        elif field.factory is None:
            item = field.default
            if pydantic_types.is_field(item):
                item = NO_DEFAULT if item.is_required() else item.get_default(call_default_factory=True)
        else:
            takes_self = attrs.has(cls) and getattr(attrs.fields(cls), field.name).default.takes_self
            item = field.factory(record) if takes_self else field.factory()
        if item is NO_DEFAULT:
            return value
        object.__setattr__(record, field.name, item)
    return record

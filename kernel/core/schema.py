"""JSON Schemas from Python types, and values checked against them."""

import dataclasses
import datetime
import enum
import pathlib
import types
import uuid
from collections import abc
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, NewType, Union, get_args, get_origin, get_type_hints

import attrs
import cattrs
import cattrs.preconf.orjson

from .errors import InvalidInput, describe, leaves
from .values import Json

Schema = dict[str, Any]

_SCALARS: dict[object, Schema] = {
    Any: {},
    object: {},
    str: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    type(None): {"type": "null"},
    datetime.datetime: {"type": "string", "format": "date-time"},
    datetime.date: {"type": "string", "format": "date"},
    uuid.UUID: {"type": "string", "format": "uuid"},
    pathlib.Path: {"type": "string"},
}
_MOST_PROBLEMS = 20

_converter = cattrs.preconf.orjson.make_converter()
_converter.register_structure_hook_func(lambda kind: kind in (object, type(None)), lambda value, _: value)
_converter.register_structure_hook(uuid.UUID, lambda value, _: uuid.UUID(value))


class Field(NamedTuple):
    name: str
    kind: Any
    required: bool
    default: object = None


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (attrs.has(kind) or dataclasses.is_dataclass(kind))


def schema_of(kind: Any, inside: tuple[Any, ...] = ()) -> Schema:
    """Self-contained, with no references, so that a model or a form can read it directly."""
    origin, args = get_origin(kind) or kind, get_args(kind)
    if kind in inside:
        raise InvalidInput(f"{kind!r} contains itself, so it has no finite schema")
    if origin is Annotated:
        notes = [note for note in args[1:] if isinstance(note, str)]
        return schema_of(args[0], inside) | ({"description": notes[0]} if notes else {})
    if isinstance(kind, NewType):
        return schema_of(kind.__supertype__, inside)
    if origin in _SCALARS:
        return dict(_SCALARS[origin])
    if origin is Literal:
        return _choice(list(args))
    if is_union(kind):
        return {"anyOf": [schema_of(arg, inside) for arg in args]}
    if origin is tuple and args and args[-1] is not ...:
        items = [schema_of(arg, inside) for arg in args]
        return {"type": "array", "prefixItems": items, "minItems": len(items), "maxItems": len(items)}
    if origin in (list, tuple, set, frozenset, abc.Sequence):
        return {"type": "array", "items": schema_of(args[0], inside) if args else {}}
    if origin in (dict, abc.Mapping) and (not args or args[0] is str):
        return {"type": "object", "additionalProperties": schema_of(args[1], inside) if args else True}
    if isinstance(kind, enum.EnumMeta):
        return _choice([member.value for member in kind.__members__.values()])  # type: ignore[var-annotated]
    if is_record(kind) or hasattr(kind, "__required_keys__"):
        return object_schema(_fields(kind), (*inside, kind))
    raise InvalidInput(
        f"{kind!r} has no JSON Schema; use JSON types, an enum, or an attrs class or dataclass"
    )


def object_schema(fields: abc.Sequence[Field], inside: tuple[Any, ...] = ()) -> Schema:
    return {
        "type": "object",
        "properties": {
            field.name: schema_of(field.kind, inside)
            | ({"default": field.default} if type(field.default) in (str, int, bool) else {})
            for field in fields
        },
        "required": [field.name for field in fields if field.required],
        "additionalProperties": False,
    }


def _choice(values: list[Any]) -> Schema:
    kinds = {type(value) for value in values}
    return (_SCALARS.get(kinds.pop(), {}) if len(kinds) == 1 else {}) | {"enum": values}


@cache
def _fields(cls: Any) -> list[Field]:
    hints = get_type_hints(cls, include_extras=True)
    if attrs.has(cls):
        return [
            Field(f.name, hints.get(f.name, f.type or Any), f.default is attrs.NOTHING, f.default)
            for f in attrs.fields(cls)
            if f.init
        ]
    if dataclasses.is_dataclass(cls):
        return [
            Field(f.name, hints[f.name], f.default is f.default_factory is dataclasses.MISSING, f.default)
            for f in dataclasses.fields(cls)
            if f.init
        ]
    return [Field(name, hint, name in cls.__required_keys__) for name, hint in get_type_hints(cls).items()]


class Checker:
    """A compiled schema. It never fetches a reference."""

    def __init__(self, schema: Schema) -> None:
        import jsonschema_rs  # Slow to load, and a client never needs it.

        try:
            self._validator = jsonschema_rs.validator_for(schema, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise InvalidInput(f"not a usable JSON Schema: {str(error).splitlines()[0]}") from None

    def problems(self, value: Json) -> dict[str, str]:
        """What is wrong with `value`, by dotted field name."""
        found: dict[str, str] = {}
        if self._validator.is_valid(value):
            return found
        for error in self._validator.iter_errors(value):
            if (missing := getattr(error.kind, "property", None)) is not None:
                named = [([missing], "is required")]
            elif unexpected := getattr(error.kind, "unexpected", None):
                named = [([name], "is not a known field") for name in unexpected[:_MOST_PROBLEMS]]
            else:
                named = [([], error.message if len(error.message) < 300 else "…" + error.message[-200:])]
            for tail, problem in named:
                found.setdefault(".".join(map(str, [*error.instance_path, *tail]))[:200], problem)
            if len(found) >= _MOST_PROBLEMS:
                break
        return found


def is_union(kind: Any) -> bool:
    return get_origin(kind) in (Union, types.UnionType)


def _union_builder(union: Any) -> abc.Callable[[Json, Any], Any]:
    members = [(Checker(schema_of(kind)), kind) for kind in get_args(union)]

    def build_first_that_fits(value: Json, _: Any) -> Any:
        if type(value) in get_args(union):
            return value
        errors = []
        for checker, kind in members:
            try:
                if not checker.problems(value):
                    return build(value, kind)
            except Exception as error:
                errors.append(error)
        raise errors[0]

    return build_first_that_fits


_converter.register_structure_hook_factory(is_union, _union_builder)


def build(value: Json, kind: Any) -> Any:
    """The Python value for JSON that fits `schema_of(kind)`. The class's own validators may raise."""
    return _converter.structure(value, kind)


def build_problems(value: Json, cls: Any) -> dict[str, str]:
    """What the class's own converters and validators say against `value`, by field where they name one."""
    try:
        build(value, cls)
    except Exception as error:
        return _field_problems(value, cls) or {"": reason(error)}
    return {}


def _field_problems(value: Json, cls: Any) -> dict[str, str]:
    # The constructor stops at the first bad field, and a form should show them all.
    if not is_record(cls):
        return {}
    found: dict[str, str] = {}
    for name, kind, *_ in _fields(cls):
        try:
            if name in value:
                build(value[name], kind)
        except Exception as error:
            found[name] = reason(error)
    if found or not attrs.has(cls):
        return found
    try:
        with attrs.validators.disabled():
            instance = build(value, cls)
    except Exception:
        return found
    for field in attrs.fields(cls):
        try:
            if field.validator is not None:
                field.validator(instance, field, getattr(instance, field.name))
        except Exception as error:
            found[field.name] = reason(error)
    return found


def reason(error: Exception) -> str:
    first = leaves(error)[0]
    # attrs' validators put the message first and their own state after it.
    return describe(Exception(*first.args[:1])).removeprefix("Exception: ")

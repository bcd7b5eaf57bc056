"""Python types as JSON Schemas, and JSON made into those types. pydantic does this for its own types."""

import datetime
import decimal
import enum
import inspect
import pathlib
import uuid
from collections import abc
from functools import cache, cached_property, lru_cache, partial
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin

import attrs

from . import json_schema, pydantic_types, values
from .annotations import NO_DEFAULT, Field, fields, is_named_tuple, is_record, is_typed_dict, is_union, unwrap
from .errors import CallerError, InvalidAnswer, InvalidInput
from .json_schema import QUIET_DEFAULT
from .json_schema import Checker as Checker
from .json_schema import Schema as Schema
from .limits import MIB
from .validators import Read, construct, read_each
from .values import Json


class Shape(NamedTuple):
    """A type's schema, and how to read JSON that fits it. `read` may raise `InvalidAnswer`."""

    schema: Schema
    read: Read = lambda value: value


def _decimal(value: Json) -> decimal.Decimal:
    return decimal.Decimal(str(value))


_SCALARS: dict[object, Shape] = {
    Any: Shape({}),
    object: Shape({}),
    str: Shape({"type": "string"}),
    int: Shape({"type": "integer"}, int),
    float: Shape({"type": "number"}, float),
    bool: Shape({"type": "boolean"}),
    type(None): Shape({"type": "null"}),
    datetime.datetime: Shape({"type": "string", "format": "date-time"}, datetime.datetime.fromisoformat),
    datetime.date: Shape({"type": "string", "format": "date"}, datetime.date.fromisoformat),
    datetime.time: Shape({"type": "string", "format": "time"}, datetime.time.fromisoformat),
    decimal.Decimal: Shape(
        {"anyOf": [{"type": "number"}, {"type": "string", "pattern": r"^-?\d+(\.\d+)?([eE][-+]?\d{1,4})?$"}]},
        _decimal,
    ),
    uuid.UUID: Shape({"type": "string", "format": "uuid"}, uuid.UUID),
    pathlib.Path: Shape({"type": "string"}, pathlib.Path),
}
_COLLECTIONS = {list: list, tuple: tuple, set: set, frozenset: frozenset, abc.Sequence: list}


class Form:
    """A type, or with `of_fields` a function's parameters, ready to check JSON and to read it."""

    def __init__(self, make: abc.Callable[["_Compiler"], Shape]) -> None:
        compiler = _Compiler()
        schema, self._read = make(compiler)
        self._schema = compiler.whole(schema)
        self.schema = json_schema.shown(self._schema)

    @classmethod
    def of_fields(cls, fields: abc.Sequence[Field]) -> "Form":
        """It reads an object into keyword arguments."""
        return cls(lambda compiler: compiler.keywords(fields, ()))

    @cached_property
    def _checker(self) -> Checker:
        return Checker(self._schema)

    def canonical(self, value: Json) -> Json:
        return json_schema.canonical(value, self._schema)

    def parse(self, value: Json) -> Any:
        """Raises `InvalidAnswer`, or whatever a faulty validator raises."""
        if problems := self._checker.problems(value) or json_schema.rounded(value, self._schema):
            raise InvalidAnswer(problems)
        return read_each([("", self._read, value)])[0]


def _form(kind: Any) -> Form:
    return _form_of_class(kind) if isinstance(kind, type) else Form(lambda compiler: compiler.shape(kind, ()))


@lru_cache(256)
def _form_of_class(cls: type) -> Form:
    return Form(lambda compiler: compiler.shape(cls, ()))


def schema_of(kind: Any) -> Schema:
    """With no references, unless a pydantic model contains itself, so that a model or a form can read it."""
    return dict(values.clone(_form(kind).schema))


def parse(value: Json, kind: Any) -> Any:
    """The Python value for `value`. Raises `InvalidAnswer`, with what is wrong by field."""
    return _form(kind).parse(value)


class _Compiler:
    """`inside` holds the types that are being described, outermost first."""

    def __init__(self) -> None:
        self._definitions: dict[str, Schema] = {}

    def whole(self, schema: Schema) -> Schema:
        return schema | {"$defs": self._definitions} if self._definitions else schema

    def shape(self, annotation: Any, inside: tuple[Any, ...]) -> Shape:
        if annotation in inside:
            raise InvalidInput(f"{annotation!r} contains itself, which only a pydantic model may")
        kind, notes = unwrap(annotation)
        if _is_for_pydantic(kind, notes):
            return self._by_pydantic(pydantic_types.Adapter(annotation), notes)
        schema, read = self._plain(kind, (*inside, annotation))
        return Shape(schema | _described(notes), read)

    def _by_pydantic(self, adapter: pydantic_types.Adapter, notes: tuple[Any, ...]) -> Shape:
        for name, schema in adapter.definitions.items():
            if self._definitions.setdefault(name, schema) != schema:
                raise InvalidInput(f"two different models have the name {name}")
        return Shape(adapter.schema | _described(notes), adapter.read)

    def _plain(self, kind: Any, inside: tuple[Any, ...]) -> Shape:
        origin, args = get_origin(kind) or kind, get_args(kind)
        if isinstance(kind, TypeVar):
            return _SCALARS[Any]
        if origin in _SCALARS:
            return _SCALARS[origin]
        if origin is Literal or isinstance(kind, enum.EnumMeta):
            return _choice(args or list(kind))
        if is_union(kind):
            return self._union(args, [self.shape(arg, inside) for arg in args])
        if is_named_tuple(origin):
            return _row([self.shape(field.kind, inside) for field in fields(kind)], origin._make)
        if origin is tuple and args and args[-1] is not ...:
            return _row([self.shape(arg, inside) for arg in args], tuple)
        if origin in _COLLECTIONS:
            item = self.shape(args[0] if args else Any, inside)
            make = _COLLECTIONS[origin]
            return Shape(
                {"type": "array", "items": item.schema},
                lambda value: make(read_each((n, item.read, each) for n, each in enumerate(value))),
            )
        if origin in (dict, abc.Mapping) and (not args or unwrap(args[0]) == (str, ())):
            item = self.shape(args[1] if args else Any, inside)
            return Shape(
                {"type": "object", "additionalProperties": item.schema if args else True},
                lambda value: dict(
                    zip(value, read_each((k, item.read, v) for k, v in value.items()), strict=True)
                ),
            )
        if is_typed_dict(origin):
            return self.keywords(fields(kind), inside)
        if is_record(origin):
            taken = {field.name for field in fields(kind)}
            for name, parameter in () if attrs.has(origin) else inspect.signature(origin).parameters.items():
                if name not in taken and parameter.default is parameter.empty:
                    raise InvalidInput(f"{kind!r} needs {name}, which is not one of its fields")
            schema, read = self.keywords([field for field in fields(kind) if field.init], inside)
            return Shape(schema, lambda value: construct(origin, read(value)))
        raise InvalidInput(
            f"{kind!r} has no JSON Schema; use JSON types, an enum, a dataclass, or a pydantic model"
        )

    def _union(self, kinds: tuple[Any, ...], options: list[Shape]) -> Shape:
        checker = cache(lambda n: Checker(self.whole(options[n].schema)))

        def read(value: Json) -> Any:
            if type(value) in kinds:
                return value
            refusals = []
            for n, option in enumerate(options):
                try:
                    if not checker(n).problems(value):
                        return read_each([("", option.read, value)])[0]
                except InvalidAnswer as refusal:
                    refusals.append(refusal.errors)
            raise InvalidAnswer(refusals[0])

        return Shape({"anyOf": [option.schema for option in options]}, read)

    def keywords(self, fields: abc.Sequence[Field], inside: tuple[Any, ...]) -> Shape:
        """An object, read into a dict by field name. A field that is left out gets its plain default."""
        shapes: dict[str, Shape] = {}
        names, required = {}, []
        defaults: dict[str, abc.Callable[[], Any]] = {}
        for field in fields:
            kind, notes = unwrap(field.kind)
            key, needed = field.name, field.required
            if pydantic_types.is_field(field.default) or any(map(pydantic_types.is_field, notes)):
                adapter = pydantic_types.Adapter(Annotated[kind, *notes] if notes else kind, field.default)
                key, shape = adapter.alias or key, self._by_pydantic(adapter, notes)
                needed = adapter.required and (needed or field.default is not NO_DEFAULT)
                if not adapter.required:
                    defaults[field.name] = adapter.default
            else:
                shape = self.shape(field.kind, inside)
                shape = Shape(shape.schema | _stated_default(field), shape.read)
                if field.default is not NO_DEFAULT:
                    defaults[field.name] = partial(lambda default: default, field.default)
            shapes[key], names[key] = shape, field.name
            required += [key] * needed

        def read(value: Json) -> dict[str, Any]:
            items = read_each((key, shapes[key].read, item) for key, item in value.items())
            given = dict(zip(map(names.__getitem__, value), items, strict=True))
            return given | {name: default() for name, default in defaults.items() if name not in given}

        properties = {key: shape.schema for key, shape in shapes.items()}
        return Shape(
            {"type": "object", "properties": properties, "required": required, "additionalProperties": False},
            read,
        )


def _is_for_pydantic(kind: Any, notes: tuple[Any, ...]) -> bool:
    if is_union(kind) and sum(arg is not type(None) for arg in get_args(kind)) > 1:
        kind_is = pydantic_types.mentioned_in(kind)  # It has its own way to choose among options.
    else:
        kind_is = pydantic_types.is_its_own(get_origin(kind) or kind)
    return kind_is or any(map(pydantic_types.is_its_own, notes))


def _described(notes: tuple[Any, ...]) -> Schema:
    texts = [getattr(note, "documentation", note) for note in notes]  # As `typing_extensions.Doc` has it.
    for text in texts:
        if not isinstance(text, str | None) and not pydantic_types.is_its_own(text):
            raise InvalidInput(
                f"{text!r} in Annotated would be ignored; use a description or pydantic's Field"
            )
    return next(({"description": text} for text in texts if isinstance(text, str)), {})


def _stated_default(field: Field) -> Schema:
    default = field.factory() if field.factory in (list, set, dict) else field.default
    try:
        stated = values.copy(default, "the default", MIB)
    except CallerError:  # It has none, or one that is not data.
        return {}
    return {QUIET_DEFAULT if stated in (None, [], {}) else "default": stated}


def _choice(options: abc.Sequence[Any]) -> Shape:
    written = values.copy(list(options), "a choice", MIB)
    kinds = {type(value) for value in written}
    schema = _SCALARS.get(kinds.pop(), Shape({})).schema if len(kinds) == 1 else {}
    # To Python, though not to JSON, 1 is True.
    keys = [(type(value) is bool, value) for value in written]
    return Shape(schema | {"enum": written}, lambda value: options[keys.index((type(value) is bool, value))])


def _row(items: list[Shape], make: abc.Callable[[list[Any]], Any]) -> Shape:
    size = {"minItems": len(items), "maxItems": len(items)}
    return Shape(
        {"type": "array", "prefixItems": [item.schema for item in items]} | size,
        lambda value: make(read_each((n, items[n].read, each) for n, each in enumerate(value))),
    )

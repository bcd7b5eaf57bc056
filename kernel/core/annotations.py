"""Reading Python's annotations: of a function's parameters, and of a record's fields."""

import dataclasses
import inspect
import sys
import types
from collections.abc import Callable
from functools import cache
from typing import (
    Annotated,
    Any,
    Final,
    NamedTuple,
    NewType,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import attrs

from .errors import InvalidInput

NO_DEFAULT: Any = inspect.Parameter.empty


class Field(NamedTuple):
    name: str
    kind: Any
    required: bool
    default: Any = NO_DEFAULT
    factory: Callable[..., Any] | None = None
    init: bool = True  # Whether the constructor takes it.


def hints(owner: Any) -> dict[str, Any]:
    """The annotations of a function or class, with the postponed ones evaluated."""
    try:
        return get_type_hints(owner, include_extras=True)
    except NameError:
        # A name from the function that defined it can be found only while that function runs.
        names: dict[str, Any] = {owner.__name__: owner}
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if owner.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>."):
                names = {**frame.f_locals, **names}
        module = vars(sys.modules[owner.__module__]) if inspect.isclass(owner) else None
        try:
            return get_type_hints(owner, module, names, include_extras=True)
        except NameError as error:
            raise InvalidInput(f"the annotations of {owner.__name__} cannot be read: {error}") from None


def unwrap(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    """The type behind any aliases and qualifiers, and what `Annotated` says about it."""
    if type(kind) is type:
        return kind, ()
    origin, args = get_origin(kind) or kind, get_args(kind)
    if origin is Annotated:
        inner, notes = unwrap(args[0])
        return inner, (*notes, *args[1:])
    if args and (origin in (Required, NotRequired, Final) or getattr(origin, "_name", "") == "ReadOnly"):
        return unwrap(args[0])
    if isinstance(kind, NewType):
        return unwrap(kind.__supertype__)
    if type(origin).__name__ == "TypeAliasType":
        return unwrap(_filled(origin.__value__, dict(zip(origin.__type_params__, args, strict=False))))
    return (type(None) if kind is None else kind), ()


def is_union(kind: Any) -> bool:
    return get_origin(kind) in (Union, types.UnionType)


def is_record(cls: Any) -> bool:
    return isinstance(cls, type) and (attrs.has(cls) or dataclasses.is_dataclass(cls))


def is_typed_dict(cls: Any) -> bool:
    return isinstance(cls, type) and hasattr(cls, "__required_keys__")


def is_named_tuple(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def fields(kind: Any, *, lenient: bool = False) -> list[Field]:
    """Those of a record, `TypedDict` or named tuple. A generic one's have its arguments filled in.

    If `lenient`, a class whose annotations cannot be evaluated yet has fields of any type.
    """
    cls = get_origin(kind) or kind
    try:
        found = _typed_fields(cls)
    except InvalidInput:
        if not lenient:
            raise
        return _fields(
            cls, dict.fromkeys((n for base in cls.__mro__ for n in inspect.get_annotations(base)), Any)
        )
    given = dict(zip(getattr(cls, "__parameters__", ()), get_args(kind), strict=False))
    return [field._replace(kind=_filled(field.kind, given)) for field in found] if given else found


def _filled(kind: Any, given: dict[Any, Any]) -> Any:
    if variables := get_origin(kind) and getattr(kind, "__parameters__", ()):
        return kind[tuple(given.get(variable, variable) for variable in variables)]
    return next((value for variable, value in given.items() if variable is kind), kind)


@cache
def _typed_fields(cls: Any) -> list[Field]:
    return _fields(cls, hints(cls))


def _fields(cls: Any, kinds: dict[str, Any]) -> list[Field]:
    if is_typed_dict(cls):
        return [
            Field(name, kind, _is_required(kind, name in cls.__required_keys__))
            for name, kind in kinds.items()
        ]
    if is_named_tuple(cls):
        return [
            _field(name, kinds.get(name, Any), cls._field_defaults.get(name, NO_DEFAULT))
            for name in cls._fields
        ]
    found = []
    for field in attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls):
        kind = kinds.get(field.name, field.type or Any)
        if description := field.metadata.get("description"):
            kind = Annotated[kind, description]
        factory = getattr(field, "default_factory", None) or getattr(field.default, "factory", None)
        factory = None if factory is dataclasses.MISSING else factory
        absent = factory or field.default is attrs.NOTHING or field.default is dataclasses.MISSING
        found.append(_field(field.name, kind, NO_DEFAULT if absent else field.default, factory, field.init))
    return found


def _field(name: str, kind: Any, default: Any, factory: Any = None, init: bool = True) -> Field:
    return Field(name, kind, default is NO_DEFAULT and factory is None, default, factory, init)


def _is_required(kind: Any, by_default: bool) -> bool:
    # Under postponed annotations, the class itself has not seen these qualifiers.
    if get_origin(kind) in (Required, NotRequired):
        return get_origin(kind) is Required
    qualified = get_origin(kind) and unwrap(kind)[0] is not kind
    return _is_required(get_args(kind)[0], by_default) if qualified else by_default

"""Events and records as named JSON, for the wire and for exports. Fields at their default are left out."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin

import cattrs
from cattrs.cols import list_structure_factory
from cattrs.strategies import configure_union_passthrough
from cattrs.v import format_exception

from .errors import InvalidInput
from .events import EVENT_TYPES, Event
from .records import File, Image
from .values import Json

T = TypeVar("T")

_NAMES = {cls: re.sub(r"(?<=.)([A-Z])", r"_\1", cls.__name__).lower() for cls in EVENT_TYPES}
_CLASSES = {name: cls for cls, name in _NAMES.items()}


def _exactly(value: object, kind: type) -> object:
    if type(value) is not kind and not (kind is float and type(value) is int):
        raise TypeError(f"expected {kind.__name__}")
    return value


def _is_list(kind: Any) -> bool:
    return get_origin(kind) is list


def _only_lists(kind: Any, converter: cattrs.BaseConverter) -> Callable[[Any, Any], Any]:
    structure = list_structure_factory(kind, converter)
    return lambda value, _: structure(_exactly(value, list), kind)


def _problem(error: BaseException, kind: type | None) -> str:
    if get_origin(kind) is Literal:
        return f"expected one of {', '.join(map(repr, get_args(kind)))}"
    return format_exception(error, kind)


_converter = cattrs.Converter(omit_if_default=True)
configure_union_passthrough(str | int | float | bool | None, _converter)
# By default cattrs coerces, and would read "no" as True.
for _kind in (str, int, float, bool):
    _converter.register_structure_hook(_kind, _exactly)
_converter.register_structure_hook_factory(_is_list, _only_lists)
_converter.register_unstructure_hook_func(lambda kind: kind is Any, lambda value: value)
_converter.register_unstructure_hook(Image, Image.to_json)
_converter.register_structure_hook(Image, lambda data, _: Image.from_json(data))
_converter.register_unstructure_hook(File, File.to_json)
_converter.register_structure_hook(File, lambda data, _: File.from_json(data))


def to_json(record: object) -> Json:
    return _converter.unstructure(record)


def from_json(data: Json, cls: type[T]) -> T:
    try:
        return _converter.structure(data, cls)
    except (cattrs.BaseValidationError, TypeError, AttributeError) as error:
        raise InvalidInput("; ".join(cattrs.transform_error(error, "$", _problem)[:5])) from None


def event_to_json(event: Event) -> dict[str, Any]:
    return {"type": _NAMES[type(event)], **_converter.unstructure(event)}


def event_from_json(data: Json) -> Event:
    """Fields that it does not know are passed over."""
    name = data.get("type") if isinstance(data, Mapping) else None
    if not isinstance(name, str):
        raise InvalidInput("an event is an object with a type")
    if name not in _CLASSES:
        raise InvalidInput(f"the event type {name!r:.80} is not known here, and may be from a newer release")
    return from_json(data, _CLASSES[name])


def known_events(items: Iterable[Json]) -> list[Event]:
    """For a reader that only shows events, and so can pass over those of a newer release."""
    return [event_from_json(data) for data in items if data["type"] in _CLASSES]

"""Running a class's own converters and validators, and collecting what they refuse, by field."""

from collections import abc
from functools import partial
from typing import Any

import attrs

from .errors import InvalidAnswer, ToolFailed, storable
from .json_schema import MOST_PROBLEMS
from .values import Json

Read = abc.Callable[[Json], Any]


def read_each(parts: abc.Iterable[tuple[str | int, Read, Json]]) -> list[Any]:
    """Read every part, so that a form can show all that is wrong. A validator refuses as in pydantic."""
    found: list[Any] = []
    problems: dict[str, str] = {}
    for name, read, value in parts:
        try:
            found.append(read(value))
        except InvalidAnswer as error:
            problems |= {f"{name}.{inner}".strip("."): text for inner, text in error.errors.items()}
        except (ValueError, AssertionError, ToolFailed, TypeError) as error:
            # attrs' own validators put the message first and the attribute after it.
            of_attrs = len(error.args) > 1 and isinstance(error.args[1], attrs.Attribute)
            if isinstance(error, TypeError) and not of_attrs:
                raise
            problems[str(name)] = storable(str(error.args[0] if of_attrs else error)) or "is not valid"
        if len(problems) >= MOST_PROBLEMS:
            break
    if problems:
        raise InvalidAnswer(problems)
    return found


def construct(cls: Any, given: dict[str, Any]) -> Any:
    if not attrs.has(cls):
        return cls(**given)
    try:
        return cls(**{field.alias: given[field.name] for field in attrs.fields(cls) if field.name in given})
    except (ValueError, AssertionError, TypeError):
        _blame_fields(cls, given)
        raise


def _blame_fields(cls: Any, given: dict[str, Any]) -> None:
    """The constructor stops at the first bad field, so the validators are run again on a draft."""
    twin = attrs.make_class(
        cls.__name__,
        {
            f.name: attrs.field(
                default=f.default, converter=f.converter, alias=f.name, init=f.init, kw_only=True
            )
            for f in attrs.fields(cls)
        },
    )
    draft = object.__new__(cls)
    converters = {
        f.name: f.converter for f in attrs.fields(cls) if not isinstance(f.converter, attrs.Converter | None)
    }
    read_each((name, converters[name], value) for name, value in given.items() if name in converters)
    for name, value in vars(twin(**given)).items():
        object.__setattr__(draft, name, value)
    checked = [f for f in attrs.fields(cls) if f.validator and hasattr(draft, f.name)]
    read_each((f.name, partial(f.validator, draft, f), getattr(draft, f.name)) for f in checked)

"""JSON Schemas, wherever they came from: checking a value against one, and reading a value by one."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import orjson

from .errors import InvalidInput
from .values import Json, has_long_numbers

Schema = dict[str, Any]
Path = tuple[str | int, ...]

MOST_PROBLEMS = 20
DEFINITIONS = "#/$defs/"
# Holds a default that would tell a reader nothing, such as None, until `shown` takes it out.
QUIET_DEFAULT = "x-default"
# Holds a pattern that pydantic enforces, by its own rules for letters, until `shown` puts it back.
OWN_PATTERN = "x-pattern"
_BY_NAME = ("properties", "patternProperties", "$defs")
_IN_A_LIST = ("anyOf", "oneOf", "allOf", "prefixItems")
_ALONE = ("items", "additionalProperties", "propertyNames", "contains", "contentSchema", "not")
_TYPES = {dict: ["object"], list: ["array"], int: ["integer", "number"], float: ["number", "integer"]}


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
        if not self._validator.is_valid(value):
            named = (each for error in self._validator.iter_errors(value) for each in _named(error))
            for path, problem in islice(named, MOST_PROBLEMS):
                found.setdefault(dotted(path), problem)
        return found


def dotted(path: Path) -> str:
    return ".".join(map(str, path))[:200]


def _named(error: Any) -> Iterator[tuple[Path, str]]:
    path = tuple(error.instance_path)
    options = getattr(error.kind, "context", ())
    meant = [errors for errors in options if not any(_rules_out(each, len(path)) for each in errors)]
    if len(meant) == 1 and meant[0]:
        for inner in meant[0]:
            yield from _named(inner)
    elif (missing := getattr(error.kind, "property", None)) is not None:
        yield (*path, missing), "is required"
    elif unexpected := getattr(error.kind, "unexpected", None):
        yield from (((*path, name), "is not a known field") for name in unexpected)
    else:
        yield path, error.message if len(error.message) < 300 else "…" + error.message[-200:]


def _rules_out(error: Any, depth: int) -> bool:
    """Whether a union's option was not the one meant: it is of another type, or has another tag."""
    below = len(error.instance_path) - depth
    return hasattr(error.kind, "expected_value") if below == 1 else not below and hasattr(error.kind, "types")


def rewrite(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy in which each schema, innermost first, has been through `change`."""
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for word, inner in schema.items():
        if word in _BY_NAME:
            copy[word] = {name: rewrite(each, change) for name, each in inner.items()}
        elif word in _IN_A_LIST:
            copy[word] = [rewrite(each, change) for each in inner]
        elif word in _ALONE:
            copy[word] = rewrite(inner, change)
    return change(copy)


def shown(schema: Schema) -> Schema:
    def plain(each: Schema) -> Schema:
        return {"pattern" if k == OWN_PATTERN else k: v for k, v in each.items() if k != QUIET_DEFAULT}

    return dict(rewrite(schema, plain))


def canonical(value: Json, schema: Schema) -> Json:
    """One form for all the ways to write `value`: with defaults filled in, and 5.0 as 5."""

    def whole(number: float, *_: object) -> float:
        return int(number) if abs(number) < 2**63 and number == int(number) else number

    return _walk(value, schema, schema, (), whole)


def rounded(value: Json, schema: Schema) -> dict[str, str]:
    """The numbers in `value` that would change on becoming the `int` or `float` that `schema` asks for."""
    found = {}

    def check(number: float, schema: Schema, path: Path) -> float:
        if schema.get("type") == "number" and float(number) != number:
            found[dotted(path)] = f"{number} has too many digits to be kept exactly"
        elif schema.get("type") == "integer" and isinstance(number, float) and abs(number) >= 2**53:
            found[dotted(path)] = f"{number} is not exact; write out its digits"
        return number

    if has_long_numbers(orjson.dumps(value)):
        _walk(value, schema, schema, (), check)
    return found


def _walk(
    value: Json, schema: Any, root: Schema, path: Path, number: Callable[[float, Schema, Path], float]
) -> Json:
    if type(value) not in _TYPES:
        return value
    schema = _option_for(value, schema, root)
    if isinstance(value, dict):
        known, other = schema.get("properties", {}), schema.get("additionalProperties")
        filled = {
            name: _walk(item, known.get(name, other), root, (*path, name), number)
            for name, item in value.items()
        }
        for name in known.keys() - value.keys():
            for word in ("default", QUIET_DEFAULT):
                if isinstance(known[name], dict) and word in known[name]:
                    filled[name] = _walk(known[name][word], None, root, path, number)
        return filled
    if isinstance(value, list):
        first, other = schema.get("prefixItems", ()), schema.get("items")
        return [
            _walk(item, first[n] if n < len(first) else other, root, (*path, n), number)
            for n, item in enumerate(value)
        ]
    return number(value, schema, path)


def _option_for(value: Json, given: Any, root: Schema) -> Schema:
    """The part of `schema` that describes `value`, or nothing where that takes more than its type to tell."""
    schema = _followed(given, root)
    if not (options := schema.get("anyOf") or schema.get("oneOf")) or "type" in schema:
        return schema
    options = [_followed(option, root) for option in options]
    for name in _TYPES[type(value)]:
        if fitting := [option for option in options if option.get("type") == name]:
            return fitting[0] if len(fitting) == 1 else {}
    return {}


def _followed(schema: Any, root: Schema) -> Schema:
    if isinstance(schema, dict) and "$ref" in schema:
        schema = root.get("$defs", {}).get(schema["$ref"].removeprefix(DEFINITIONS))
    return schema if isinstance(schema, dict) else {}

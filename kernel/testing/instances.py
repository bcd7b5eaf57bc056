"""Values drawn from a JSON Schema. Each choice is from a short list, simplest first."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from hypothesis import strategies as st

from ..core.values import Json

Draw = Callable[[st.SearchStrategy[Any]], Any]

_WORDS = (
    "a",
    "Ada Lovelace",
    "",
    " ",
    "0",
    "ada@example.com",
    "+14155550123",
    "naïve ☃",
    "<b>'\"\n",
    "x" * 300,
)
_NUMBERS = (1, 0, 2, -1, 7, 100, 10**6)
_FORMATS = {
    "date": "2024-02-29",
    "date-time": "2024-02-29T23:59:59Z",
    "email": "ada@example.com",
    "time": "23:59:59Z",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_ANYTHING = ("string", "integer", "boolean", "null")
_MOST_DEPTH = 6


def draw_instance(number: Callable[[int], int], draw: Draw, root: Json) -> Json:
    """Fits the common keywords. One that misses a rarer keyword is refused, as a person's slip would be."""

    def pick(options: Sequence[Any]) -> Any:
        return options[number(len(options))]

    def value(schema: Json, depth: int) -> Json:
        if depth > _MOST_DEPTH:
            return None
        schema = schema if isinstance(schema, dict) else {}
        if schema.get("$ref", "").startswith("#"):
            target = root
            for name in schema["$ref"].split("/")[1:]:
                target = target.get(name, {}) if isinstance(target, dict) else {}
            return value(target, depth + 1)
        if parts := schema.get("allOf"):
            return value(_merge([{**schema, "allOf": None}, *parts]), depth + 1)
        if "const" in schema:
            return schema["const"]
        if options := schema.get("enum") or schema.get("examples"):
            return pick(options)
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return value(_merge([{**schema, "anyOf": None, "oneOf": None}, pick(options)]), depth + 1)
        kinds = schema.get("type", ["object"] if "properties" in schema else _ANYTHING)
        match kinds if isinstance(kinds, str) else pick(kinds):
            case "object":
                required, other = schema.get("required", ()), schema.get("additionalProperties")
                fields = dict.fromkeys(required, other) | schema.get("properties", {})
                if isinstance(other, dict):
                    fields.setdefault("a", other)
                return {
                    name: value(field, depth + 1)
                    for name, field in fields.items()
                    if name in required or pick((False, True))
                }
            case "array":
                items = [value(item, depth + 1) for item in schema.get("prefixItems", ())]
                size = min(schema.get("minItems", 0) + pick((1, 0, 2)), schema.get("maxItems", math.inf))
                return items + [value(schema.get("items"), depth + 1) for _ in range(size - len(items))]
            case "string" if "pattern" in schema and (pattern := _compile(schema["pattern"])):
                return draw(st.from_regex(pattern, fullmatch=True))
            case "string":
                text = _FORMATS.get(schema.get("format", "")) or pick(_WORDS)
                return text.ljust(schema.get("minLength", 0), "a")[: schema.get("maxLength")]
            case "integer":
                return pick(_numbers(schema, _NUMBERS, whole=True))
            case "number":
                return pick(_numbers(schema, (*_NUMBERS, 0.5), whole=False))
            case "boolean":
                return pick((True, False))
        return None

    return value(root, 0)


def _merge(schemas: Sequence[Json]) -> Json:
    merged: Json = {}
    for schema in schemas:
        if isinstance(schema, dict):
            both = {
                "properties": merged.get("properties", {}) | schema.get("properties", {}),
                "required": [*merged.get("required", ()), *schema.get("required", ())],
            }
            merged |= schema | {name: value for name, value in both.items() if value}
    return merged


def _compile(pattern: str) -> re.Pattern[str] | None:
    """A schema's patterns are in JavaScript's dialect, whose digits and words are ASCII."""
    try:
        return re.compile(pattern, re.ASCII)
    except re.error:
        return None


def _numbers(schema: Json, usual: Sequence[float], *, whole: bool) -> list[float]:
    """The usual numbers that fit, and those at the bounds."""
    above, below = schema.get("exclusiveMinimum", -math.inf), schema.get("exclusiveMaximum", math.inf)
    least, most = schema.get("minimum", above), schema.get("maximum", below)
    edges = [n for n in (least, least + 1, most, most - 1, (least + most) / 2) if math.isfinite(n)]
    numbers = [*usual, *(map(math.floor, edges) if whole else edges)]
    if step := schema.get("multipleOf"):
        numbers = [n * step for n in dict.fromkeys(math.ceil(n / step) for n in numbers)]
    return [n for n in numbers if least <= n <= most and above < n < below] or [0]

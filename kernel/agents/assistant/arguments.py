"""A call's arguments as models write them, repaired where only one reading is possible."""

import re
from contextlib import suppress

import orjson

from ...core import values
from ...core.errors import InvalidInput
from ...core.values import Json
from ..portable import resolved
from .messages import clip

SHOWN_CHARACTERS = 500
ARGUMENT_BYTES = 2**20
_DEEPEST = 32
_BREAK = re.compile("[\n\r\t]")
# A string that never closes matches too, which keeps the search linear.
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_ESCAPES = str.maketrans({"\n": r"\n", "\r": r"\r", "\t": r"\t"})
_KINDS = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"integer", "number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}


def read_arguments(text: str, schema: Json) -> str:
    """JSON text of an object, with every number exact. Raises `InvalidInput`, worded for the model."""
    try:
        written = values.loads(text := _with_breaks_escaped(text.strip()) or "{}", by_hand=True)
    except orjson.JSONDecodeError as error:
        raise InvalidInput(
            f"the arguments are not valid JSON ({error}): {clip(text, SHOWN_CHARACTERS)!r}"
        ) from None
    args = {} if written in (None, "", []) else _Repair(schema).value(written, schema | {"type": "object"}, 0)
    if not isinstance(args, dict):
        raise InvalidInput(f"the arguments are not a JSON object: {clip(text, SHOWN_CHARACTERS)!r}")
    data = values.encode(args, "the arguments", ARGUMENT_BYTES)
    return text if args == written else data.decode()


def _with_breaks_escaped(text: str) -> str:
    """Models put real line breaks and tabs inside strings, which JSON forbids."""
    return _STRING.sub(lambda string: string[0].translate(_ESCAPES), text) if _BREAK.search(text) else text


class _Repair:
    def __init__(self, root: Json) -> None:
        self._root = root

    def value(self, value: Json, schema: Json, depth: int) -> Json:
        if depth > _DEEPEST:
            return value
        fitting = self._fitting(value, schema)
        if isinstance(value, str) and not fitting:
            with suppress(orjson.JSONDecodeError):
                if fitting := self._fitting(inside := values.loads(value, by_hand=True), schema):
                    value = inside
        if len(fitting) != 1:
            return value
        (schema,) = fitting
        if isinstance(value, list):
            leading = schema.get("prefixItems", [])
            kinds = [*leading, *[schema.get("items")] * len(value)]
            return [self.value(item, kind, depth + 1) for item, kind in zip(value, kinds, strict=False)]
        if isinstance(value, dict):
            fields, required = schema.get("properties", {}), schema.get("required", ())
            return {
                name: self.value(item, fields.get(name, schema.get("additionalProperties")), depth + 1)
                for name, item in value.items()
                if item is not None
                or name in required
                or name not in fields
                or self._fitting(None, fields[name])
            }
        return value

    def _fitting(self, value: Json, schema: Json, depth: int = 0) -> list[Json]:
        """The alternatives of `schema` that take a value of this JSON type."""
        schema = resolved(schema, self._root)
        if "type" in schema:
            kinds = set(schema["type"]) if isinstance(schema["type"], list) else {schema["type"]}
        elif choices := schema.get("enum") or ([schema["const"]] if "const" in schema else ()):
            kinds = {kind for choice in choices for kind in _KINDS[type(choice)]}
        elif depth < 4 and (branches := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")):
            return [found for branch in branches for found in self._fitting(value, branch, depth + 1)]
        else:
            return [schema]
        return [schema] if kinds & _KINDS[type(value)] else []

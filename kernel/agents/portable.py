"""Tools' names and schemas in a form that every provider accepts. Calls must still fit the real schema."""

import re
from functools import lru_cache

import orjson

from ..core import values
from ..core.values import Json

_COMBINING = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_COMBINING, "not", "enum", "const", "if", "then", "else")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = (*_COMBINING, "items", "prefixItems", "additionalProperties")


@lru_cache(maxsize=1024)
def legal_name(name: str) -> str:
    legal = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    legal = legal if re.match(r"[a-zA-Z_]", legal) else f"t_{legal}"
    return legal if len(legal) <= 64 else f"{legal[:55]}_{values.digest(name)[:8]}"


def resolved(schema: Json, root: Json) -> Json:
    """A schema with its reference followed. One that leads nowhere allows anything."""
    for _ in range(16):
        if not (isinstance(schema, dict) and str(schema.get("$ref")).startswith("#")):
            break
        target = root
        for name in schema["$ref"].split("/")[1:]:
            target = target.get(name) if isinstance(target, dict) else None
        schema = (target if isinstance(target, dict) else {}) | {
            k: v for k, v in schema.items() if k != "$ref"
        }
    return schema if isinstance(schema, dict) else {}


def portable_schema(schema: Json) -> Json:
    """A plain object at the top, whose other rules move into its description, and `items` in each array."""
    top = {name: value for name, value in resolved(schema, schema).items() if name != "$schema"}
    if rules := {name: top.pop(name) for name in _NOT_AT_THE_TOP if name in top}:
        choices: dict[str, list[Json]] = {}
        for branch in (each for name in _COMBINING for each in rules.get(name, ())):
            for name, field in resolved(branch, schema).get("properties", {}).items():
                if field not in choices.setdefault(name, []):
                    choices[name].append(field)
        top["properties"] = {name: _any_of(fields) for name, fields in choices.items()} | top.get(
            "properties", {}
        )
        note = f"The arguments must also fit this schema: {orjson.dumps(rules).decode()}"
        top["description"] = f"{top.get('description', '')} {note}".lstrip()
    return _with_items({"properties": {}} | top | {"type": "object"})


def _any_of(schemas: list[Json]) -> Json:
    distinct = [schema for index, schema in enumerate(schemas) if schema not in schemas[:index]]
    return {"anyOf": distinct} if len(distinct) > 1 else distinct[0] if distinct else {}


def _with_items(schema: Json) -> Json:
    if isinstance(schema, list):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = schema | {name: _with_items(schema[name]) for name in _NESTED if name in schema}
    for name in _MAPS:
        if isinstance(schema.get(name), dict):
            schema[name] = {key: _with_items(each) for key, each in schema[name].items()}
    kind, items = schema.get("type"), schema.get("items")
    if (kind == "array" or (isinstance(kind, list) and "array" in kind)) and not isinstance(items, dict):
        schema["items"] = _any_of(items if isinstance(items, list) else schema.get("prefixItems", []))
    return schema

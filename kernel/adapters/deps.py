"""What a tool writes into the turn's `deps`. A replay skips the tool, so it must write the same."""

from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from ..core import results, revival
from ..core.annotations import hints, is_record
from ..core.errors import InvalidInput
from ..core.model_dumps import is_model
from ..core.values import Json


def _fields(deps: Any) -> dict[str, Any]:
    """Those of an object that is data. Any other, such as a database session, has none."""
    if isinstance(deps, dict):
        return deps
    is_data = isinstance(deps, SimpleNamespace) or is_record(type(deps)) or is_model(type(deps))
    if not is_data:
        return {}
    names = getattr(deps, "__dict__", None) or getattr(deps, "__slots__", ())
    return {name: getattr(deps, name, None) for name in names}


def _revived(deps: Any, name: str, value: Json) -> Any:
    kind = Any
    with suppress(InvalidInput, TypeError):
        kind = hints(type(deps)).get(name, Any)
    return revival.revive(value, kind)


def snapshot(deps: Any) -> dict[str, Json]:
    fields = {}
    for name, value in _fields(deps).items():
        with suppress(InvalidInput):
            fields[str(name)] = results.as_json(value)
    return fields


def changes(deps: Any, before: dict[str, Json]) -> Json:
    """None, or the fields that were `set` or `removed`, and those `lost` because JSON cannot hold them."""
    if (after := snapshot(deps)) == before:
        return None
    found: Json = {"set": {}, "lost": [], "removed": [name for name in before if name not in after]}
    for name, value in after.items():
        if name not in before or before[name] != value:
            with suppress(Exception):  # The tool has run, so nothing may fail its call now.
                if _revived(deps, name, value) == _fields(deps)[name]:
                    found["set"][name] = value
                    continue
            found["lost"].append(name)
    return found


def restore(deps: Any, changed: Json, tool: str) -> None:
    if changed["lost"]:
        raise InvalidInput(
            f"{tool} changed {changed['lost'][0]!r} in the agent's deps or context, and a restart lost that; "
            "keep only JSON or annotated data there"
        )
    for name, value in changed["set"].items():
        if isinstance(deps, dict):
            deps[name] = value
        else:
            object.__setattr__(deps, name, _revived(deps, name, value))
    for name in changed["removed"]:
        (deps if isinstance(deps, dict) else vars(deps)).pop(name, None)

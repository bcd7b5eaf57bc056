"""pydantic's models as JSON, without importing pydantic."""

import math
import sys
from typing import Any

from .errors import InvalidInput


def is_model(cls: object) -> bool:
    """Whether it is a pydantic model's class. There can be none until the user has imported pydantic."""
    main = sys.modules.get("pydantic.main")
    return main is not None and isinstance(cls, type) and issubclass(cls, main.BaseModel)


def dump_model(model: Any) -> Any:
    """JSON from which the model's class can make it again."""
    _check_whole(model.model_dump(warnings=False))
    return _as_read(model, model.model_dump(mode="json", round_trip=True, by_alias=False))


def _as_read(value: Any, dumped: Any) -> Any:
    """`dumped` under the names that its models read, which need not be those that they write."""
    if is_model(type(value)) and value.__pydantic_root_model__:
        return _as_read(value.root, dumped)
    if is_model(type(value)) and isinstance(dumped, dict):
        aliases = {name: info.validation_alias for name, info in type(value).model_fields.items()}
        return {
            _first_name(aliases.get(name)) or name: _as_read(getattr(value, name, None), item)
            for name, item in dumped.items()
        }
    if isinstance(value, list | tuple) and isinstance(dumped, list) and len(value) == len(dumped):
        return list(map(_as_read, value, dumped))
    if isinstance(value, dict) and isinstance(dumped, dict) and len(value) == len(dumped):
        return dict(zip(dumped, map(_as_read, value.values(), dumped.values()), strict=True))
    return dumped


def _first_name(alias: Any) -> str | None:
    return next((name for name in getattr(alias, "choices", [alias]) if isinstance(name, str)), None)


def _check_whole(dumped: Any) -> None:
    """pydantic would write a mask for a secret, and may write null for NaN."""
    if hasattr(dumped, "get_secret_value"):
        raise InvalidInput("it holds a secret, which would be stored as a mask")
    if isinstance(dumped, float) and not math.isfinite(dumped):
        raise InvalidInput(f"it holds {dumped}")
    if isinstance(dumped, dict | list | tuple | set | frozenset):
        for item in dumped.values() if isinstance(dumped, dict) else dumped:
            _check_whole(item)

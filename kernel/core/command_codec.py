"""Commands as JSON, from a client to a server and from one node to another: a method and its parameters."""

import re
from typing import get_args

from . import values
from .codec import from_json, to_json
from .commands import Command
from .errors import InvalidInput
from .values import Json

_METHODS = {kind: re.sub(r"(?<=.)([A-Z])", r"_\1", kind.__name__).lower() for kind in get_args(Command)}
_KINDS = {method: kind for kind, method in _METHODS.items()}
# These may hold the caller's own classes.
_FREE_FORM = {"metadata", "value", "args"}


def command_to_json(command: Command, most_bytes: int) -> tuple[str, dict[str, Json]]:
    params = to_json(command)
    for name in _FREE_FORM & params.keys():
        params[name] = values.copy(params[name], name, most_bytes)
    return _METHODS[type(command)], params


def command_from_json(method: str, params: Json) -> Command:
    if method not in _KINDS:
        raise InvalidInput(f"the session's node is too old to know {method!r}")
    command: Command = from_json(params, _KINDS[method])
    return command

"""Calls and asks that format version 1 recorded. It kept no scope, only a key that is a digest of the scope.

So a try's scope is found by testing, as a replay enters each one. Until then it lies under the scope None.
"""

from collections.abc import Sequence

from . import events as e
from .tries import Tries, Try
from .values import Json, digest

_SORTS = {"confirmation": "confirm", "interaction": "ask"}


def given_key(opened: e.CallOpened) -> str | None:
    """The key that the agent gave a call outside any step or tool, which was stored readably."""
    return opened.key.partition("\n")[2] or None


def is_approval(opened: e.AskOpened, name: str, args: Json) -> bool:
    """Whether this ask was the kernel's approval of the call that it names."""
    return opened.scope is None and opened.key == digest(opened.call_id, digest(name, args))


def place(tries: Tries, scope: str, kind: str = "", names: Sequence[str] = (), key: str = "") -> list[Try]:
    """Move into `scope` the tries that were made there: under `key`, or with none. Only `names`, if given."""
    placed, rest = [], []
    for each in tries.inside.get(None, ()):
        wanted = not names or (each.kind == kind and each.name in names)
        if wanted and (given := _key_in(each, scope, key)) is not None:
            each.scope, each.key = scope, given
            placed.append(each)
        else:
            rest.append(each)
    if placed:
        tries.inside[None] = rest
        tries.inside[scope] = sorted([*placed, *tries.inside.get(scope, ())], key=lambda each: each.seq)
    return placed


def _key_in(recorded: Try, scope: str, key: str) -> str | None:
    """The key that the agent gave it, or "", if it was made in `scope`."""
    opened, sort = recorded.opened, _SORTS.get(recorded.kind, f"{recorded.kind} {recorded.name}")
    if "\n" in recorded.key:
        return None if scope else recorded.key.partition("\n")[2]
    if key and recorded.key == digest(scope, f"{sort}\n{key}"):
        return key
    if isinstance(opened, e.AskOpened):
        thirds = [opened.schema] if opened.kind == "interaction" else [None, opened.call_id]
        unkeyed = [digest(scope, sort, opened.prompt, third, opened.details) for third in thirds]
    else:
        unkeyed = [digest(scope, sort, digest(recorded.name, recorded.content))]
    return "" if recorded.key.partition("\t")[0] in unkeyed else None

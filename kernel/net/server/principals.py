"""Who a client is, and what it may do."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Literal

from attrs import converters, field, frozen

from ...core.errors import InvalidInput
from ...core.values import check_name

Action = Literal[
    "create",
    "list",
    "read",
    "send",
    "answer",
    "cancel",
    "set_directory",
    "fork",
    "delete",
    "signal",
    "update",
    "rewind",
    "revoke",
]
# What an action also amounts to. A rule that refuses the one cannot be got round by the other.
IMPLIED: dict[Action, Action] = {"fork": "read", "update": "send", "rewind": "send", "revoke": "answer"}


def _names(given: Iterable[str]) -> tuple[str, ...]:
    if isinstance(given, str):
        raise InvalidInput(f"a principal's roles and agents are lists, such as [{given!r}]")
    return tuple(sorted(check_name(name, "a principal's role or agent") for name in given))


@frozen
class Principal:
    """`allows(action, session_name, owner)` decides each action. Without it, only the owner may act.

    `roles` are what a tool's `approver` and a wait's `role` ask for. With `agents`, it may create sessions
    for those agents alone.
    """

    name: str | None
    allows: Callable[[Action, str, str | None], bool | Awaitable[bool]] | None = field(default=None)
    roles: tuple[str, ...] = field(default=(), converter=_names)
    agents: tuple[str, ...] | None = field(default=None, converter=converters.optional(_names))


# Whoever holds the server's own token.
OPERATOR = Principal(None)

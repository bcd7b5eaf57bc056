"""The smooth-operator protocol: tools for an Assistant, and `PROTOCOL` for `kernel.serve`."""

from typing import TYPE_CHECKING, Any

from .tools import INTERACTION_TOOLS

if TYPE_CHECKING:
    from .actions import PROTOCOL

__all__ = ["INTERACTION_TOOLS", "PROTOCOL"]


def __getattr__(name: str) -> Any:
    # An agent that only wants the tools need not load the server.
    if name == "PROTOCOL":
        from .actions import PROTOCOL

        return PROTOCOL
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

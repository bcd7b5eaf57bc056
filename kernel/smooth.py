"""The smooth-operator protocol: tools for an Assistant, and `PROTOCOL` for `kernel.serve`."""

from typing import TYPE_CHECKING, Any

from .protocols.smooth.tools import INTERACTION_TOOLS

if TYPE_CHECKING:
    from .protocols.smooth.actions import PROTOCOL

__all__ = ["INTERACTION_TOOLS", "PROTOCOL"]


def __getattr__(name: str) -> Any:
    # An agent that only wants the tools need not load the server.
    if name == "PROTOCOL":
        from .protocols.smooth.actions import PROTOCOL

        return PROTOCOL
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

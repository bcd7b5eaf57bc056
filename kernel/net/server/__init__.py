"""The server. `service` decides everything, and `listening` and `asgi` carry its bytes."""

from . import interim  # noqa: F401
from .listening import listen

__all__ = ["listen"]

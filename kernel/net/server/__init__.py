"""The server. `service` decides everything, and `listening` and `asgi` carry its bytes."""

from .listening import listen

__all__ = ["listen"]

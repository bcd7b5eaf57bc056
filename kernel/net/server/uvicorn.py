"""Two things that ASGI has no message for, and that uvicorn needs if it is to stop in time.

On SIGTERM it waits for every response to end before it tells the application, and it waits without end to
flush a client that has stopped reading. The one way to its server object is through its signal handler.
"""

import signal
from collections.abc import Mapping
from typing import Any


class Uvicorn:
    """Under any other server, it does nothing."""

    def __init__(self) -> None:
        self._server: Any = None
        self._find()  # Now, in case the application goes on to install a handler of its own.

    @property
    def stopping(self) -> bool:
        return self._find() and bool(self._server.should_exit)

    def drop(self, scope: Mapping[str, Any]) -> None:
        """Close this request's connection, whatever it has yet to write."""
        for connection in list(self._server.server_state.connections) if self._find() else ():
            # Middleware may have copied the scope, but seldom its headers.
            if (getattr(connection, "scope", None) or {}).get("headers") is scope["headers"]:
                connection.transport.abort()

    def _find(self) -> bool:
        owner = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
        if hasattr(owner, "should_exit") and hasattr(owner, "server_state"):
            self._server = owner
        return self._server is not None

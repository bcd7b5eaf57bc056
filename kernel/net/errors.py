"""Errors that only a server or a client can meet."""

import logging

from ..core.errors import FatalError, KernelError

log = logging.getLogger("kernel.net")


class CannotListen(FatalError, code="cannot_listen"):
    """The server cannot bind its address."""


class Unreachable(KernelError, code="unreachable"):
    """The server could not be reached in time. A request that was under way may have taken effect."""


class InternalError(KernelError, code="internal_error"):
    """The server failed on this request. The cause is in its log."""

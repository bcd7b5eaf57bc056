"""The HTTP routes that protocols add to every server."""

from ..net.server.routing import Route

ROUTES: tuple[Route, ...] = ()

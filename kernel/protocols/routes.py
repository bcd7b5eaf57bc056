"""The HTTP routes that protocols add to every server."""

from ..net.server.routing import Route
from .ag_ui.routes import AG_UI_ROUTES
from .ai_sdk.routes import AI_SDK_ROUTES

ROUTES: tuple[Route, ...] = (*AG_UI_ROUTES, *AI_SDK_ROUTES)

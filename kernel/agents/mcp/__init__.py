"""The tools of a Model Context Protocol server."""

from .server import McpServer

__all__ = ["McpServer"]

"""The client: the kernel's interface, over a connection that heals."""

from .remote import connect

__all__ = ["connect"]

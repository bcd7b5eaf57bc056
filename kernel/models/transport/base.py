"""What the two ways of sending a request have in common."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from attrs import frozen

from ...core.values import Json

CONNECT_SECONDS = 15.0


@frozen
class Response:
    """`read` gives more of the body, or nothing at its end.

    If `on_beat`, `read(True)` gathers what arrives until text is next due to be published.
    """

    status: int
    headers: Mapping[str, str]
    read: Callable[[bool], Awaitable[bytes]]
    on_beat: bool = False


Reader = Callable[[Response], Awaitable[None]]


class Transport(Protocol):
    async def post(self, body: Json, reader: Reader) -> None:
        """Raises `ConnectionError` if the connection fails, and `TimeoutError` if it goes silent."""

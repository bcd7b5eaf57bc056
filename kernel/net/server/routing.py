"""What an HTTP route is, and what it is given."""

import re
from collections.abc import Awaitable, Callable, Mapping

import orjson
from attrs import field, frozen

from ...core.errors import InvalidInput
from ...core.values import Json
from ..http.messages import Request, Response
from .access import Access
from .allowance import Allowance


@frozen(repr=False)
class Incoming:
    """A request whose origin, token and size have passed. `names` are the parts of its path."""

    request: Request
    names: Mapping[str, str]
    body: bytes
    access: Access
    allowance: Allowance

    def json(self) -> Json:
        """As a page wrote it, whose numbers are floats however many digits it gives them."""
        try:
            return orjson.loads(self.body)
        except orjson.JSONDecodeError as error:
            raise InvalidInput(f"the body is not valid JSON: {error}") from None


@frozen
class Route:
    """In `path`, `{name}` stands for any text. An error that `handle` raises becomes the response.

    `handle` runs to its end even if the client leaves, so it makes the changes, and leaves any waiting to a
    `Stream`. A GET must change nothing.
    """

    method: str
    path: str
    handle: Callable[[Incoming], Awaitable[Response]]
    pattern: re.Pattern[str] = field(init=False)

    @pattern.default
    def _compile(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>.+)", self.path), re.DOTALL)

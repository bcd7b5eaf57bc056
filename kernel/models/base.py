"""What a model is given, and what it gives back.

A model makes one request and never retries. The messages that it is given are already legal: they begin
with the user's, none is empty, and each call has a unique id and is followed by exactly one result.
"""

from collections.abc import Sequence
from typing import Protocol

from attrs import frozen

from ..core.errors import AgentError
from ..core.records import Image
from ..core.values import Json

CUT_AT_LIMIT = "it reached the limit on output tokens"


@frozen
class ToolCall:
    """`arguments` is JSON text: from a model whatever it wrote, and in a request always an object.

    A model leaves `id` out. Providers reuse theirs, so the Assistant gives each call its own.
    """

    name: str
    arguments: str = "{}"
    id: str = ""


@frozen
class UserMessage:
    text: str
    images: Sequence[Image] = ()


@frozen
class AssistantMessage:
    """`native` is the `Reply.native` of whichever model wrote it, until its turn ends."""

    text: str
    calls: Sequence[ToolCall] = ()
    native: Json = None


@frozen
class ToolResult:
    call_id: str
    text: str
    is_error: bool = False


Message = UserMessage | AssistantMessage | ToolResult


@frozen
class ToolSpec:
    name: str
    description: str
    schema: Json


@frozen
class Request:
    system: str | None
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]


@frozen
class Reply:
    """The rest of a reply whose text has been streamed.

    `cut_off` says why it stopped early. `native` is JSON that the provider needs back with the calls.
    """

    calls: Sequence[ToolCall] = ()
    cut_off: str | None = None
    native: Json = None


class Stream(Protocol):
    async def say(self, text: str) -> None: ...

    async def think(self, text: str) -> None: ...

    async def usage(self, input_tokens: int | None, output_tokens: int | None) -> None:
        """This request's cost, replacing any earlier figures. None is unknown."""


class Model(Protocol):
    async def reply(self, request: Request, stream: Stream) -> Reply: ...


class ModelError(AgentError, code="model_error"):
    """A request failed.

    If `retryable` it is made again, after at least `retry_after` seconds. If it was `too_long` for the
    model, it is made again with less of the conversation.
    """

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        too_long: bool = False,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.too_long = too_long

"""What a model is given, and what it gives back.

A model makes one request and never retries. The messages that it is given are already legal: they begin
with the user's, none is empty, and each call has a unique id and is followed by exactly one result, and no
message of the user's comes straight after a result.
"""

import math
from collections.abc import Sequence
from typing import Protocol

from attrs import field, frozen

from ..core.errors import AgentError
from ..core.records import File, Image
from ..core.values import Json

CUT_AT_LIMIT = "it reached the limit on output tokens"
FILTERED = "the provider's content filter stopped it"
# Stands between a tool's result and a message of the user's, which some providers refuse side by side.
BRIDGE = "[I have the results.]"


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
    """`files` are PDFs, for a model whose `takes_pdf` is true. A text file is part of `text`."""

    text: str
    images: Sequence[Image] = ()
    files: Sequence[File] = ()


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
    images: Sequence[Image] = ()
    status: str = field(default="completed", eq=False)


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

    `cut_off` says why it stopped early, and `refused` that the provider objected to the conversation.
    `native` is JSON that the provider needs back with the calls.
    """

    calls: Sequence[ToolCall] = ()
    cut_off: str | None = None
    native: Json = None
    refused: bool = False


class Stream(Protocol):
    async def say(self, text: str) -> None:
        """Even an empty text shows that the model is still at work."""

    async def think(self, text: str) -> None: ...

    async def usage(
        self, input_tokens: int | None, output_tokens: int | None, cached_tokens: int | None = None
    ) -> None:
        """This request's cost, replacing any earlier figures. None is unknown."""


class Model(Protocol):
    async def reply(self, request: Request, stream: Stream) -> Reply: ...


class ModelError(AgentError, code="model_error"):
    """A request failed.

    If `retryable` it is made again, after at least `retry_after` seconds. If it was `too_long` for the
    model, it is made again with less of the conversation. If it goes on failing, the Assistant looks for the
    cause in the conversation, unless the error is known to be `unrelated` to that, as a bad key is.
    """

    most_retries: float = math.inf

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        too_long: bool = False,
        unrelated: bool = False,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.too_long = too_long
        self.unrelated = unrelated
        self.status = status


def seldom_passing(error: ModelError) -> ModelError:
    """For a reply that was paid for and is more likely a refusal than a fault, so it gets few retries."""
    error.most_retries = 2
    return error

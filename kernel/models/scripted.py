"""A model for tests, which does as it is told."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence

from ..core.errors import InvalidInput
from ..core.records import Usage
from .base import ModelError, Reply, Request, Stream, ToolCall

Part = str | ToolCall | Usage | Exception
Answer = Part | Sequence[Part]


class Scripted:
    """Gives each request the next answer in a list, or what a function (sync or async) makes of it.

    An answer is a part or a list of parts, played in order: text is streamed, a `ToolCall` is made, a
    `Usage` is reported and an exception is raised. With a list, `requests` keeps what was asked.
    """

    takes_pdf = True

    def __init__(self, script: Iterable[Answer] | Callable[[Request], Answer | Awaitable[Answer]]) -> None:
        if isinstance(script, str):
            raise InvalidInput("a script is a list of answers or a function, not a string")
        self.requests: list[Request] = []
        self._answers = [] if callable(script) else list(script)
        self._script = script if callable(script) else self._next

    def _next(self, request: Request) -> Answer:
        self.requests.append(request)
        if len(self.requests) > len(self._answers):
            raise ModelError(f"the script has no answer for request {len(self.requests)}", unrelated=True)
        return self._answers[len(self.requests) - 1]

    async def reply(self, request: Request, stream: Stream) -> Reply:
        answer = self._script(request)
        if inspect.isawaitable(answer):
            answer = await answer
        calls = []
        for part in answer if isinstance(answer, list | tuple) else [answer]:
            if isinstance(part, str):
                await stream.say(part)
            elif isinstance(part, ToolCall):
                calls.append(part)
            elif isinstance(part, Usage):
                cached = () if part.cached_tokens is None else (part.cached_tokens,)
                await stream.usage(part.input_tokens, part.output_tokens, *cached)
            elif isinstance(part, Exception):
                if isinstance(part, ModelError) and self._answers:
                    part.unrelated = True  # A list fails by its place in it, whatever it is asked.
                raise part
            else:
                raise InvalidInput(f"a script holds text, ToolCall, Usage and exceptions, not {part!r}")
        return Reply(calls)

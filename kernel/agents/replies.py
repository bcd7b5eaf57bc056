"""Getting one reply from a model. This is the only place where a request is retried."""

import random

from ..models.base import Model, ModelError, Reply, Request
from ..runtime import tracing
from ..runtime.turns.turn import Turn
from .transcript import clip

FIRST_DELAY_SECONDS = 1.0
LONGEST_DELAY_SECONDS = 60.0
# A provider that asks for a longer wait than this has refused, as far as anyone waiting is concerned.
LONGEST_RETRY_AFTER_SECONDS = 15 * 60.0
REASON_CHARACTERS = 2000


class TurnStream:
    """Passes one request's output on to the turn, and remembers it. `gap` goes before the first text."""

    __slots__ = ("_gap", "_turn", "reasoning", "request", "text")

    def __init__(self, turn: Turn, gap: str, request: str) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.request = request
        self._turn = turn
        self._gap = gap

    async def say(self, text: str) -> None:
        if text:
            await self._turn.say(text if self.text else self._gap + text)
            self.text.append(text)

    async def think(self, text: str) -> None:
        if text:
            await self._turn.think(text)
            self.reasoning.append(text)

    async def usage(self, input_tokens: int | None, output_tokens: int | None) -> None:
        await self._turn.report_usage(input_tokens, output_tokens, request=self.request)

    async def take_back(self) -> None:
        said = len(self._gap) + sum(map(len, self.text)) if self.text else 0
        await self._turn.unsay(said, sum(map(len, self.reasoning)))


async def get_reply(
    turn: Turn, model: Model, request: Request, gap: str, retries: int
) -> tuple[Reply, TurnStream]:
    attributes = {"gen_ai.operation.name": "chat"}
    name = attributes["gen_ai.request.model"] = str(getattr(model, "name", type(model).__name__))
    failed = 0
    while True:
        stream = TurnStream(turn, gap, await turn.report_usage())
        try:
            with tracing.span(f"chat {name}", attributes):
                return await model.reply(request, stream), stream
        except ModelError as error:
            if error.too_long:
                await stream.take_back()
            if not error.retryable or failed >= retries:
                raise
            if (error.retry_after or 0) > LONGEST_RETRY_AFTER_SECONDS:
                raise ModelError(f"{error} (it asks for a wait of {error.retry_after:,.0f} s)") from None
            reason, least = clip(str(error), REASON_CHARACTERS), error.retry_after or 0
        await stream.take_back()
        await turn.retry(reason, max(least, _backoff(failed)))
        failed += 1


def _backoff(failed: int) -> float:
    # Jittered, so that sessions that failed together do not come back together.
    return min(FIRST_DELAY_SECONDS * 2.0 ** min(failed, 16), LONGEST_DELAY_SECONDS) * random.uniform(0.5, 1)

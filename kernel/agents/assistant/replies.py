"""Getting one reply from a model. This is the only place where a request is retried or timed out."""

import random
from typing import Any

import trio
from attrs import evolve

from ... import aio
from ...core.backoff import Backoff
from ...core.errors import LimitExceeded
from ...models.base import Model, ModelError, Reply, Request, seldom_passing
from ...runtime import tracing
from ...runtime.turns.turn import Turn
from .messages import clip, weigh

BACKOFF = Backoff(1.0, 60.0)
# A provider that asks for a longer wait than this has refused, as far as anyone waiting is concerned.
LONGEST_RETRY_AFTER_SECONDS = 15 * 60.0
PATIENCE_SECONDS = 20 * 60.0
REASON_CHARACTERS = 2000
CHARACTERS_PER_TOKEN = 4


def name_of(model: Model) -> str:
    return str(getattr(model, "name", type(model).__name__))


class _Listener:
    """Takes one request's output and shows none of it. The model may call it from either event loop."""

    def __init__(self, turn: Turn, request: str, patience: float) -> None:
        self.request = request
        self.counts: tuple[int | None, ...] = (None, None, None)
        self.has_text = self.has_output = False
        self.scope = trio.CancelScope(relative_deadline=patience)
        self._turn = turn
        self._patience = patience
        self._renew_at = 0.0

    async def say(self, text: str) -> None:
        self._heard(text)
        self.has_text = self.has_text or bool(text.strip())

    async def think(self, text: str) -> None:
        self._heard(text)

    async def usage(
        self, input_tokens: int | None, output_tokens: int | None, cached_tokens: int | None = None
    ) -> None:
        self._heard("")
        self.counts = (input_tokens, output_tokens, cached_tokens)
        await self._turn.report_usage(
            input_tokens, output_tokens, cached_tokens=cached_tokens, request=self.request
        )

    def _heard(self, text: str) -> None:
        self.has_output = self.has_output or bool(text)
        # Moving a deadline costs more than a token does.
        if (now := trio.current_time()) >= self._renew_at:
            self._renew_at = now + self._patience / 100
            self.scope.deadline = self._renew_at + self._patience


class _Trial(_Listener):
    """Ends the request at its first token."""

    def _heard(self, text: str) -> None:
        super()._heard(text)
        if text:
            self.scope.cancel()


class TurnStream(_Listener):
    """Passes one request's output on to the turn, and remembers it. `gap` goes before the first text."""

    def __init__(self, turn: Turn, request: str, patience: float, gap: str) -> None:
        super().__init__(turn, request, patience)
        self.flush = turn.flush
        self._gap = gap
        self._pieces: list[str] = []
        self._thought = 0

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    async def say(self, text: str) -> None:
        await super().say(text)
        if text:
            await self._turn.say(text if self._pieces else self._gap + text)
            self._pieces.append(text)

    async def think(self, text: str) -> None:
        self._heard(text)
        if text:
            await self._turn.think(text)
            self._thought += len(text)

    async def take_back(self) -> None:
        await self._turn.unsay(len(self._gap) + len(self.text) if self._pieces else 0, self._thought)


class Requester:
    """Makes one turn's requests. `stream` is that of the last one that was not a trial."""

    def __init__(self, turn: Turn, model: Model, retries: int, token_limit: int | None) -> None:
        self.gap = ""
        self.stream: TurnStream | None = None
        self._turn, self._model, self._retries, self._token_limit = turn, model, retries, token_limit
        self._patience: float = getattr(model, "patience", PATIENCE_SECONDS)
        self._unreported = 0  # An estimate of the tokens of requests that gave no figures.

    async def reply(self, request: Request) -> tuple[Reply, TurnStream]:
        failures = 0
        while True:
            stream = self.stream = TurnStream(self._turn, await self._begin(), self._patience, self.gap)
            try:
                return await self._once(request, stream), stream
            except ModelError as error:
                reason, delay = self._next_try(error, failures)
            await stream.take_back()
            await self._turn.retry(reason, delay)
            failures += 1

    async def take_back(self) -> None:
        if self.stream is not None:
            await self.stream.take_back()

    async def accepts(self, request: Request, *, retry: bool) -> bool:
        """Whether the model answers it. Without `retry`, an error that could pass counts as a refusal."""
        # A provider that refused in the middle of a reply may do so again.
        kind = _Listener if self.stream is not None and self.stream.has_output else _Trial
        failures = 0
        while True:
            try:
                return not (
                    await self._once(request, kind(self._turn, await self._begin(), self._patience))
                ).refused
            except ModelError as error:
                if not (error.unrelated or (retry and error.retryable)):
                    return False
                reason, delay = self._next_try(error, failures)
            await self._turn.retry(reason, delay)
            failures += 1

    async def _begin(self) -> str:
        """The new request's name in the turn's usage."""
        if self._token_limit is not None and (usage := self._turn.usage) is not None:
            spent = (usage.input_tokens or 0) + (usage.output_tokens or 0) + self._unreported
            if spent >= self._token_limit:
                raise LimitExceeded(
                    f"the turn has used {spent:,} tokens, and its token_limit is {self._token_limit:,}"
                )
        return await self._turn.report_usage()

    def _next_try(self, error: ModelError, failures: int) -> tuple[str, float]:
        """The reason to show and the time to wait. Raises if there is to be no next try."""
        if not error.retryable or failures >= min(self._retries, error.most_retries):
            raise
        if (least := error.retry_after or 0) > LONGEST_RETRY_AFTER_SECONDS:
            raise ModelError(f"{error} (it asks for a wait of {least:,.0f} s)", unrelated=True) from None
        return clip(str(error), REASON_CHARACTERS), max(least, BACKOFF.delay(failures, random.random()))

    async def _once(self, request: Request, stream: _Listener) -> Reply:
        model, name = self._model, name_of(self._model)
        with tracing.span(f"chat {name}", _attributes(model, self._turn), kind="client") as span:
            try:
                with stream.scope:
                    reply: Reply = await aio.call(
                        model.reply, request, stream, side=aio.side_of(model.reply, model)
                    )
            finally:
                _note_usage(span, stream.counts)
                if self._token_limit is not None and stream.counts[0] is None:
                    size = sum(map(weigh, request.messages)) + len(request.system or "")
                    self._unreported += size // CHARACTERS_PER_TOKEN
            if isinstance(stream, _Trial) and stream.has_output:
                return Reply()
            if stream.scope.cancelled_caught:
                raise ModelError(f"{name}: the model has gone silent", retryable=True, unrelated=True)
            if reply.cut_off and not (stream.has_output or reply.calls):
                return evolve(reply, refused=True)  # The conversation may have left no room for a reply.
            if not (stream.has_text or reply.calls or reply.cut_off):
                raise seldom_passing(ModelError(f"{name}: the reply was empty", retryable=True))
            return reply


def _attributes(model: Model, turn: Turn) -> dict[str, str | int]:
    attributes: dict[str, str | int] = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": str(getattr(model, "provider", type(model).__name__)),
        "gen_ai.request.model": name_of(model),
        "gen_ai.conversation.id": turn.session_id,
    }
    return attributes | (
        {"server.address": host} if isinstance(host := getattr(model, "host", None), str) else {}
    )


def _note_usage(span: Any, counts: tuple[int | None, ...]) -> None:
    for name, count in zip(("input_tokens", "output_tokens", "cache_read.input_tokens"), counts, strict=True):
        if span is not None and count is not None:
            span.set_attribute(f"gen_ai.usage.{name}", count)

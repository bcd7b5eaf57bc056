"""The `Turn` that an agent is given."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal, TypeVar, overload

import trio

from ...core import events as e
from ...core import schema as schemas
from ...core import values
from ...core.answers import AnswerCheck
from ...core.errors import AskDeclined, AskExpired, InvalidInput, LimitExceeded
from ...core.records import CallRecord, Image, TurnRecord
from ...core.values import Json
from ...processes import run as processes
from ...processes.child import Command, Variables
from ...processes.pool import Service, Start
from . import asks, calls, steps
from .attempt import BACKLOG_CHARACTERS, Attempt
from .scopes import Frame, current_frame, return_unreached
from .text import Channel
from .tools import Tool

T = TypeVar("T")
Agent = Callable[["Turn"], Awaitable[object]]

RESTART_NOTE = (
    "An earlier attempt at the request below was cut off by a restart. Some of the work may already be "
    "done, so check before you repeat anything.\n\n"
)
# A trip through the scheduler costs more than a token does, and splits a commit in two. So what has
# nothing to wait for takes one only this often.
USES_PER_YIELD = 256
SECONDS_PER_YIELD = 0.025


class Turn:
    """One attempt at answering a message. A sub-agent gets one too, whose `slice` is its call's id."""

    __slots__ = (
        "_attempt",
        "_began",
        "_frame",
        "_now",
        "_pacer",
        "_text",
        "_uses",
        "images",
        "input",
        "slice",
    )

    def __init__(self, attempt: Attempt, input: str, images: Sequence[Image], slice: str | None) -> None:
        self.input = input
        self.images = images
        self.slice = slice
        self._attempt = attempt
        self._began = attempt.actor.state.seq  # Tells this run of the agent or sub-agent from any other.
        self._frame: Frame | None = Frame(self, attempt, f"{slice}\n" if slice else "", None)
        self._text: Channel = (e.SliceTextAdded if slice else e.TextAdded, slice)
        self._now = attempt.host.environment.now
        self._pacer = attempt.host.pacer
        self._uses = 0

    @property
    def id(self) -> str:
        return self._attempt.turn.record.id

    @property
    def attempt(self) -> int:
        return self._attempt.number

    @property
    def principal(self) -> str | None:
        return self._attempt.turn.record.principal

    @property
    def metadata(self) -> Json:
        """What was sent along with the message."""
        return values.clone(self._attempt.turn.record.metadata)

    @property
    def session_name(self) -> str:
        return self._attempt.actor.head.name

    @property
    def session_id(self) -> str:
        """Unlike the name, never used again after the session is deleted."""
        return self._attempt.actor.head.uid

    @property
    def directory(self) -> Path:
        """Checked on each use, because the roots or a link may have changed since the turn was accepted."""
        return self._attempt.host.directories.allow(self._attempt.turn.accepted.directory)

    @property
    def prompt(self) -> str:
        """For an agent that cannot replay: the input, with a note before it after a restart."""
        return self.input if self.attempt == 1 else RESTART_NOTE + self.input

    @property
    def cursor(self) -> Json:
        attempt = self._attempt
        saved = (
            attempt.actor.state.cursor if self.slice is None else attempt.turn.slice_cursors.get(self.slice)
        )
        return values.clone(saved)

    @property
    def calls(self) -> list[CallRecord]:
        """A copy of this turn's calls so far, oldest first."""
        return deepcopy(self._attempt.turn.record.calls)

    async def save_cursor(self, value: Json) -> None:
        """Keep a provider's resume cursor with the session."""
        await self._enter()
        value = values.copy(value, "the cursor", self._attempt.host.limits.note_bytes)
        self._attempt.emit(e.CursorSaved, value, self.slice)
        await self._attempt.saved()

    async def history(self, *, before: str | None = None, limit: int | None = None) -> list[TurnRecord]:
        """Earlier turns, oldest first, with whole results, steps and images. A sub-agent has none."""
        await self._enter()
        if self.slice is not None:
            return []
        attempt = self._attempt
        span = attempt.turn.accepted.seq, attempt.actor.state.newest_started
        return await attempt.host.archive.history(self.session_name, *span, before, limit)

    async def inbox(self) -> list[str]:
        """Take the messages that were sent with `if_busy="steer"`. They are not for sub-agents."""
        if not self._may_run_on():
            await self._pause()
        frame = await self._enter()
        return [] if self.slice else frame.read_inbox()

    # Text

    async def say(self, text: str) -> None:
        """Stream text. This waits for the disk only when it is far ahead."""
        if not self._speak(self._text, text):
            await self._pause()

    async def think(self, text: str) -> None:
        """Stream reasoning."""
        if not self._speak((e.ReasoningAdded, self.slice), text):
            await self._pause()

    def _speak(self, channel: Channel, text: str) -> bool:
        """Returns whether the caller may go straight on."""
        attempt = self._attempt
        if attempt.sealed or self._frame is None:
            return False
        most = attempt.host.limits.turn_characters
        if type(text) is not str or not text.isascii():
            values.check_text(text, "the text", 4 * most)
        said = attempt.said + len(text)
        if said > most:
            raise LimitExceeded(f"a turn may say at most {most:,} characters")
        if text:
            attempt.said = said
            attempt.speech.add(channel, text)
        return said - attempt.said_when_saved <= BACKLOG_CHARACTERS and self._may_run_on()

    def _may_run_on(self) -> bool:
        self._uses += 1
        return self._uses < USES_PER_YIELD and self._now() - self._pacer.turned_at < SECONDS_PER_YIELD

    async def _pause(self) -> None:
        await self._enter()
        await self._attempt.pace()
        self._uses, self._pacer.turned_at = 0, self._now()

    async def unsay(self, text: int, reasoning: int = 0) -> None:
        """Take back that many characters from the end of the text and of the reasoning."""
        await self._enter()
        self._attempt.speech.flush()
        speaker = self._attempt.turn.speaker(self.slice)
        values.check_count(text, "the text to take back", len(speaker.text))
        values.check_count(reasoning, "the reasoning to take back", len(speaker.reasoning))
        if text or reasoning:
            self._attempt.emit(e.TextRemoved, text, reasoning, self.slice)
        await trio.lowlevel.cancel_shielded_checkpoint()  # A retry would take back more.

    # Work

    async def step(self, key: str, fn: Callable[[], Any], *, wait: bool = True) -> Json:
        """Run `fn`, sync or async, and record its value as JSON. A later attempt gets that value back.

        It returns once the value is on disk. Without `wait`, only later tools and processes wait for that.
        """
        if not (wait or self._may_run_on()):
            await self._pause()
        return await steps.run_step(await self._enter(), key, fn, wait)

    async def call(self, tool: Tool, args: Mapping[str, Any] | None = None, *, key: str | None = None) -> Any:
        """The tool's result, or `ToolDenied`, `ToolFailed` or `OutcomeUnknown`."""
        if not isinstance(tool, Tool):
            raise InvalidInput(f"{tool!r} is not a tool; decorate it with @kernel.tool")
        return await calls.run_call(await self._enter(), tool, {} if args is None else args, key, "tool")

    async def delegate(self, agent: Agent, input: str, *, name: str, key: str | None = None) -> str:
        """Run a sub-agent in its own slice of the transcript. Returns its text, or raises `ToolFailed`."""
        attempt = self._attempt
        check_agent(agent, f"the sub-agent {name!r}")

        async def run(input: str) -> str:
            call = current_frame.get()
            assert call is not None
            inner = Turn(attempt, input, (), call.prefix.removesuffix("\n"))
            await inner._run(agent, call)
            attempt.speech.flush()
            return attempt.turn.speaker(inner.slice).text

        # Idempotent, because a sub-agent replays as its turn does.
        tool = Tool(run, name=name, schema=_DELEGATED, idempotent=True)
        text: str = await calls.run_call(await self._enter(), tool, {"input": input}, key, "agent")
        return text

    async def run_process(
        self,
        command: Command,
        *,
        input: str | bytes = b"",
        env: Variables | None = None,
        timeout: float | None = None,
        check: bool = False,
    ) -> processes.ProcessResult:
        """Run a command in the turn's directory. What it starts dies with it, the turn or the kernel."""
        await self._enter()
        attempt, directory = self._attempt, self.directory
        await attempt.saved()  # It may act on anything that the turn has recorded.
        async with attempt.while_live():
            return await processes.run_process(
                attempt.host.limits, directory, command, input, env, timeout, check
            )

    @asynccontextmanager
    async def service(
        self, key: Hashable, start: Start[T], *, keep: bool = False
    ) -> AsyncIterator[Service[T]]:
        """Use what `async with start()` gives. The kernel holds it open, for every turn that names `key`.

        It is closed when it has been idle for long, or with `keep` only when the kernel stops.
        """
        await self._enter()
        async with self._attempt.while_live(), self._attempt.host.services.use(key, start, keep) as service:
            yield service

    # People

    async def confirm(
        self,
        prompt: str,
        *,
        key: str | None = None,
        timeout: float = asks.CONFIRM_SECONDS,
        call_id: str | None = None,
        details: Json = None,
    ) -> bool:
        """True only if a person approves. `call_id` ties the ask to a reported call."""
        frame = await self._enter()
        if call_id is not None and call_id not in self._attempt.turn.calls:
            raise InvalidInput(f"this turn has no call {call_id!r}")
        details = self._about(prompt, details)
        with asks.keyed(frame, "confirm", key, prompt, call_id, details) as key:
            state = await asks.ask(
                self._attempt, key, prompt, asks.YES_OR_NO, timeout, call_id or frame.call_id, details
            )
        return state.outcome == "approved"

    @overload
    async def ask(
        self,
        prompt: str,
        cls: type[T],
        *,
        key: str | None = ...,
        timeout: float = ...,
        check: AnswerCheck | None = ...,
        details: Json = ...,
    ) -> T: ...
    @overload
    async def ask(
        self,
        prompt: str,
        cls: schemas.Schema,
        *,
        key: str | None = ...,
        timeout: float = ...,
        check: AnswerCheck | None = ...,
        details: Json = ...,
    ) -> Json: ...
    async def ask(
        self,
        prompt: str,
        cls: Any,
        *,
        key: str | None = None,
        timeout: float = asks.ASK_SECONDS,
        check: AnswerCheck | None = None,
        details: Json = None,
    ) -> Any:
        """An instance of `cls`, or plain JSON if `cls` is a JSON Schema; or `AskDeclined` or `AskExpired`.

        `check` gives what else is wrong with an answer, by field. `details` is for the client that shows it.
        """
        frame, plain = await self._enter(), isinstance(cls, dict)
        limit = self._attempt.host.limits.argument_bytes
        schema = values.copy(cls if plain else schemas.schema_of(cls), "the schema", limit)
        schemas.Checker(schema)
        if inspect.iscoroutinefunction(check):
            raise InvalidInput("check must be a plain function, not an async one")
        details = self._about(prompt, details)
        rules = asks.rules(None if plain else cls, check)
        with asks.keyed(frame, "ask", key, prompt, schema, details) as key:
            state = await asks.ask(self._attempt, key, prompt, schema, timeout, frame.call_id, details, rules)
        if state.outcome == "declined":
            raise AskDeclined("the person declined to answer")
        if state.outcome != "answered":
            raise AskExpired("nobody answered in time")
        value = values.clone(state.value)
        return value if plain else schemas.build(value, cls)

    def _about(self, prompt: str, details: Json) -> Json:
        limit = self._attempt.host.limits.argument_bytes
        values.check_text(prompt, "the prompt", limit)
        return values.copy(details, "the details", limit)

    # Reports

    async def retry(self, reason: str, delay: float) -> None:
        """Wait `delay` seconds, while the session shows `retrying`."""
        await self._enter()
        attempt = self._attempt
        values.check_text(reason, "the reason", attempt.host.limits.note_bytes)
        attempt.emit(e.RetryStarted, reason, round(self._now() + values.check_seconds(delay, "the delay"), 3))
        try:
            await trio.sleep(delay)
        finally:
            if not attempt.sealed:
                attempt.emit(e.RetryEnded)

    async def report_usage(
        self, input_tokens: int | None = None, output_tokens: int | None = None, *, request: str | None = None
    ) -> str:
        """Record one model request's cost. Pass the returned `request` to replace the figures later.

        Report None when a request begins, so that a cut-off request counts as unknown rather than as free.
        """
        if not self._may_run_on():
            await self._pause()
        await self._enter()
        for count in (input_tokens, output_tokens):
            if count is not None:
                values.check_count(count, "a token count")
        request = str(len(self._attempt.turn.usage) + 1) if request is None else request
        self._attempt.emit(
            e.UsageReported, values.check_name(request, "the request"), input_tokens, output_tokens
        )
        return request

    async def report_call(
        self,
        key: str,
        name: str,
        args: Json = None,
        *,
        status: Literal["pending", "running", "completed", "failed", "denied"],
        result: Json = None,
    ) -> str:
        """Record a call that something else runs, or move on the one with this `key`. Returns its id."""
        call_id = calls.report_call(await self._enter(), key, name, args, status, result)
        if status == "running":
            await self._attempt.saved()  # The caller may now let it run.
        await self._attempt.pace()
        return call_id

    async def _run(self, agent: Agent, call: Frame) -> None:
        """Run a sub-agent inside the frame of its call."""
        assert self._frame is not None
        self._frame.call_id, self._frame.since = call.call_id, call.since
        try:
            with self._frame:
                await agent(self)
        finally:
            self._frame = None

    def _close(self) -> None:
        """Letting go of the frame, which holds this turn, frees both without the cycle collector."""
        frame, self._frame = self._frame, None
        assert frame is not None
        frame.close()
        for prefix, reads in self._attempt.cut_short.items():
            return_unreached(self._attempt, prefix, reads)

    async def _enter(self) -> Frame:
        """The frame that the caller is in, once the turn may act. Yields only as `Attempt.room` does."""
        await self._attempt.room()
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._frame is None:
            await self._attempt.refuse()
        frame = current_frame.get()
        return frame if frame is not None and frame.turn is self and not frame.closed else self._frame


_DELEGATED: schemas.Schema = {"type": "object", "properties": {"input": {"type": "string"}}}


def check_agent(agent: Agent, name: str) -> Agent:
    with suppress(TypeError):
        inspect.signature(agent, follow_wrapped=False).bind(None)
        if not any(
            is_a(agent) for is_a in (inspect.isclass, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        ):
            return agent
    raise InvalidInput(f"{name} is not an agent: expected an async function of one turn")

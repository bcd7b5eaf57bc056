"""The `Turn` that an agent is given."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from threading import get_ident
from typing import Any, TypedDict, TypeVar, Unpack, overload

import orjson
import trio

from ... import aio
from ...aio.mistakes import name_of
from ...core import events as e
from ...core import results, values
from ...core import schema as schemas
from ...core.answers import AnswerCheck
from ...core.errors import (
    AskDeclined,
    AskExpired,
    InvalidInput,
    OutcomeUnknown,
    ToolDenied,
    ToolFailed,
    WaitExpired,
)
from ...core.records import File, Image, TurnRecord
from ...core.values import Json
from ...processes.child import Command, Variables
from ...processes.pool import Service, Start
from ...processes.run import ProcessResult, run_process
from ..error_log import log
from . import asks, calls, steering, steps, waits
from .adapting import SECONDS_PER_YIELD, AdapterMethods
from .attempt import Attempt
from .call_endings import Ended
from .scopes import Scope, current_scope
from .tools import Tool

T = TypeVar("T")
Agent = Callable[["Turn"], Awaitable[object]]

_ERRORS = {"failed": ToolFailed, "denied": ToolDenied, "interrupted": OutcomeUnknown}
_DELEGATED: schemas.Schema = {"type": "object", "properties": {"input": {"type": "string"}}}


class AskOptions(TypedDict, total=False):
    key: str | None
    timeout: float | None
    approver: str | None
    check: AnswerCheck | None
    details: Json


class Turn(AdapterMethods):
    """One attempt at answering a message. A sub-agent gets one too, whose `slice` is its call's id."""

    __slots__ = ("files", "images")

    def __init__(
        self,
        attempt: Attempt,
        scope: Scope,
        input: str,
        images: Sequence[Image],
        files: Sequence[File],
        slice: str | None,
    ) -> None:
        super().__init__(attempt, scope, input, slice)
        self.images = images
        self.files = files

    @property
    def id(self) -> str:
        return self._attempt.turn.record.id

    @property
    def principal(self) -> str | None:
        return self._attempt.turn.record.principal

    @property
    def metadata(self) -> Json:
        """What was sent along with the message."""
        return values.clone(self._attempt.turn.record.metadata)

    @property
    def session_name(self) -> str:
        return self._attempt.log.head.name

    @property
    def session_id(self) -> str:
        """Unlike the name, never used again after the session is deleted."""
        return self._attempt.log.head.uid

    @property
    def session_metadata(self) -> Json:
        """As it was when the turn began, or this task last got an outcome. So a replay reads the same."""
        attempt = self._attempt
        for change in attempt.turn.old_metadata:
            if change.seq > max(self._current_scope().observed(), attempt.turn.position or 0):
                return values.clone(change.previous)
        return orjson.loads(attempt.log.metadata)

    @property
    def directory(self) -> Path:
        """Checked on each use, because the roots or a link may have changed since the turn was accepted."""
        return self._attempt.facilities.directories.for_turn(
            self._attempt.turn.accepted.directory, self.principal
        )

    @aio.on_trio
    async def history(self, *, before: str | None = None, limit: int | None = None) -> list[TurnRecord]:
        """Earlier turns in the order that they ran, with every value whole. A sub-agent has none."""
        attempt = await self._act()
        if self.slice is not None:
            return []
        archive = attempt.facilities.archive
        return await archive.history(self.session_name, attempt.log.state, attempt.turn, before, limit)

    @aio.on_trio
    async def inbox(self) -> list[str]:
        """Take the messages that were sent with `if_busy="steer"`. They are not for sub-agents."""
        site = await self._site()
        if not (messages := [] if self.slice else await steering.read_inbox(site)):
            await trio.lowlevel.checkpoint_if_cancelled()
        return messages

    # Text

    async def say(self, text: str) -> None:
        """Stream text. This waits for the disk only when it is far ahead."""
        if not self._speak(False, text):
            await self._pause()

    async def think(self, text: str) -> None:
        """Stream reasoning."""
        if not self._speak(True, text):
            await self._pause()

    def _speak(self, reasoning: bool, text: str) -> bool:
        """Returns whether the caller may go straight on."""
        attempt = self._attempt
        if type(text) is not str or not text.isascii():
            values.check_text(text, "the text", 4 * attempt.limits.turn_characters)
        if get_ident() != self._home:
            return False
        run = attempt.text.run
        same = run.scope is current_scope.get() and run.slice == self.slice and run.reasoning is reasoning
        if same and (room := run.room - len(text) - 1) > 0 and self._now() < run.until:
            run.room = room
            run.pieces.append(text)
            return True
        if attempt.sealed or self._scope.closed:
            return False
        attempt.text.say(scope := self._current_scope(), self.slice, reasoning, text)
        # A run that ends has been many uses.
        self._uses += len(run.pieces)
        if attempt.far_ahead or not self._may_run_on():
            return False
        attempt.text.begin_run(scope, self.slice, reasoning, self._pacer.turned_at + SECONDS_PER_YIELD)
        return True

    # Work

    async def step(self, key: str, fn: Callable[[], Any], *, wait: bool = True) -> Json:
        """Run `fn`, sync or async, and record its value as JSON, or its error, for later attempts.

        It returns once the value is on disk. Without `wait`, only later tools and processes wait for that.
        """
        return await self._step(key, aio.pinned(fn), wait)

    @aio.on_trio
    async def _step(self, key: str, fn: Callable[[], Any], wait: bool) -> Json:
        return await steps.run_step(await self._site(), key, fn, wait)

    @aio.on_trio
    async def call(self, tool: Tool, args: Mapping[str, Any] | None = None, *, key: str | None = None) -> Any:
        """The tool's result, or `ToolDenied`, `ToolFailed` or `OutcomeUnknown`."""
        ended = await calls.run_call(await self._site(), calls.Call(tool, args, key), "tool")
        return tool.restore(_result(tool, ended))

    async def delegate(self, agent: Agent, input: str, *, name: str, key: str | None = None) -> Any:
        """Run a sub-agent in its own slice of the transcript. Gives its output, or else its text."""
        return await self._delegate(
            aio.pinned(check_agent(agent, f"the sub-agent {name!r}")), input, name, key
        )

    @aio.on_trio
    async def _delegate(self, agent: Agent, input: str, name: str, key: str | None) -> Any:
        attempt = self._attempt

        async def run(input: str) -> Json:
            scope = current_scope.get()
            assert scope is not None
            inner = Turn(attempt, scope, input, (), (), scope.path.removesuffix("\n"))
            for reasoning in (False, True):
                attempt.text.cut((), inner.slice, reasoning, 0)
            output = output_of(await start_agent(agent, inner), attempt.limits.result_bytes)
            return inner.text if output is None else output

        # Idempotent, because a sub-agent replays as its turn does.
        tool = aio.on_trio(Tool(run, name=name, schema=_DELEGATED, idempotent=True))
        return _result(
            tool, await calls.run_call(await self._site(), calls.Call(tool, {"input": input}, key), "agent")
        )

    @aio.on_trio
    async def run_process(
        self,
        command: Command,
        *,
        input: str | bytes = b"",
        env: Variables | None = None,
        timeout: float | None = None,
        check: bool = False,
    ) -> ProcessResult:
        """Run a command in the turn's directory. What it starts dies with it, the turn or the kernel."""
        attempt, directory = await self._act(), self.directory
        scope = self._current_scope()
        scope.unrecorded |= scope.tool is None
        await attempt.saved()  # It may act on anything that the turn has recorded.
        async with attempt.while_live():
            return await run_process(attempt.limits, directory, command, input, env, timeout, check)

    def service(
        self, key: Hashable, start: Start[T], *, keep: bool = False
    ) -> AbstractAsyncContextManager[Service[T]]:
        """Use what `async with start()` gives. The kernel holds it open, for every turn that names `key`.

        It is closed when it has been idle for long, or with `keep` only when the kernel stops.
        """
        return self._service(key, aio.pinned(start), keep)

    @aio.on_trio_context
    @asynccontextmanager
    async def _service(self, key: Hashable, start: Start[T], keep: bool) -> AsyncIterator[Service[T]]:
        attempt = await self._act()
        async with attempt.while_live(), attempt.facilities.services.use(key, start, keep) as service:
            yield service

    # Waiting

    @aio.on_trio
    async def sleep(self, seconds: float, *, key: str | None = None) -> None:
        """Wait that long from the first time that the turn gets here, whatever restarts come between."""
        seconds = values.check_time(seconds, "a sleep")
        await waits.wait(await self._site(), None, seconds, key, None, None)

    @aio.on_trio
    async def wait_for(
        self,
        name: str,
        timeout: float | None = None,
        *,
        key: str | None = None,
        role: str | None = None,
        principal: str | None = None,
    ) -> Json:
        """The value of a signal from the operator, anyone with `role`, or `principal`; or `WaitExpired`."""
        values.check_name(name, "the signal's name")
        if timeout is not None:
            timeout = values.check_time(timeout, "the timeout")
        senders = _name_or_none(role, "the role"), _name_or_none(principal, "the principal")
        if (signal := await waits.wait(await self._site(), name, timeout, key, *senders)) is None:
            raise WaitExpired(f"the signal {name!r} did not come in time")
        return values.clone(signal.value)

    @aio.on_trio
    async def confirm(
        self,
        prompt: str,
        *,
        key: str | None = None,
        timeout: float | None = asks.ASK_SECONDS,
        approver: str | None = None,
        call_id: str | None = None,
        details: Json = None,
    ) -> bool:
        """True only if a person with the role `approver` approves. `call_id` ties it to a reported call."""
        site = await self._site()
        if call_id is not None and call_id not in self._attempt.turn.calls:
            raise InvalidInput(f"this turn has no call {call_id!r}")
        question = self._question("confirmation", prompt, asks.YES_OR_NO, approver, details, call_id, False)
        return (await asks.ask(site, question, key, timeout, None)).outcome == "approved"

    @overload
    async def ask(self, prompt: str, cls: type[T], **options: Unpack[AskOptions]) -> T: ...
    @overload
    async def ask(self, prompt: str, cls: schemas.Schema, **options: Unpack[AskOptions]) -> Json: ...
    @aio.on_trio
    async def ask(
        self,
        prompt: str,
        cls: Any,
        *,
        key: str | None = None,
        timeout: float | None = asks.ASK_SECONDS,
        approver: str | None = None,
        check: AnswerCheck | None = None,
        details: Json = None,
    ) -> Any:
        """An instance of `cls`, or plain JSON if `cls` is a JSON Schema; or `AskDeclined` or `AskExpired`.

        `check` gives what else is wrong with an answer, by field. `details` is for the client that shows it.
        """
        site, attempt, plain = await self._site(), self._attempt, isinstance(cls, dict)
        schema = values.copy(
            cls if plain else schemas.schema_of(cls), "the schema", attempt.limits.argument_bytes
        )
        schemas.Checker(schema)
        if inspect.iscoroutinefunction(check):
            raise InvalidInput("check must be a plain function, not an async one")
        parse = None if plain else partial(_parse, cls)
        rules = asks.rules(attempt.facilities.errors, parse, check) if parse or check else None
        question = self._question("interaction", prompt, schema, approver, details, None, rules is not None)
        settled = await asks.ask(site, question, key, timeout, rules)
        if settled.outcome == "declined":
            raise AskDeclined(
                f"the person declined to answer{f': {settled.reason}' if settled.reason else ''}"
            )
        if settled.outcome != "answered":
            raise AskExpired("nobody answered in time")
        value = values.clone(settled.value)
        return value if parse is None else parse(value)

    def _question(
        self,
        kind: e.AskKind,
        prompt: str,
        schema: Json,
        approver: str | None,
        details: Json,
        call_id: str | None,
        checked: bool,
    ) -> asks.Question:
        limit, tool = self._attempt.limits.argument_bytes, self._current_scope().tool
        return asks.Question(
            kind=kind,
            prompt=values.check_text(prompt, "the prompt", limit),
            schema=schema,
            call_id=call_id or (tool and tool.call_id),
            details=values.copy(details, "the details", limit),
            approver=_name_or_none(approver, "the approver"),
            checked=checked,
        )


class CurrentCall:
    """The call that a tool is running in. `id` is the same in every attempt: use it as an idempotency key."""

    def __init__(self, call_id: str, id: str, turn: Turn) -> None:
        self.id = id
        self.turn = turn
        self._call_id = call_id

    def progress(self, text: str) -> None:
        """Show what the tool is doing now. Works from any thread."""
        self.turn.report_progress(self._call_id, text)


def current_call() -> CurrentCall:
    scope = current_scope.get()
    if scope is None or scope.tool is None:
        raise InvalidInput("current_call() works only inside a tool")
    return CurrentCall(*scope.tool)


def _parse(cls: Any, value: Json) -> Any:
    return schemas.parse(value, cls)


def _name_or_none(name: str | None, what: str) -> str | None:
    return None if name is None else values.check_name(name, what)


def _result(tool: Tool, ended: Ended) -> Json:
    if ended.status != "completed":
        raise _ERRORS[ended.status](f"{tool.name}: {ended.result}")
    return ended.result


def output_of(returned: object, limit: int) -> Json:
    """What an agent returned, as JSON. An object with no such form was not meant as its output."""
    if returned is None:
        return None
    try:
        return values.copy(results.storable(returned), "the agent's output", limit)
    except InvalidInput as error:
        log.warning("an agent's return value was not kept: %s", error)
        return None


def start_agent(agent: Agent, turn: Turn) -> Awaitable[object]:
    return aio.call(_as_user_code, agent, turn, side=aio.side_of(agent), name=name_of(agent))


@trio.lowlevel.disable_ki_protection
async def _as_user_code(agent: Agent, turn: Turn) -> object:
    if not inspect.isawaitable(running := agent(turn)):
        raise InvalidInput(f"the agent must be an async function, but it returned {type(running).__name__}")
    return await running


def check_agent(agent: Agent, name: str) -> Agent:
    with suppress(TypeError):
        inspect.signature(agent, follow_wrapped=False).bind(None)
        if not any(
            is_a(agent) for is_a in (inspect.isclass, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        ):
            return agent
    raise InvalidInput(f"{name} is not an agent: expected an async function of one turn")

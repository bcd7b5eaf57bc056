"""Running a call: at most once, only when approved, and only after its start is on disk."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import groupby
from typing import Any, Literal, NamedTuple

import trio

from ... import aio
from ...core import events as e
from ...core import values
from ...core.endings import cut_off_status
from ...core.errors import CallerError, InvalidInput, OutcomeUnknown, ToolFailed, leaves, storable
from ...core.tries import Try
from ...core.values import Json
from ...exception_groups import plain_errors
from .. import tracing
from .approvals import Approval, withdraw_divergence
from .call_endings import CUT_OFF, Ended, denial, end_call
from .operations import Claim, Site, inside
from .scopes import RunningTool, Scope
from .tools import Tool


class Call(NamedTuple):
    """One of the calls that a model asked for, for `Turn.call_all`."""

    tool: Tool
    args: Json = None
    key: str | None = None


class CallRun:
    """A call from its opening to its outcome, which is `ended`."""

    __slots__ = ("_approval", "_function", "_scope", "_site", "claim", "ended", "tool")
    ended: Ended

    def __init__(self, site: Site, call: Call, kind: Literal["tool", "agent"], any_key: bool = False) -> None:
        tool, args, key = call
        if not isinstance(tool, Tool):
            raise InvalidInput(f"{tool!r} is not a tool; decorate it with @kernel.tool")
        args = values.copy(
            {} if args is None else args, f"the arguments of {tool.name}", site.attempt.limits.argument_bytes
        )
        self.tool = tool
        self.claim = Claim(
            site, kind, (tool.name, *tool.aliases), args, key, tool.canonical, tool.idempotent, any_key
        )
        self._site = site
        self._approval: Approval | None = None
        self._function: Callable[[], Any] | str | None = None  # Or why it cannot run.
        self._scope: Scope | None = None

    @property
    def current(self) -> Try:
        current = self.claim.held or self.claim.earlier
        assert current is not None
        return current

    async def open(self) -> None:
        claim, attempt = self.claim, self.claim.attempt
        await claim.match()
        if claim.verdict != "run":
            withdraw_divergence(attempt)
        if claim.verdict not in ("run", "retry", "resume"):
            return
        earlier, op, turn = claim.earlier, claim.op, attempt.turn
        new = earlier is None or claim.verdict == "run"
        id = attempt.new_id("", len(turn.calls)) if earlier is None or new else earlier.id
        if new or not turn.calls[id].open or self.current.content != op.content:
            if not new and turn.calls[id].open:  # It has slept, and a deploy has changed its arguments.
                attempt.emit(e.CallEnded, id, cut_off_status(turn.calls[id]))
            retry_of = earlier.effect_id if earlier and earlier.effect_id != id else None
            identity = op.key, op.kind, self._site.slice, claim.scope.path, op.origin, retry_of
            attempt.emit(e.CallOpened, id, self.tool.name, op.content, *identity)  # type: ignore[arg-type]
        claim.hold(turn.tries.latest[id])
        wanted = self._bind(op.content, self.tool.confirm)
        if op.kind == "tool" and callable(self._function):
            self._approval = Approval(claim, self.current, self.tool, wanted)

    def _bind(self, args: Json, confirm: bool | Callable[..., bool] = False) -> bool:
        """Returns whether `confirm` wants an approval for these arguments."""
        try:
            # A copy of its own, so that what runs is exactly what is approved.
            self._function = self.tool.bind(values.clone(args))
            return confirm(**self.tool.bind(values.clone(args)).keywords) if callable(confirm) else confirm
        except InvalidInput as error:
            self._function = str(error)
        except Exception as error:
            errors = self.claim.attempt.facilities.errors
            self._function = errors.report(error, f"the check of the arguments of {self.tool.name}")
        return False

    async def open_approval(self) -> None:
        state = await self._approval.open() if self._approval else None
        if state is not None and (until := state.ask.expires_at) is not None:
            attempt = self.claim.attempt
            attempt.facilities.lifecycle.spawn(attempt.waiting.watch, "deadline", state.ask.id, until)

    async def finish(self, apart: bool = False) -> None:
        claim, attempt = self.claim, self.claim.attempt
        record = attempt.turn.calls[self.current.id]
        if claim.verdict == "unknown":
            if record.open:
                end_call(attempt, record, Ended("interrupted", CUT_OFF))
            else:
                attempt.emit(e.UnknownReported, record.id)
            self.ended = Ended("interrupted", CUT_OFF)
        elif claim.verdict in ("give back", "give again"):
            event = self.current.outcome
            if isinstance(event, e.CallEnded) and event.waited is None:
                self.ended = Ended(event.status, await claim.recall(record.id, event.result, event.size))
            else:
                self.ended = Ended("interrupted", CUT_OFF)
            await claim.give_back()
            return
        else:
            try:
                ended = await self._perform(apart)
                await attempt.room()
            except BaseException as error:
                await self.abandon(error)
                raise
            self.ended = end_call(attempt, record, ended, self._scope and self._scope.said)
        await claim.hand_over(durable=self.ended.status == "denied")

    async def abandon(self, error: BaseException) -> None:
        """Close the call, if `error` has left it open."""
        attempt, current = self.claim.attempt, self.claim.held
        if current is None or attempt.sealed or current.ending or not attempt.turn.calls[current.id].open:
            return
        record, waited = attempt.turn.calls[current.id], self.claim.cancelled_after(error)
        end_call(
            attempt, record, Ended(cut_off_status(record), None), self._scope and self._scope.said, waited
        )
        if waited is not None:
            attempt.replay.arrive(current)
            await self.claim.hand_over()

    async def _perform(self, apart: bool) -> Ended:
        attempt, tool = self.claim.attempt, self.tool
        decision = await self._approval.wait() if self._approval else None
        if decision is not None and decision.outcome != "approved":
            return Ended("denied", denial(decision))
        if (corrected := decision and decision.args) is not None:
            self._bind(corrected)
        if not callable(function := self._function):
            await attempt.pace()
            return Ended("failed", function)
        await attempt.place.wait()
        if tool.is_async:
            return await self._run(partial(self._on_its_side, function), corrected, apart)
        with ExitStack() as thread:
            # Before the start, so that a call that is cut off while it waits here is only skipped.
            for places in (attempt.own_threads, attempt.facilities.threads.places):
                if places.value:
                    places.acquire_nowait()  # Yielding would put its start in a commit of its own.
                else:
                    await places.acquire()
                thread.callback(places.release)
            return await self._run(partial(self._in_thread, function, thread.close), corrected, apart)

    async def _run(self, function: Callable[[], Any], corrected: Json, apart: bool) -> Ended:
        claim, tool, call = self.claim, self.tool, self.current
        attempt, facilities = claim.attempt, claim.attempt.facilities
        if facilities.lifecycle.stopping and claim.scope.tool is None:
            await attempt.wait_for_seal()  # Starting now would only leave an unknown outcome.
        await trio.lowlevel.checkpoint_if_cancelled()
        await attempt.room()
        if attempt.turn.calls[call.id].status == "pending":  # One that has slept is still running.
            attempt.emit(e.CallStarted, call.id, attempt.environment.stamp(), corrected)
        running = (
            RunningTool(call.id, call.effect_id, self._site.turn) if call.kind == "tool" else claim.scope.tool
        )
        self._scope = claim.new_scope(call.inner, running, apart)
        timer, began = None, None
        try:
            with inside(attempt, self._scope, tool.idempotent):
                await attempt.saved()
                began = trio.current_time()
                timer = None if tool.timeout is None else trio.move_on_after(tool.timeout)
                with tracing.call_span(call.kind, tool.name, call.id), timer or nullcontext():
                    return _dumped(tool, await function())
        except (Exception, SystemExit) as error:
            if facilities.lifecycle.caused(error):
                await attempt.wait_for_seal()
            if attempt.sealed:
                raise
            text = facilities.errors.report(error, f"call {call.id} of {tool.name}", logging.INFO)
            # An error from cleaning up after a cancel says nothing about whether the tool took effect.
            await trio.lowlevel.checkpoint_if_cancelled()
            if timer is None or not timer.cancel_called:
                return _failure(error, text, tool.idempotent and call.kind == "tool")
        finally:
            if began is not None and call.kind == "tool":
                facilities.metrics.call_ended(tool.name, trio.current_time() - began)
        return Ended("interrupted", f"timed out after {tool.timeout:g} s, so its outcome is unknown")

    async def _in_thread(self, function: Callable[[], Any], release: Callable[[], None]) -> object:
        attempt = self.claim.attempt
        result = await attempt.facilities.threads.run(function, attempt.check)
        release()
        if inspect.iscoroutine(result):  # An async function behind a plain decorator.
            if attempt.sealed:
                result.close()
                await attempt.refuse()
            return await self._on_its_side(lambda: result)
        return result

    def _on_its_side(self, function: Callable[[], Any]) -> Awaitable[object]:
        return aio.call(function, side=aio.side_of(self.tool, self.tool.function), name=self.tool.name)


def _dumped(tool: Tool, result: object) -> Ended:
    try:
        return Ended("completed", tool.dump(result))
    except CallerError as error:
        return Ended.unstorable(error)


def _failure(error: BaseException, text: str, idempotent: bool) -> Ended:
    if unknown := [leaf for leaf in leaves(error) if isinstance(leaf, OutcomeUnknown)]:
        return Ended("interrupted", storable(str(unknown[0]))[:120] or CUT_OFF)
    if isinstance(error, ToolFailed):
        return Ended("failed", text.partition(": ")[2] or text)
    return Ended("failed", text, doubt=idempotent)


async def run_call(site: Site, call: Call, kind: Literal["tool", "agent"]) -> Ended:
    run = CallRun(site, call, kind)
    with run.claim:
        await run.open()
        await run.finish()
    return run.ended


async def run_in_order(site: Site, calls: Sequence[Call]) -> list[CallRun]:
    """Open all the calls and their approvals, then run each in turn, or parallel neighbours together."""
    runs = [CallRun(site, call, "tool", any_key=True) for call in calls]
    try:
        for run in runs:
            await run.open()
            run.claim.queue()
        for run in runs if len(runs) > 1 else ():
            await run.open_approval()
        for _, neighbours in groupby(runs, lambda run: run.tool.parallel or run):
            await _finish_together(list(neighbours))
    except BaseException as error:
        for run in runs:
            await run.abandon(error)
            if (done := run.claim.held) and done.ending == "finished" and not run.claim.op.key:
                site.scope.visit.put_back(run.claim.op, done)
        raise
    finally:
        for run in runs:
            run.claim.release()
    return runs


async def _finish_together(runs: list[CallRun]) -> None:
    for run in runs:
        if run.claim.held is not None:
            run.claim.hold(run.claim.held)
    if len(runs) == 1:
        return await runs[0].finish()
    with plain_errors():
        async with trio.open_nursery() as nursery:
            for run in runs:
                nursery.start_soon(run.finish, True)

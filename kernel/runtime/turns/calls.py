"""Running a call: at most once, only when approved, and only after its start is on disk."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import orjson
import trio

from ...core import events as e
from ...core import values
from ...core.endings import cut_off_status
from ...core.errors import (
    CallerError,
    InvalidInput,
    KeyConflict,
    OutcomeUnknown,
    ToolDenied,
    ToolFailed,
    describe,
    leaves,
)
from ...core.records import CallRecord
from ...core.values import Json
from .. import tracing
from ..host import log
from . import asks
from .attempt import Attempt
from .scopes import Frame, current_frame
from .tools import Tool

if TYPE_CHECKING:
    from .turn import Turn

PROMPT_ARGUMENT_BYTES = 2000
_ERRORS = {"failed": ToolFailed, "denied": ToolDenied, "interrupted": OutcomeUnknown}


class CurrentCall:
    """The call that a tool is running in. `id` is the same in every attempt: use it as an idempotency key."""

    def __init__(self, frame: Frame, id: str) -> None:
        self.id = id
        self.turn: Turn = frame.turn
        self._attempt = frame.attempt

    def progress(self, text: str) -> None:
        """Show what the tool is doing now. Works from any thread."""
        self._attempt.check()
        values.check_text(text, "the progress text", self._attempt.host.limits.note_bytes)
        if trio.lowlevel.in_trio_run():
            self._report(text)
        else:
            trio.from_thread.run_sync(self._report, text, trio_token=self._attempt.host.token)

    def _report(self, text: str) -> None:
        if not self._attempt.sealed and self._attempt.turn.calls[self.id].status == "running":
            self._attempt.speech.replace((e.CallProgressed, self.id), text)


def current_call() -> CurrentCall:
    frame = current_frame.get()
    if frame is None or frame.call_id is None:
        raise InvalidInput("current_call() works only inside a tool")
    return CurrentCall(frame, frame.call_id)


async def run_call(frame: Frame, tool: Tool, args: Json, given_key: str | None, kind: e.CallKind) -> Any:
    attempt, turn = frame.attempt, frame.attempt.turn
    data = values.encode(args, f"the arguments of {tool.name}", attempt.host.limits.argument_bytes)
    args = orjson.loads(data)
    signature = values.digest(tool.name, args)
    key = frame.key(f"{kind} {tool.name}", given_key, signature)
    # The retry of an idempotent call must have the same id, which is what makes it safe.
    retriable = tool.idempotent and kind == "tool"
    if (call := turn.calls.get(turn.ids_by_key.get(key, ""))) is not None:
        if call.open:
            raise KeyConflict(f"a call of {tool.name} with this key is already under way")
        # The agent has acted on this, so it must meet it again, whatever became of a retry.
        if unknown := _next_unknown(frame, call.id):
            frame.meet(call.id, unknown.seq)
            if retriable:
                frame.give_back(key)
            await trio.lowlevel.cancel_shielded_checkpoint()
            return _outcome(tool, unknown.status, unknown.result)
        if call.finished or (call.status == "interrupted" and not tool.idempotent):
            try:
                recalled = await attempt.recall(call.id, call.result, call.size)
            except BaseException:
                frame.give_back(key)
                raise
            return _outcome(tool, call.status, recalled)
    id = call.id if call else attempt.new_id("", len(turn.calls))
    attempt.emit(e.CallOpened, id, tool.name, args, key, kind, frame.turn.slice)
    call = turn.calls[id]
    try:
        status, result = await _perform(frame, tool, call, data, signature)
        await attempt.room()
        result = end_call(attempt, call, status, result)
    finally:
        if call.open and not attempt.sealed:
            end_call(attempt, call, cut_off_status(call), None)
        # A replay does not meet a cancel again, so the retry of a sub-agent resumes it, as a restart does.
        resumable = tool.idempotent and call.result is None
        if call.status == "skipped" or (call.status == "interrupted" and (retriable or resumable)):
            frame.give_back(key)
        if call.status == "interrupted":
            attempt.unsure[signature] = True
            if call.result is not None:
                frame.meet(id, attempt.actor.state.seq)
    return _outcome(tool, call.status, result)


def _next_unknown(frame: Frame, id: str) -> e.CallEnded | None:
    if not (unknowns := frame.attempt.turn.unknowns):
        return None
    met = frame.last_met(id)
    return next((event for event in unknowns.get(id, ()) if event.seq > met), None)


def _outcome(tool: Tool, status: str, result: Json) -> Any:
    if status == "completed":
        return tool.restore(result)
    raise _ERRORS[status](f"{tool.name}: {result or 'cut off while it ran, so its outcome is unknown'}")


async def _perform(
    frame: Frame, tool: Tool, call: CallRecord, data: bytes, signature: str
) -> tuple[e.CallEnding, object]:
    attempt = frame.attempt
    try:
        # A copy of its own, so that what runs is exactly what is approved.
        function = tool.bind(orjson.loads(data))
    except InvalidInput as error:
        await attempt.pace()
        return "failed", str(error)
    repeat = signature in attempt.unsure and not tool.idempotent
    if tool.confirm or repeat:
        shown = data.decode() if len(data) <= PROMPT_ARGUMENT_BYTES else f"{len(data):,} bytes of arguments"
        warning = " The same call was cut off earlier, and may already have taken effect." if repeat else ""
        key, prompt = values.digest(call.id, signature), f"Run {tool.name} with {shown}?{warning}"
        outcome = (
            await asks.ask(attempt, key, prompt, asks.YES_OR_NO, asks.CONFIRM_SECONDS, call.id)
        ).outcome
        if outcome != "approved":
            return "denied", "nobody approved it in time" if outcome == "expired" else "a person denied it"
    with ExitStack() as thread:
        if not tool.is_async:
            # Before the start, so that a call that is cut off while it waits here is only skipped.
            await attempt.threads.acquire()
            thread.callback(attempt.threads.release)
            function = partial(_in_thread, attempt, function, thread.close)
        if attempt.host.stopping and frame.call_id is None:
            await attempt.wait_for_seal()  # Starting now would only leave an unknown outcome.
        await trio.lowlevel.checkpoint_if_cancelled()
        attempt.emit(e.CallStarted, call.id, attempt.host.environment.stamp())
        await attempt.saved()
        return await _run(frame, tool, call, function)


async def _run(
    frame: Frame, tool: Tool, call: CallRecord, function: Callable[[], Any]
) -> tuple[e.CallEnding, object]:
    attempt = frame.attempt
    since = frame.last_met(call.id)
    inner = Frame(
        frame.turn, attempt, f"{call.id}\n", call.id if call.kind == "tool" else frame.call_id, since
    )
    timer = None if tool.timeout is None else trio.move_on_after(tool.timeout)
    try:
        with inner, tracing.span(f"execute_tool {tool.name}", {"gen_ai.tool.call.id": call.id}):
            if timer is None:
                return "completed", await function()
            with timer:
                return "completed", await function()
    except (Exception, SystemExit) as error:
        log.info("call %s of %s raised", call.id, tool.name, exc_info=True)
        if attempt.cut_off_by_stop(error):
            await attempt.wait_for_seal()
        # An error from cleaning up after a cancel says nothing about whether the tool took effect.
        await trio.lowlevel.checkpoint_if_cancelled()
        if timer is None or not timer.cancel_called:
            unknown = [_message(leaf) for leaf in leaves(error) if isinstance(leaf, OutcomeUnknown)]
            return ("interrupted", unknown[0][:120]) if unknown else ("failed", _message(error))
    return "interrupted", f"timed out after {tool.timeout:g} s, so its outcome is unknown"


def _message(error: BaseException) -> str:
    text = describe(error)
    return text.partition(": ")[2] or text if type(error) in (ToolFailed, OutcomeUnknown) else text


async def _in_thread(attempt: Attempt, function: Callable[[], Any], release: Callable[[], None]) -> object:
    # An error that Trio carried back would be left in a cycle, with the tool's locals and the whole turn.
    raised: deque[BaseException] = deque()

    def in_thread() -> tuple[object]:
        try:
            attempt.check()  # A cancel can be acknowledged while the thread is still waking.
            return (function(),)
        except BaseException as error:
            raised.append(error)
            return (None,)

    try:
        (result,) = await trio.to_thread.run_sync(
            in_thread, abandon_on_cancel=True, limiter=attempt.host.any_threads
        )
        if raised:
            raise raised[0]
    finally:
        raised = deque(maxlen=0)  # An abandoned thread's error goes nowhere.
    release()
    if inspect.iscoroutine(result):  # An async function behind a plain decorator.
        if attempt.sealed:
            result.close()
            await attempt.refuse()
        return await result
    return result


def end_call(attempt: Attempt, call: CallRecord, status: e.CallEnding, result: object) -> Json:
    """Record how a call ended, and return its result as a replay will see it."""
    try:
        data = values.encode(result, "its result", attempt.host.limits.result_bytes)
    except CallerError as error:
        return end_call(
            attempt, call, "failed", describe(ToolFailed(f"it ran, but {error}")).partition(": ")[2]
        )
    for inner in attempt.reported.pop(call.id, ()):
        if inner.open:
            end_call(attempt, inner, cut_off_status(inner), None)
    whole = result if type(result) is str else orjson.loads(data)
    if len(data) > values.INLINE_BYTES:
        attempt.emit_with(data, e.CallEnded, call.id, status, values.preview(whole, data), len(data))
    else:
        attempt.emit(e.CallEnded, call.id, status, whole if type(whole) is str else orjson.loads(data))
    return whole


def report_call(frame: Frame, given_key: str, name: str, args: Json, status: str, result: Json) -> str:
    """Move an external agent's call on to `status`. Reports that would move it backward change nothing."""
    attempt, turn = frame.attempt, frame.attempt.turn
    if status not in ("pending", "running", "completed", "failed", "denied"):
        raise InvalidInput(f"{status!r} is not a status that a call can be given")
    values.check_name(name, "the call's name")
    args = values.copy(args, f"the arguments of {name}", attempt.host.limits.argument_bytes)
    # An external agent does not replay, and may use the same key for another call when it runs again.
    key = values.digest(frame.turn.slice, frame.turn._began, values.check_name(given_key, "the key"))
    if key not in turn.ids_by_key:
        attempt.emit(
            e.CallOpened, attempt.new_id("", len(turn.calls)), name, args, key, "external", frame.turn.slice
        )
        attempt.reported.setdefault(frame.turn.slice, []).append(turn.record.calls[-1])
    call = turn.calls[turn.ids_by_key[key]]
    if call.status == "pending" and status in ("running", "completed", "failed"):
        attempt.emit(e.CallStarted, call.id, attempt.host.environment.stamp())
    if call.open and status in ("completed", "failed", "denied"):
        end_call(attempt, call, status, result)  # type: ignore[arg-type]
    return call.id

"""The part of `Turn` for adapters, which drive a model, a framework or an agent in another process."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from threading import get_ident

import attrs
import trio

from ... import aio
from ...core import events as e
from ...core import results, values
from ...core.errors import TurnClosed
from ...core.records import CallRecord, Usage
from ...core.values import Json
from . import call_endings
from .attempt import Attempt
from .calls import Call, run_in_order
from .operations import Site
from .scopes import Scope, current_scope

RESTART_NOTE = (
    "An earlier attempt at the request below was cut off by a restart. Some of the work may already be "
    "done, so check before you repeat anything.\n\n"
)
# A trip through the scheduler costs more than a token does, and splits a commit in two. So what has
# nothing to wait for takes one only this often.
USES_PER_YIELD = 256
SECONDS_PER_YIELD = 0.025


class AdapterMethods:
    __slots__ = ("_attempt", "_home", "_now", "_pacer", "_reported", "_scope", "_uses", "input", "slice")

    def __init__(self, attempt: Attempt, scope: Scope, input: str, slice: str | None) -> None:
        self.input = input
        self.slice = slice
        self._attempt, self._scope = attempt, scope
        self._now, self._pacer = attempt.environment.now, attempt.facilities.pacer
        # An external agent does not replay, and may use the same key for another call when it runs again.
        self._reported: dict[str, str] = {}
        self._home = attempt.facilities.threads.home
        self._uses = 0

    @property
    def attempt(self) -> int:
        return self._attempt.number

    @property
    def prompt(self) -> str:
        """For an agent that cannot replay: the input, with a note before it after a restart."""
        return self.input if self._attempt.turn.cut_off is None else RESTART_NOTE + self.input

    @property
    def text(self) -> str:
        """What this agent has said so far in this attempt."""
        return self._attempt.turn.speaker(self.slice).text + self._attempt.text.held(self.slice, False)

    @property
    def reasoning(self) -> str:
        return self._attempt.turn.speaker(self.slice).reasoning + self._attempt.text.held(self.slice, True)

    @property
    def calls(self) -> list[CallRecord]:
        """A copy of this turn's calls so far, oldest first."""
        return deepcopy(self._attempt.turn.record.calls)

    @property
    def usage(self) -> Usage | None:
        """What has been reported for this turn, in all its attempts."""
        return self._attempt.turn.total_usage()

    @property
    def cursor(self) -> Json:
        attempt = self._attempt
        saved = attempt.log.state.cursor if self.slice is None else attempt.turn.slice_cursors.get(self.slice)
        return values.clone(saved)

    def holds_store(self, directory: Path) -> bool:
        """Whether the kernel's store lies in or below `directory`."""
        return self._attempt.facilities.directories.holds_store(directory)

    @aio.on_trio
    async def save_cursor(self, value: Json) -> None:
        """Keep a provider's resume cursor with the session."""
        attempt = await self._act()
        attempt.emit(e.CursorSaved, values.copy(value, "the cursor", attempt.limits.note_bytes), self.slice)
        await attempt.saved()

    @aio.on_trio
    async def call_all(self, calls: Sequence[Call]) -> list[CallRecord]:
        """Run a model's calls in its order, with their approvals opened together. No outcome raises."""
        records = []
        for run in await run_in_order(await self._site(), calls):
            record, (status, result, _) = self._attempt.turn.calls[run.current.id], run.ended
            copies = {name: values.clone(getattr(record, name)) for name in ("args", "proposed_args")}
            records.append(attrs.evolve(record, status=status, result=result, size=None, **copies))
        return records

    def flush(self) -> None:
        """Publish now the text that is being held to merge it with more."""
        self._attempt.text.flush()

    @aio.on_trio
    async def unsay(self, text: int, reasoning: int = 0) -> None:
        """Take back that many characters from the end of the text and of the reasoning.

        A step or a call can take back only as much as it said, since a replay may skip it.
        """
        attempt, scope = await self._act(), self._current_scope()
        attempt.text.end_run()
        for kind, count, what in ((False, text, "text"), (True, reasoning, "reasoning")):
            most = (
                scope.count_said(self.slice, kind) if scope.parent else attempt.text.length(self.slice, kind)
            )
            values.check_count(count, f"the {what} to take back", most)
        if text or reasoning:
            attempt.emit(e.TextRemoved, text, reasoning, self.slice)
            for kind, count in ((False, text), (True, reasoning)):
                attempt.text.cut(
                    attempt.waiting.scopes, self.slice, kind, attempt.text.length(self.slice, kind) - count
                )
        await trio.lowlevel.cancel_shielded_checkpoint()  # A retry would take back more.

    @aio.on_trio
    async def notice(self, text: str, *, kind: str = "note", details: Json = None) -> None:
        """Tell those who watch the turn of something that is no part of the reply."""
        attempt = await self._act()
        values.check_text(text, "the notice", attempt.limits.note_bytes)
        details = values.copy(details, "the details", attempt.limits.note_bytes)
        notices = attempt.turn.record.notices
        if not any((kind, text, details) == (each.kind, each.text, each.details) for each in notices):
            attempt.check_parts(len(notices))
            attempt.emit(e.Noticed, values.check_name(kind, "the notice's kind"), text, details)

    @aio.on_trio
    async def retry(self, reason: str, delay: float) -> None:
        """Wait `delay` seconds, while the session shows `retrying`."""
        attempt = await self._act()
        values.check_text(reason, "the reason", attempt.limits.note_bytes)
        attempt.emit(e.RetryStarted, reason, round(self._now() + values.check_seconds(delay, "the delay"), 3))
        try:
            await trio.sleep(delay)
        finally:
            if not attempt.sealed:
                attempt.emit(e.RetryEnded)

    @aio.on_trio
    async def report_usage(
        self,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        *,
        cached_tokens: int | None = None,
        request: str | None = None,
    ) -> str:
        """Record one model request's cost. Pass the returned `request` to replace the figures later.

        Report None when a request begins, so that a cut-off request counts as unknown rather than as free.
        """
        attempt = await self._act()
        for count in (input_tokens, output_tokens, cached_tokens):
            if count is not None:
                values.check_count(count, "a token count")
        if request is None:
            # The same after a wake, which only goes over old ground. After a restart it is a new request.
            path = self._current_scope().path
            number = attempt.usage_counts[path] = attempt.usage_counts.get(path, 0) + 1
            request = values.digest(attempt.number - attempt.turn.wakes, path, number)[:12]
        attempt.emit(
            e.UsageReported,
            values.check_name(request, "the request"),
            input_tokens,
            output_tokens,
            cached_tokens,
        )
        return request

    @aio.on_trio
    async def report_call(
        self, key: str, name: str, args: Json = None, *, status: call_endings.Reported, result: Json = None
    ) -> str:
        """Record a call that something else runs, or move on the one with this `key`. Returns its id."""
        attempt = await self._act()
        self._current_scope().unrecorded = True
        id = self._reported.get(values.check_name(key, "the key"))
        id = call_endings.report_call(attempt, id, self.slice, name, args, status, results.storable(result))
        self._reported[key] = id
        if status == "running":
            await attempt.saved()  # The caller may now let it run.
        await attempt.pace()
        return id

    def report_progress(self, call_id: str, text: str) -> None:
        """Show what a running call is doing now. Works from any thread."""
        attempt = self._attempt
        attempt.check()
        values.check_text(text, "the progress text", attempt.limits.note_bytes)
        if get_ident() != self._home:
            trio.from_thread.run_sync(
                self.report_progress, call_id, text, trio_token=attempt.facilities.threads.token
            )
        elif (call := attempt.turn.calls.get(call_id)) and call.status == "running":
            attempt.text.progress(call_id, text)

    # What every method begins with

    def _current_scope(self) -> Scope:
        """The caller's, if it is open and this attempt's; or else this agent's own."""
        scope = current_scope.get()
        return scope if scope is not None and scope in self._attempt.waiting.scopes else self._scope

    def _may_run_on(self) -> bool:
        self._uses += 1
        return self._uses < USES_PER_YIELD and self._now() - self._pacer.turned_at < SECONDS_PER_YIELD

    @aio.on_trio
    async def _pause(self) -> None:
        await self._check_open()
        self._pacer.turned_at = self._now()  # Others that woke along with this task need not yield too.
        await self._attempt.pace()
        self._uses, self._pacer.turned_at = 0, self._now()

    async def _check_open(self) -> None:
        aio.check_thread(self._home)
        await self._attempt.room()
        if self._scope.closed:
            await self._attempt.refuse()

    async def _site(self) -> Site:
        """For an operation. The agent's own cancel passes by, since the operation must record it."""
        attempt = self._attempt
        if attempt.sealed or self._scope.closed or attempt.log.full or not self._may_run_on():
            await self._check_open()
            with trio.CancelScope(shield=True), suppress(TurnClosed):
                await self._pause()
            await self._check_open()
        aio.check_thread(self._home)
        return Site(self._attempt, self._current_scope(), self, self.slice)

    async def _act(self) -> Attempt:
        """For anything else."""
        await trio.lowlevel.checkpoint_if_cancelled()
        return (await self._site()).attempt

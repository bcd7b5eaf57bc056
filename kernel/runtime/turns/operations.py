"""What every call, step, ask and wait goes through: finding its earlier try, and handing over its outcome."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import trio

from ...aio.tasks import after_reaction, current_task
from ...core import events as e
from ...core.errors import OutcomeUnknown, leaves
from ...core.origins import Doubt
from ...core.replay import Operation, Verdict
from ...core.tries import Kind, Try
from ...core.values import Json, check_name, clone
from . import inbox_reads
from .attempt import Attempt
from .dormancy import only_waits
from .order import ANY_ADVANCE, PATIENCE_SECONDS
from .scopes import RunningTool, Scope, current_scope
from .task_identity import held_data

OWNER_LOOK_SECONDS = 0.05


class Site(NamedTuple):
    """Where an operation is made, and through which `Turn`."""

    attempt: Attempt
    scope: Scope
    turn: Any
    slice: str | None


def is_cancel(error: BaseException | None) -> bool:
    return error is not None and all(isinstance(leaf, trio.Cancelled) for leaf in leaves(error))


class Claim:
    """One operation, until the agent has its outcome. Leaving its `with` block lets later ones go on."""

    __slots__ = ("_reacting", "_strand", "_timed", "attempt", "earlier", "held", "op", "scope", "verdict")

    def __init__(
        self,
        site: Site,
        kind: Kind,
        names: tuple[str, ...],
        content: Json = None,
        key: str | None = None,
        canonical: Callable[[Json], Json] = lambda content: content,
        repeatable: bool = True,
        any_key: bool = False,
    ) -> None:
        self.attempt, self.scope = site.attempt, site.scope
        self._strand = site.scope.strand()
        self._timed = trio.current_effective_deadline() < math.inf
        given = "" if key is None else check_name(key, "the key")
        origin = self._strand.origin
        if not (self._strand.owner or given) and kind != "step":
            origin += held_data(current_task())
        self.op = Operation(kind, names, content, given, origin, canonical, repeatable, any_key)
        self.verdict: Verdict = "wait"
        self.earlier: Try | None = None
        self.held: Try | None = None
        self._reacting = False

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    async def match(self) -> None:
        """Sets `verdict` and `earlier`.

        What the agent cancelled before waits here to be cancelled again. If it is not, it goes on as its own
        retry. A tool's call cannot, since it may have taken effect, so `give_back` sees to that.
        """
        await self._match()
        while (
            self.verdict == "give back"
            and self.held
            and self.held.ending == "cancelled"
            and self.op.kind != "tool"
        ):
            await self._await_cancel(self.held)
            self.release()
            await self._match()

    async def _match(self) -> None:
        attempt, scope, op = self.attempt, self.scope, self.op
        if op.kind != "inbox":
            inbox_reads.note_empty_reads(attempt)
        since, waited = None, Doubt.NONE
        while True:
            strayed = len(scope.visit.strayed)
            self.verdict, self.earlier = attempt.replay.match(scope.visit, op, waited)
            if self.verdict != "wait" or len(scope.visit.strayed) > strayed:
                attempt.order.advanced(self.verdict in ("give back", "resume", "unknown"))
            if self.verdict != "wait":
                break
            # The agent's own timeout must not take from it a result that it was given the first time.
            with trio.CancelScope(shield=True):
                waited = await self._await_owner(since := trio.current_time() if since is None else since)
            if attempt.sealed:
                await attempt.refuse()
        if self._strand.fresh and not op.key and op.kind != "step":
            scope.check_twins(self._strand, op, new=self.verdict == "run")
        if self.verdict == "give again":
            await trio.lowlevel.checkpoint()
            await attempt.room()
        elif self.verdict in ("give back", "resume", "unknown"):
            assert self.earlier is not None
            self.hold(self.earlier)
            attempt.waiting.unclaimed.pop(self.earlier.id, None)

    async def _await_owner(self, since: float) -> Doubt:
        """Give the task that first made it time to come for it. Returns how long that has been."""
        order = self.attempt.order
        with order.delay():
            await order.wait(ANY_ADVANCE, since, OWNER_LOOK_SECONDS)
            if order.patience(since) <= 0 or self._others_only_wait():
                return Doubt.LONG
            return Doubt.BRIEF if trio.current_time() >= since + OWNER_LOOK_SECONDS else Doubt.NONE

    def _others_only_wait(self) -> bool:
        waiting, blocked = self.attempt.waiting, self.attempt.order.blocked
        still = waiting.parked | {task for task, event in blocked.items() if not event.is_set()}
        return waiting.task is not None and only_waits(waiting.task, still | {trio.lowlevel.current_task()})

    def hold(self, current: Try) -> None:
        """This is the operation's try. Later outcomes now wait until it is handed over."""
        self.held = current
        self.attempt.replay.arrive(current)
        if self.op.key:
            self.scope.visit.keys[self.op.key_slot] = self.op, current

    def queue(self) -> None:
        """Its task has other calls to see to first, and will `hold` this one again."""
        if self.held is not None:
            self.attempt.replay.present.discard(self.held)
            self.attempt.replay.queued.add(self.held)

    def release(self) -> None:
        if not self._reacting:
            self._let_others_on()

    def _let_others_on(self) -> None:
        replay = self.attempt.replay
        if self.held is not None and (self.held in replay.present or self.held in replay.queued):
            replay.present.discard(self.held)
            replay.queued.discard(self.held)
            self.attempt.order.advanced(self.verdict == "give back")

    def cancelled_after(self, error: BaseException) -> float | None:
        """The `waited` to record, if `error` is the agent's own cancel."""
        if self.attempt.sealed or not is_cancel(error):
            return None
        waited = math.ceil(1000 * (trio.current_time() - self.attempt.began)) / 1000
        # A wake would have to sit through that timeout again.
        self.attempt.waiting.slow_to_replay |= self._timed and waited > PATIENCE_SECONDS
        return waited

    async def hand_over(self, *, durable: bool = False) -> None:
        """Return when the agent may have the outcome. A cancel waits, since the log says that it got it."""
        attempt, done, origin = self.attempt, self.held, self.op.origin
        assert done is not None
        unsaved = durable and done.ended_at > attempt.log.head.seq
        if unsaved or not (attempt.place.held and attempt.replay.may_take(done, origin, True)):
            with trio.CancelScope(shield=True):
                if unsaved:
                    await attempt.stored()
                await attempt.place.wait()
                await attempt.order.take_turn(done, origin)
        if attempt.sealed:
            await attempt.refuse()
        self._strand.given(done.ended_at)
        self._reacting = after_reaction(self._let_others_on)
        self.release()

    async def give_back(self, *, durable: bool = False) -> e.TurnEvent:
        """Say what the earlier try said and hand over its outcome, or wait to be cancelled as it was."""
        done = self.earlier
        assert done is not None and done.outcome is not None
        outcome = done.outcome
        if self.verdict == "give back":
            if done.ending == "cancelled":
                await self._await_cancel(done)
                raise OutcomeUnknown(
                    f"{done.name}: the agent cancelled it in an earlier attempt, but not in this one"
                )
            await self.hand_over(durable=durable)
            self._say_again(done)
        return outcome

    def _say_again(self, done: Try) -> None:
        for slice, reasoning, text in done.said:
            self.attempt.text.say(self.scope, slice, reasoning, text)

    async def _await_cancel(self, done: Try) -> None:
        attempt, waited = self.attempt, getattr(done.outcome, "waited", 0)
        self._say_again(done)
        attempt.log.touch()  # Its head says that it is not at work.
        try:
            async with attempt.while_live():
                await attempt.order.take_turn(done, self.op.origin)  # An earlier outcome may cancel it.
                with attempt.order.delay():
                    await trio.sleep(PATIENCE_SECONDS)
                    if self._timed or not self._others_only_wait():
                        await trio.sleep(waited)  # Its timeout, or the task that cancels it, took up to that.
        except trio.Cancelled as error:
            if self.cancelled_after(error) is not None:
                await self.hand_over()
            raise

    async def recall(self, id: str, inline: Json, size: int | None) -> Json:
        """A copy of a recorded value. With a `size`, it lies apart from the log."""
        if size is None:
            return clone(inline)
        attempt = self.attempt
        with trio.CancelScope(shield=True):
            if self.earlier is not None and self.earlier.ended_at > attempt.log.head.seq:
                await attempt.stored()
            found = (
                None
                if attempt.sealed
                else await attempt.facilities.archive.values(attempt.log.head.name, [id])
            )
        if found is None or attempt.sealed:
            await attempt.refuse()
        return found[id]

    def new_scope(self, path: str, tool: RunningTool | None, apart: bool = False) -> Scope:
        """A scope for what is done inside it, by a task `apart` from the caller's or not."""
        visit = self.attempt.replay.visit(path)
        return Scope(visit, self.scope, "apart" if apart else self.op.origin, tool)


class inside:
    """Run a block in `scope`. What it says, but for a sub-agent's own reply, is its parent's too."""

    __slots__ = ("_attempt", "_scope", "_token")

    def __init__(self, attempt: Attempt, scope: Scope, repeatable: bool = True) -> None:
        self._attempt, self._scope = attempt, scope
        attempt.waiting.scopes[scope] = repeatable

    def __enter__(self) -> None:
        self._token = current_scope.set(self._scope)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        attempt, scope = self._attempt, self._scope
        attempt.text.end_run()
        current_scope.reset(self._token)
        del attempt.waiting.scopes[scope]
        scope.close()
        if scope.said:
            scope.said = [span for span in scope.said if f"{span[0]}\n" != scope.path]
            if scope.parent is not None and scope.parent.parent is not None:
                for span in scope.said:
                    scope.parent.note_said(*span)
        if attempt.turn.reads and not (attempt.sealed or is_cancel(error)):  # A retry must read the same.
            inbox_reads.return_unreached(attempt, scope.path)

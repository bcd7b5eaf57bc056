"""An attempt's tasks that wait for asks, timers and signals, and what that makes of the attempt."""

import math
from collections.abc import Callable, Iterator
from itertools import count

import trio

from ...core import endings, waits
from ...core import events as e
from ...core.answers import AnswerCheck
from ...core.turn_state import TurnState
from ..session_log import SessionLog
from .dormancy import Waiter, only_waits
from .scopes import Scope

# A waiter looks at the time of day this often, less and less, in case it has jumped.
FIRST_NAP_SECONDS, LONGEST_NAP_SECONDS = 4.0, 60.0


class Waiting:
    __slots__ = (
        "_dormant_seconds",
        "_log",
        "_now",
        "_parked_at",
        "_review",
        "_turn",
        "_waiters",
        "_watched",
        "checks",
        "saw_error_text",
        "scopes",
        "slow_to_replay",
        "task",
        "unclaimed",
    )

    def __init__(
        self,
        log: SessionLog,
        turn: TurnState,
        now: Callable[[], float],
        dormant_seconds: float,
        review: Callable[[], None],
    ) -> None:
        self._log, self._turn, self._now, self._dormant_seconds = log, turn, now, dormant_seconds
        self._review: Callable[[], None] | None = review
        self._waiters: dict[str, list[Waiter]] = {}
        self._watched: dict[str, trio.Event] = {}
        self.task: trio.lowlevel.Task | None = None  # The turn's own.
        self.checks: dict[str, AnswerCheck] = {}  # By ask.
        self.scopes: dict[Scope, bool] = {}  # Those that are open, and whether a replay may run each again.
        self.slow_to_replay = self.saw_error_text = False
        self._parked_at = 0.0
        # What earlier attempts left open, until this one comes to it.
        self.unclaimed = dict.fromkeys(
            [*turn.open_asks, *turn.open_waits, *(call.id for call in turn.record.calls if call.open)]
        )

    def is_open(self, id: str) -> bool:
        return id in self._turn.open_asks or id in self._turn.open_waits

    async def park(self, scope: Scope, id: str, until: float | None) -> None:
        """Wait until this ask or wait is settled, or the seal. What is settled outranks a cancel."""
        if not self.is_open(id):
            return
        # Trio's clock too, so that a clock that is set back makes no wait longer.
        ends = math.inf if until is None else trio.current_time() + until - self._now() + 0.001
        waiter, nap, self._parked_at = Waiter(scope), FIRST_NAP_SECONDS, trio.current_time()
        self._waiters.setdefault(id, []).append(waiter)
        self._log.touch()  # Its head says whether it is dormant.
        try:
            while self._review is not None and self.is_open(id):
                to_leave = self._parked_at + self._dormant_seconds - trio.current_time()
                seconds = max(
                    0, min(nap, to_leave + 0.001 if to_leave > 0 else nap, ends - trio.current_time())
                )
                await waiter.nap(seconds)
                nap = min(4 * nap, LONGEST_NAP_SECONDS)
                if self._review is None or not self.is_open(id):
                    break
                if until is not None and (trio.current_time() >= ends or self._now() >= until):
                    self.expire(until)
                elif id == next(reversed(self._waiters)):
                    self.expire()
                    self._review()
        except trio.Cancelled:
            if self._review is None or self.is_open(id):
                raise
        finally:
            self._waiters[id].remove(waiter)
            if not self._waiters[id]:
                del self._waiters[id]

    async def watch(self, id: str, until: float) -> None:
        """Expire an ask or a wait in its time, although no task waits for it yet."""
        if self._review is not None and self.is_open(id):
            with trio.move_on_after(max(0, until - self._now()) + 0.001) as timer:
                await self._watched.setdefault(id, trio.Event()).wait()
            if timer.cancelled_caught and self._review is not None:
                self.expire(until)

    def expire(self, until: float = 0) -> None:
        for event in waits.fall_due(self._turn, self._log.state.seq, max(until, self._now())):
            self._log.emit(event)
            self.wake(event.ask_id if isinstance(event, e.AskSettled) else event.wait_id)

    def wake(self, id: str) -> None:
        self.checks.pop(id, None)
        if id in self._watched:
            self._watched.pop(id).set()
        for waiter in self._waiters.get(id, ()):
            waiter.woken.set()

    def release_unclaimed(self) -> None:
        """The agent has taken another path. If it comes to them after all, they open again."""
        turn, seqs = self._turn, count(self._log.next_seq)
        keep = {*turn.open_asks, *turn.open_waits, *turn.calls} - self.unclaimed.keys()
        self.unclaimed = {}
        self._log.emit_all(endings.release_waits(turn, seqs, resumable=True, keep=keep))
        self._log.emit_all(endings.cut_off_calls(turn, seqs, keep))

    def close(self) -> None:
        self._review = self.task = None
        self.checks.clear()
        for event in self._watched.values():
            event.set()
        for waiter in self._all():
            waiter.woken.set()

    def _all(self) -> Iterator[Waiter]:
        return (waiter for waiters in self._waiters.values() for waiter in waiters)

    def _at_work(self) -> list[Scope]:
        """The open steps and calls that hold no wait."""
        held = {
            scope for waiter in self._all() if not waiter.woken.is_set() for scope in waiter.scope.outward()
        }
        return [scope for scope in self.scopes if scope not in held]

    @property
    def tool_at_work(self) -> bool:
        return any(scope.tool and scope.path == f"{scope.tool.effect_id}\n" for scope in self._at_work())

    @property
    def idle(self) -> bool:
        """Whether it waits, with no step or call at work."""
        return bool(self._waiters) and not self._at_work()

    @property
    def rested(self) -> bool:
        """Whether it has waited long enough to leave memory."""
        return trio.current_time() >= self._parked_at + self._dormant_seconds

    @property
    def parked(self) -> set[trio.lowlevel.Task]:
        return {waiter.task for waiter in self._all() if waiter.parked}

    @property
    def fragile(self) -> bool:
        """Whether it holds what the log does not: the text of a step's error, or a step's work so far."""
        return self.saw_error_text or any(scope.stepping for scope in self.scopes)

    @property
    def dormant(self) -> bool:
        if self.slow_to_replay or self.task is None or not self.idle:
            return False
        harmless = all(repeatable and not scope.unrecorded for scope, repeatable in self.scopes.items())
        return harmless and only_waits(self.task, self.parked)

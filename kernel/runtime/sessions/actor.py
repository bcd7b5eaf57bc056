"""A session's actor: the one place where its turns begin, sleep, wake and end.

Every transition is synchronous, so an actor has no task or lock. It exists only while its session has work.
"""

from functools import partial
from typing import NamedTuple

import trio

from ...core import endings, waits
from ...core import events as e
from ...core.fold import SessionState
from ...core.turn_state import TurnState
from ...core.values import Json
from ...stores.base import AWAKE, Append, Head
from ..agents import Agents
from ..caps import Place, Places
from ..error_log import log as logger
from ..heads import Rest, unfinished
from ..reading.subscriptions import Hub
from ..session_log import SessionLog, Superseded
from ..turns.attempt import Attempt, Facilities
from ..turns.inbox_reads import note_empty_reads
from ..turns.task import run_agent
from .journal import Journal
from .trials import Trials
from .waking import Alarm

_IDLE, _WORKING = Rest(None), Rest(AWAKE, working=True)


class Scheduling(NamedTuple):
    """What decides when a turn runs."""

    agents: Agents
    max_attempts: int
    places: Places
    trials: Trials
    alarm: Alarm


class Actor:
    __slots__ = (
        "_actors",
        "_alone",
        "_dormant",
        "_facilities",
        "_hub",
        "_next",
        "_place",
        "_rest",
        "_roused",
        "_scheduling",
        "attempt",
        "log",
        "users",
    )

    def __init__(
        self,
        head: Head,
        state: SessionState,
        journal: Journal,
        hub: Hub,
        scheduling: Scheduling,
        facilities: Facilities,
        actors: dict[str, "Actor"],
    ) -> None:
        self.log = SessionLog(head, state, partial(journal.schedule, self))
        self.attempt: Attempt | None = None
        self.users = 0
        self._hub, self._scheduling, self._facilities, self._actors = hub, scheduling, facilities, actors
        self._rest = Rest(head.wake_at)  # As it was last written.
        # A dormant turn has no attempt here. Once it is roused, it gets one as soon as it may.
        self._dormant = bool(state.current and state.current.live) and head.wake_at != AWAKE
        self._roused = False
        # The turn that waits for a place or for its trial, and whether it will run alone.
        self._next: TurnState | None = None
        self._alone: bool | None = None
        self._place: Place | None = None
        actors[head.name] = self

    # Starting

    @trio.lowlevel.enable_ki_protection
    def recover(self) -> None:
        """Take over from a writer that has stopped. A new actor has no running task for this to touch."""
        log, turn, now = self.log, self.log.state.current, self._facilities.environment.now()
        if (
            turn is not None
            and not self._dormant
            and endings.is_better_left_asleep(turn, unfinished(log.head).working)
        ):
            self._dormant = True
            log.touch()
        elif turn is not None and not self._dormant:
            died_at, working = round(log.head.alive_at, 3), unfinished(log.head).working
            log.emit_all(endings.end_attempt(turn, log.state.seq, "crash", died_at, working))
            limits = self._facilities.limits
            if reason := endings.reason_to_give_up(turn, now, self._scheduling.max_attempts, limits):
                logger.warning("gave up turn %s of session %r: %s", turn.record.id, log.head.name, reason)
                self.end_turn(turn, "interrupted", reason)
            for id, ask in turn.open_asks.items():
                if turn.asks[id].opened.scope is None:  # Format version 1 had no index of asks.
                    log.index(ask)
        self._roused = self._dormant and AWAKE < (log.head.wake_at or AWAKE) <= now
        self.expire()
        self.advance()

    def expire(self) -> None:
        """Settle the asks and waits whose time has come."""
        if self.attempt is not None:
            self.attempt.waiting.expire()
        elif turn := self.log.state.current:
            for event in waits.fall_due(turn, self.log.state.seq, self._facilities.environment.now()):
                self.log.emit(event)
                self._roused = True

    def wake(self, id: str = "") -> None:
        """Something has come for the running turn, which may be the end of the ask or wait `id`."""
        if self.attempt is not None:
            self.attempt.waiting.wake(id)
        else:
            self._roused = True
            self.advance()

    @trio.lowlevel.enable_ki_protection
    def advance(self, first: TurnState | None = None) -> None:
        """Start the next attempt, if none is under way and it may."""
        log, facilities, scheduling = self.log, self._facilities, self._scheduling
        agent = scheduling.agents.get(log.head.agent)
        if self.attempt or log.gone or facilities.lifecycle.stopping or (self._dormant and not self._roused):
            return
        turn = (
            log.state.current or first or self._next or log.state.first_in_line(facilities.environment.now())
        )
        if turn is None or agent is None:
            return
        if turn is not self._next:
            self._clear_next()
            self._next, self._alone = turn, None if endings.is_suspect(turn, facilities.limits) else False
            self._place = Place(
                None if turn.accepted.inner else scheduling.places, turn.record.principal, self.advance
            )
            if self._alone is None:
                scheduling.trials.submit(self, turn)
        assert self._place is not None
        if self._alone is None or not self._place.take():
            if self._rest.wake_at != AWAKE:
                log.touch()
            return
        number = turn.record.attempts + 1
        doubts = log.state.doubts_for(turn) if number == 1 else []
        log.emit(e.TurnStarted(log.next_seq, turn.record.id, number, self._dormant, self._alone, doubts))
        if number > 1:
            (facilities.metrics.wakes if self._dormant else facilities.metrics.restarts).inc()
        self._next, self._dormant, self._roused = None, False, False
        self.attempt = Attempt(log, turn, self._place, facilities, self.review)
        name = f"turn {turn.record.id} of session {log.head.name!r}"
        facilities.lifecycle.spawn(run_agent, name, self.attempt, agent, self._finish)

    def _clear_next(self) -> None:
        place, self._place, self._next = self._place, None, None
        if place is not None:
            place.close()

    def begin_trial(self, turn: TurnState, alone: bool) -> None:
        if self._next is turn:
            self._alone = alone
            self.advance()

    def on_trial(self, turn: TurnState) -> bool:
        running = self.attempt is not None and self.attempt.turn is turn and not self.attempt.waiting.idle
        return self._next is turn or (running and not turn.progressed)

    def end_trial(self, turn: TurnState) -> None:
        self._alone = False
        if self.attempt is not None:
            self.attempt.emit(e.TrialEnded)

    # Ending

    def _finish(self, error: str | None, output: Json) -> None:
        assert self.attempt is not None
        self.end_turn(self.attempt.turn, "completed" if error is None else "failed", error, output)

    @trio.lowlevel.enable_ki_protection
    def end_turn(
        self,
        turn: TurnState,
        status: e.Ending,
        error: str | None = None,
        output: Json = None,
        *,
        then: TurnState | None = None,
    ) -> None:
        self._end(turn, status, error, output)
        self.advance(then)

    def cancel_all(self) -> None:
        state = self.log.state
        while turn := state.current or next(iter(state.turns.values()), None):
            self._end(turn, "cancelled", None, None)

    def _end(self, turn: TurnState, status: e.Ending, error: str | None, output: Json) -> None:
        if turn is self.log.state.current or turn is self._next:
            self._seal()
            self._dormant = self._roused = False
        now = self._facilities.environment.stamp()
        self.log.emit_all(endings.end_turn(turn, self.log.state.seq, status, error, now, output))
        self._facilities.metrics.turn_ended(turn.record)

    def suspend(self) -> None:
        """For a shutdown. A dormant turn is left as it is, and the next boot restarts any other."""
        log, attempt = self.log, self.attempt
        if attempt is not None:
            attempt.text.flush()
            note_empty_reads(attempt)
            if attempt.waiting.unclaimed and attempt.dormant:
                attempt.waiting.release_unclaimed()
            self._dormant = self._current_rest().wake_at != AWAKE
            working = attempt.waiting.tool_at_work
            self._seal()
            if not self._dormant:
                now = self._facilities.environment.stamp()
                log.emit_all(endings.end_attempt(attempt.turn, log.state.seq, "shutdown", now, working))
        self._clear_next()
        if self._dormant and self._current_rest() != self._rest:
            log.touch()

    def _seal(self) -> None:
        if self.attempt is not None:
            if self.log.gone is None:
                self.attempt.text.flush()
            self.attempt.seal()
            self.attempt = None
        self._clear_next()

    # Resting

    def _current_rest(self) -> Rest:
        attempt, state, now = self.attempt, self.log.state, self._facilities.environment.now
        if not state.turns:
            return _IDLE
        if attempt is not None:
            if not attempt.waiting.idle:
                return Rest(AWAKE) if attempt.order.delayed and not attempt.waiting.tool_at_work else _WORKING
            # A fragile turn is not replayed by choice, but at a shutdown there is no choice.
            keep = attempt.waiting.unclaimed or (
                attempt.waiting.fragile and not self._facilities.lifecycle.stopping
            )
            dormant = self._scheduling.max_attempts > 1 and not keep and attempt.dormant
            return Rest(waits.next_deadline(attempt.turn) if dormant else AWAKE)
        if self._next is not None:
            return Rest(AWAKE)
        if state.current is not None and self._dormant:
            return Rest(now() if self._roused else waits.next_deadline(state.current))
        if state.status != "idle":
            # Without its agent, leave it to a node that has one.
            return Rest(AWAKE if self._scheduling.agents.get(self.log.head.agent) else now())
        return Rest(min((turn.record.due or 0 for turn in state.turns.values()), default=None))

    def review(self) -> None:
        """Bring the head up to date with what the turn's tasks are doing, and leave memory if it is time."""
        if (attempt := self.attempt) is not None and not self.log.unsaved:
            waiting = attempt.waiting
            if self._rest.working and not waiting.idle:
                return
            if waiting.unclaimed and waiting.idle and (attempt.dormant or not attempt.order.patient()):
                waiting.release_unclaimed()
            elif self._current_rest() != self._rest:
                self.log.touch()
        self.leave_if_idle()

    def leave_if_idle(self) -> None:
        if self.users or self.log.unsaved or self.log.gone or self._next is not None:
            return
        attempt = self.attempt
        if attempt is None or (self._rest.wake_at != AWAKE and attempt.waiting.rested and attempt.dormant):
            self.abandon(Superseded())
            self._scheduling.alarm.set(self._rest.wake_at or None)

    def abandon(self, reason: Exception) -> None:
        """Stop without writing. Whoever loads the session next repairs what this leaves."""
        if self.log.gone is None:
            self.log.close(reason)
            del self._actors[self.log.head.name]
            self._hub.latest.pop(self.log.head.name, None)
            self._seal()

    # For the journal

    def take(self) -> Append | None:
        if self.log.gone is not None:
            return None
        self._rest = self._current_rest()
        if self.attempt is not None:
            note_empty_reads(self.attempt)
            if not self._rest.working:
                self.attempt.place.release()
        return self.log.take(self._facilities.environment.now(), self._rest)

    def committed(self, append: Append) -> None:
        if self.log.gone is not None:
            return self._hub.recheck(append.head.name)
        if events := self.log.committed(append.head):
            self._hub.publish(append.head, events, sum(len(row.data) for row in append.rows))
        self.review()

    def refused(self) -> None:
        self.abandon(Superseded())
        self._hub.recheck(self.log.head.name)

"""Bugs to plant in the kernel, each as a wrapper around a named function. The product has no switch."""

import inspect
import sys
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import NamedTuple
from unittest import mock

from attrs import evolve

from kernel.core import answers, endings, waits
from kernel.core import events as e
from kernel.core.fold import SessionState
from kernel.core.replay import Replay
from kernel.runtime.caps import Places
from kernel.runtime.reading.subscriptions import LogSubscription
from kernel.runtime.session_log import SessionLog
from kernel.runtime.sessions.actor import Actor
from kernel.runtime.sessions.dispatch import Dispatcher
from kernel.runtime.sessions.handlers import Handlers
from kernel.runtime.sessions.journal import Journal
from kernel.runtime.sessions.waking import Alarm
from kernel.runtime.turns.attempt import Attempt
from kernel.runtime.turns.waiting import Waiting
from kernel.stores.base import Append

BUGS = {}


class Bug(NamedTuple):
    blamed: list[str]  # The checker must name one of these, so that a mere crash does not count as a find.
    target: object
    wrapper: object  # It is called in place of `target`, with the real one and then the arguments.
    script: str | None  # One for each example to begin with, if chance would seldom bring it.


def bug(blamed, target, script=None):
    """A promise is for the state machine to blame, and a word for the generated agents."""

    def add(wrapper):
        BUGS[wrapper.__name__] = Bug(blamed.split(), target, wrapper, script)
        return wrapper

    return add


@contextmanager
def planted(bug):
    real, (owner, _, name) = bug.target, bug.target.__qualname__.rpartition(".")
    if owner:
        holders = [getattr(inspect.getmodule(real), owner)]
    else:
        modules = [module for path, module in sys.modules.items() if path.startswith("kernel.")]
        holders = [module for module in modules if vars(module).get(name) is real]
    with ExitStack() as undo:
        for holder in holders:
            faulty = wraps(real)(lambda *args, **options: bug.wrapper(real, *args, **options))
            undo.enter_context(mock.patch.object(holder, name, faulty))
        yield


# Writers and endings


@bug("P1", Actor.end_turn)
def a_turn_starts_while_another_runs(real, actor, turn, *args, then=None):
    if then is None:
        return real(actor, turn, *args)
    actor._seal()
    actor.log.state.current = None
    actor.advance(then)


@bug("P1", Append.follows)
def the_store_lets_a_stale_writer_in(real, append, stored):
    return bool(stored and append.epoch) or real(append, stored)


@bug("P2", Actor._finish)
def a_turn_that_failed_is_recorded_as_completed(real, actor, error, output):
    real(actor, None, output)


@bug("P3", Attempt.refuse)
async def a_late_write_is_not_refused(real, attempt):
    pass


@bug("P3", Actor.end_turn)
def the_next_turn_does_not_follow_a_cancelled_one(real, actor, turn, status, *args, **options):
    if status != "cancelled":
        return real(actor, turn, status, *args, **options)
    actor._end(turn, status, None, None)


# Asks


@bug("P4", Waiting.close)
def a_waiter_is_dropped_without_waking(real, waiting):
    with mock.patch.object(Waiting, "_all", return_value=[]):
        real(waiting)


@bug("P4", answers.judge)
def a_truthy_answer_approves(real, turn, answer, now):
    return real(turn, evolve(answer, value=True) if answer.value == "yes" else answer, now)


@bug("P4", answers.judge)
def anyone_may_approve(real, turn, answer, now):
    return real(turn, evolve(answer, principal=None), now)


@bug("P4", endings.release_waits)
def an_ended_turn_leaves_its_asks_open(real, *args, **options):
    return []


# Repair


@bug("P5", Dispatcher._actor)
async def repair_touches_a_live_turn(real, dispatcher, name):
    actor = await real(dispatcher, name)
    actor.recover()
    return actor


@bug("P1 P5", endings.end_attempt)
def repair_is_skipped(real, *args):
    return []


@bug("P5", endings.cut_off_calls)
def repair_misses_a_sub_agents_calls(real, turn, seqs, keep=()):
    return real(turn, seqs, {*keep, *(call.id for call in turn.record.calls if call.slice)})


@bug("P8", SessionLog.emit)
def attempts_are_not_counted(real, log, event, value=None):
    real(log, evolve(event, attempt=1) if isinstance(event, e.TurnStarted) else event, value)


@bug("P8", endings.end_attempt, "series poison")
def a_turn_that_keeps_killing_the_process_is_never_given_up(real, *args):
    return [evolve(each, stalled=False) if isinstance(each, e.AttemptEnded) else each for each in real(*args)]


@bug("P8", endings.reason_to_give_up)
def a_bystander_is_given_up(real, turn, *args):
    return "it was there" if turn.stalls else real(turn, *args)


# The disk


@bug("P6", Attempt.saved)
async def a_tool_starts_before_its_commit(real, attempt):
    last = attempt.log.backlog and attempt.log._pending.events[-1]
    if not isinstance(last, e.CallStarted):
        await real(attempt)


@bug("P6", Actor.take)
def an_event_is_published_before_its_commit(real, actor):
    events = actor.log._pending and actor.log._pending.events
    if (append := real(actor)) and events:
        actor._hub.publish(append.head, events, 0)
    return append


@bug("P6", Dispatcher.execute)
async def a_command_is_acknowledged_before_its_commit(real, dispatcher, name, uid, command, epoch=None):
    if actor := dispatcher.actors.get(name):
        return await dispatcher._handlers.handle(actor, command, patient=False)
    return await real(dispatcher, name, uid, command, epoch)


@bug("P10", Journal.run)
def a_failed_commit_is_ignored(real, journal):
    journal._on_failure = lambda error: None
    return real(journal)


# Messages


@bug("P9", LogSubscription.__aenter__)
async def a_subscription_resumes_one_event_early(real, subscription):
    await real(subscription)
    subscription._cursor = max(0, subscription._cursor - 1)
    return subscription


@bug("P9", SessionLog.find_unsaved)
def a_key_is_forgotten_until_it_is_stored(real, log, id):
    return None


@bug("P9", endings.end_turn)
def unread_steering_is_lost(real, *args):
    return [event for event in real(*args) if not isinstance(event, e.TurnAccepted)]


@bug("P6", Handlers._rewind)
async def a_rewind_is_lost(real, handlers, actor, rewind):
    if actor.log.state.turns:
        await real(handlers, actor, rewind)


# Waiting


@bug("P11", Actor.wake)
def a_wake_by_an_answer_is_lost(real, actor, id=""):
    if actor.attempt is not None:
        real(actor, id)


@bug("P11", Alarm.set)
def a_wake_by_a_timer_is_lost(real, alarm, at):
    pass


@bug("P11", Actor.wake)
def a_turn_wakes_twice(real, actor, id=""):
    asleep = actor.attempt is None and actor._dormant
    real(actor, id)
    if asleep and actor.attempt is not None:
        actor._seal()
        actor._dormant = True
        real(actor, id)


@bug("P11", waits.fall_due)
def a_sleep_ends_early(real, turn, after, now):
    return real(turn, after, now if turn.open_asks else now + 1)


@bug("P11", waits.accepts)
def anyone_may_signal(real, wait, signal):
    return real(wait, evolve(signal, principal=None))


@bug("P10", Places._has_room)
def the_caps_are_ignored(real, places, principal):
    return True


@bug("P3 P8 P11", Places.release)
def a_freed_place_goes_to_nobody(real, places, place):
    places._count(place, -1)


# Replay


@bug("P7", Replay.match)
def a_finished_call_reruns(real, replay, visit, op, patient):
    verdict, earlier = real(replay, visit, op, patient)
    return ("run", None) if verdict == "give back" and op.kind == "tool" else (verdict, earlier)


@bug("P7", Replay.repeats)
def a_call_that_was_cut_off_is_repeated_without_asking(real, replay, op):
    return None


@bug("P7", SessionState.doubts_for)
def a_queued_turn_repeats_a_call_that_was_cut_off(real, state, turn):
    return []


@bug("value", Replay.match)
def equal_operations_change_hands(real, replay, visit, op, patient):
    return real(replay, visit, op._replace(origin=next(iter(visit.candidates(op)), op.origin)), patient)


@bug("value", Replay.match)
def a_step_that_raised_runs_again(real, replay, visit, op, patient):
    verdict, earlier = real(replay, visit, op, patient)
    return ("run", None) if earlier and isinstance(earlier.outcome, e.StepFailed) else (verdict, earlier)


@bug("order value", Replay.may_take)
def outcomes_come_back_in_any_order(real, *args):
    return True


@bug("effect", Replay.clearance)
def changed_code_is_not_noticed(real, replay, op, call, approver, patient):
    return "repeat" if replay.repeats(op) else "run"


@bug("text", SessionLog.emit)
def text_in_a_step_is_lost(real, log, event, value=None):
    real(log, evolve(event, said=None) if isinstance(event, e.StepRecorded) else event, value)

"""Asking a person, and waiting for the answer."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import trio

from ...core import events as e
from ...core import values
from ...core.answers import AnswerCheck
from ...core.errors import KeyConflict, describe
from ...core.fold import AskState, TurnState
from ...core.schema import Checker, build_problems
from ...core.values import Json
from .attempt import Attempt, Waiter
from .scopes import Frame

CONFIRM_SECONDS = 24 * 3600.0
ASK_SECONDS = 5 * 60.0
YES_OR_NO = {"type": "boolean"}


async def ask(
    attempt: Attempt,
    key: str,
    prompt: str,
    schema: Json,
    timeout: float,
    call_id: str | None,
    details: Json = None,
    check: AnswerCheck | None = None,
) -> AskState:
    """The settled ask. Returns once that is durable, and only if the attempt is still live."""
    turn, environment = attempt.turn, attempt.host.environment
    values.check_seconds(timeout, "the timeout")
    if (earlier := _under(turn, key)) is None:
        id, expires_at = attempt.new_id("a", len(turn.asks)), round(environment.now() + timeout, 3)
    elif earlier.outcome is None:
        raise KeyConflict("an ask with this key is already open")
    elif _still_stands(earlier, schema, check):
        await trio.lowlevel.checkpoint()
        await attempt.saved()
        return earlier
    else:
        id, expires_at = earlier.ask.id, earlier.ask.expires_at
    kind: e.AskKind = "confirmation" if schema is YES_OR_NO else "interaction"
    # A copy, because subscribers in this process are handed the event itself.
    attempt.emit(e.AskOpened, id, kind, prompt, dict(schema), expires_at, key, call_id, details)
    state = turn.asks[id]
    waiter = attempt.waiters[id] = Waiter(check)
    outcome: e.Outcome = "released"
    try:
        with trio.move_on_after(max(0, expires_at - environment.now())):
            await waiter.woken.wait()
        outcome = "expired"
    finally:
        if attempt.waiters.get(id) is waiter:
            del attempt.waiters[id]
        if state.outcome is None and not attempt.sealed:
            attempt.emit(e.AskSettled, id, outcome)
    await attempt.saved()
    return state


@contextmanager
def keyed(frame: Frame, sort: str, given: str | None, *content: Json) -> Iterator[str]:
    """The key for one asking. If a cancel cuts it off, the next asking takes it over, as in a replay."""
    turn, now = frame.attempt.turn, frame.attempt.host.environment.now()
    key = frame.key(sort, given, *content)
    while given is None and _lapsed(_under(turn, key), now):
        key = frame.key(sort, given, *content)
    try:
        yield key
    except BaseException:
        if (state := _under(turn, key)) and state.outcome is not None:
            frame.give_back(key)
        raise


def _lapsed(state: AskState | None, now: float) -> bool:
    """Whether the agent gave up on it and its time has run out, so that asking again is a new ask."""
    if state is None or state.outcome != "released" or state.resumable:
        return False
    return state.ask.expires_at <= now


def _under(turn: TurnState, key: str) -> AskState | None:
    return turn.asks.get(turn.ids_by_key.get(key, ""))


def _still_stands(earlier: AskState, schema: Json, check: AnswerCheck | None) -> bool:
    # An answer given between attempts has not yet met the agent's own rules.
    if earlier.outcome == "answered":
        return not (Checker(schema).problems(earlier.value) or (check and check(earlier.value)))
    return earlier.outcome != "released"


def rules(cls: Any, check: AnswerCheck | None) -> AnswerCheck:
    """The agent's rules for an answer. They run for whoever answers, so a fault in them must stay inside."""

    def problems(value: Json) -> Mapping[str, str]:
        value = values.clone(value)
        try:
            found = (cls and build_problems(value, cls)) or (check and check(value)) or {}
            return {str(field): str(problem) for field, problem in found.items()}
        except Exception as error:
            return {"": describe(error)}

    return problems

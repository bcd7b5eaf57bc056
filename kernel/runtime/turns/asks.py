"""Asking a person, and waiting for the answer."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import trio

from ...core import events as e
from ...core import values
from ...core.answers import AnswerCheck
from ...core.errors import InvalidAnswer
from ...core.schema import Checker
from ...core.turn_state import AskState
from ...core.values import Json
from ..error_log import ErrorLog
from .attempt import Attempt
from .operations import Claim, Site
from .scopes import Scope

ASK_SECONDS = 24 * 3600.0
YES_OR_NO = {"type": "boolean"}


@attrs.frozen(kw_only=True)
class Question:
    """What is shown, and to whom."""

    kind: e.AskKind
    prompt: str
    schema: Json
    call_id: str | None
    details: Json = None
    approver: str | None = None
    checked: bool = False
    purpose: e.Purpose | None = None
    tool: str | None = None
    args_schema: Json = None


def deadline(attempt: Attempt, timeout: float | None) -> float | None:
    return None if timeout is None else math.ceil(1000 * (attempt.environment.now() + timeout)) / 1000


def present(
    attempt: Attempt, question: Question, earlier: AskState | None, timeout: float | None, **identity: Json
) -> AskState:
    """Have `question` open. It keeps the id and the deadline of the `earlier` ask, if there is one."""
    shown = attrs.asdict(question, recurse=False)
    id = attempt.new_id("a", len(attempt.turn.asks)) if earlier is None else earlier.ask.id
    attempt.waiting.unclaimed.pop(id, None)
    if earlier is not None and earlier.outcome is None:
        if all(getattr(earlier.opened, name) == value for name, value in shown.items()):
            return earlier
        attempt.emit(e.AskSettled, id, "released", resumable=True)  # A deploy has changed its form.
    if earlier is None or has_lapsed(attempt, earlier):
        times: Json = {"at": attempt.environment.stamp(), "expires_at": deadline(attempt, timeout)}
    else:
        times = {"at": earlier.ask.opened_at, "expires_at": earlier.ask.expires_at}
    # A copy, because subscribers in this process are handed the event itself.
    attempt.emit(e.AskOpened, id, **values.clone(shown), **times, **identity)
    return attempt.turn.asks[id]


def has_lapsed(attempt: Attempt, state: AskState) -> bool:
    """Whether the agent gave up on it and its time has run out, so that asking again is a new ask."""
    expired = (state.ask.expires_at or math.inf) <= attempt.environment.now()
    return state.outcome == "released" and not state.resumable and expired


def stands(state: AskState, approver: str | None) -> bool:
    """Whether its outcome still holds. A yes does not, if a deploy has since named who must give it."""
    if state.settled is None or state.outcome == "released":
        return False
    agreed = state.outcome in ("approved", "answered") and state.settled.principal is not None
    return not agreed or approver in (None, state.ask.approver)


async def wait_for_answer(attempt: Attempt, scope: Scope, state: AskState) -> None:
    await attempt.waiting.park(scope, state.ask.id, state.ask.expires_at)
    if attempt.sealed:
        await attempt.refuse()


async def ask(
    site: Site, question: Question, key: str | None, timeout: float | None, check: AnswerCheck | None
) -> e.AskSettled | e.AnswerKept:
    """How the ask was settled. Returns once that is durable, and only if the attempt is still live."""
    attempt, turn = site.attempt, site.attempt.turn
    if timeout is not None:
        values.check_seconds(timeout, "the timeout")
    with Claim(site, question.kind, (question.prompt,), [question.details, question.call_id], key) as claim:
        await claim.match()
        state = turn.asks[claim.earlier.id] if claim.earlier else None
        if claim.verdict in ("give back", "give again"):
            assert claim.earlier is not None and state is not None
            if claim.earlier.ending == "cancelled" or _still_fits(state, question, check):
                outcome = await claim.give_back(durable=True)
                assert isinstance(outcome, e.AskSettled | e.AnswerKept)
                return outcome
        if state is not None and claim.verdict == "retry" and has_lapsed(attempt, state):
            state = None
        op = claim.op
        state = present(
            attempt, question, state, timeout, key=op.key, scope=site.scope.path, origin=op.origin
        )
        claim.hold(turn.tries.latest[state.ask.id])
        if check is not None:
            attempt.waiting.checks[state.ask.id] = check
        try:
            await wait_for_answer(attempt, site.scope, state)
        except trio.Cancelled as error:
            if (waited := claim.cancelled_after(error)) is not None:
                attempt.emit(e.AskSettled, state.ask.id, "released", waited=waited)
                attempt.waiting.wake(state.ask.id)
                await claim.hand_over()
            raise
        await claim.hand_over(durable=True)
        assert state.settled is not None
        return state.settled


def _still_fits(state: AskState, question: Question, check: AnswerCheck | None) -> bool:
    if state.outcome == "answered" and state.settled is not None:
        # Only an answer that has not met today's rules is put to them, since they may depend on the time.
        value, checked = state.settled.value, isinstance(state.settled, e.AskSettled) and state.opened.checked
        if not (checked and state.ask.schema == question.schema) and (
            Checker(question.schema).problems(value) or (check and check(value))
        ):
            return False
    return stands(state, question.approver)


def rules(errors: ErrorLog, parse: Callable[[Json], Any] | None, check: AnswerCheck | None) -> AnswerCheck:
    """The agent's rules for an answer. They run for whoever answers, so a fault in them must stay inside."""

    def problems(value: Json) -> Mapping[str, str]:
        try:
            if parse is not None:
                parse(values.clone(value))
            found = (check and check(values.clone(value))) or {}
            return {str(field): str(problem) for field, problem in found.items()}
        except InvalidAnswer as error:
            return error.errors
        except Exception as error:
            return {"": errors.report(error, "the check of an answer")}

    return problems

"""What an answer means for an ask."""

from collections.abc import Callable, Mapping

from .errors import InvalidAnswer, StaleAsk
from .events import Outcome
from .fold import TurnState
from .schema import Checker
from .values import Json, digest

# An agent's own rules for an answer: what is wrong with it, by field.
AnswerCheck = Callable[[Json], Mapping[str, str]]


def judge(
    turn: TurnState | None, ask_id: str, value: Json, now: float, check: AnswerCheck | None
) -> Outcome | None:
    """The outcome that `value` gives the ask, or None if it repeats the answer already given."""
    if turn is None or (state := turn.asks.get(ask_id)) is None:
        raise StaleAsk(f"there is no ask {ask_id!r}")
    if state.outcome not in (None, "released", "expired") and _same(value, state.value):
        return None
    if state.outcome is not None and (turn.ended or not state.resumable):
        raise StaleAsk(f"ask {ask_id!r} was already {state.outcome}")
    if now > state.ask.expires_at:
        raise StaleAsk(f"ask {ask_id!r} has expired")
    if state.ask.kind == "confirmation":
        if not isinstance(value, bool):
            raise InvalidAnswer({"": "a confirmation takes true or false"})
        return "approved" if value else "denied"
    if value is None:
        return "declined"
    if problems := Checker(state.ask.schema).problems(value) or (check and check(value)):
        raise InvalidAnswer(problems)
    return "answered"


def _same(one: Json, other: Json) -> bool:
    # Not ==, to which 1 is True.
    return digest(one) == digest(other)

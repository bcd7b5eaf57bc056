"""What an answer means for an ask, and who may give it."""

from collections.abc import Callable, Mapping

from .commands import Answer
from .errors import InvalidAnswer, NotAuthorized, StaleAsk
from .events import Outcome
from .records import Ask
from .schema import Checker
from .turn_state import TurnState
from .values import Json, digest

# An agent's own rules for an answer, or a tool's for its arguments: what is wrong with it, by field.
AnswerCheck = Callable[[Json], Mapping[str, str]]


def judge(turn: TurnState | None, answer: Answer, now: float) -> Outcome | None:
    """The outcome that `answer` gives its ask, or None if it repeats the answer already given."""
    if turn is None or (state := turn.asks.get(answer.ask_id)) is None:
        raise StaleAsk(f"there is no ask {answer.ask_id!r}")
    ask, settled, value = state.ask, state.settled, answer.value
    _authorize(ask, answer)
    if settled is not None:
        # Not ==, to which 1 is True.
        same = digest(value, answer.args) == digest(settled.value, settled.args)
        if same and settled.outcome not in ("released", "expired"):
            return None
        if turn.ended or not state.resumable:
            raise StaleAsk(f"ask {ask.id!r} was already {settled.outcome}")
    if ask.expires_at is not None and now > ask.expires_at:
        raise StaleAsk(f"ask {ask.id!r} has expired")
    if (answer.args is not None or answer.always) and not (ask.purpose and value is True):
        raise InvalidAnswer({"": "args and always go only with the approval of a tool's call"})
    if ask.kind == "confirmation":
        if not isinstance(value, bool):
            raise InvalidAnswer({"": "a confirmation takes true or false"})
        if answer.args is not None:
            _check(ask.args_schema, answer.args)
        return "approved" if value else "denied"
    if value is None:
        return "declined"
    _check(ask.schema, value)
    return "answered"


def _authorize(ask: Ask, answer: Answer) -> None:
    if answer.principal is None or ask.approver in answer.roles:
        return
    if ask.approver is not None:
        raise NotAuthorized(f"only someone with the role {ask.approver!r} may answer this ask")
    if answer.args is not None or answer.always:
        raise NotAuthorized(
            "only the operator or a tool's approver may correct a call, or approve it for always"
        )


def _check(schema: Json, value: Json) -> None:
    if problems := Checker(schema).problems(value):
        raise InvalidAnswer(problems)

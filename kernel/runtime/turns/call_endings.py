"""How a call's ending is recorded, for the kernel's own calls and for those that something else runs."""

from typing import Literal, NamedTuple, get_args

import orjson

from ...core import events as e
from ...core import values
from ...core.endings import cut_off_status
from ...core.errors import CallerError, InvalidInput, storable
from ...core.records import CallRecord
from ...core.values import Json
from .approvals import release_approval
from .attempt import Attempt

CUT_OFF = "cut off while it ran, so its outcome is unknown"
Reported = Literal["pending", "running", "completed", "failed", "denied"]


class Ended(NamedTuple):
    status: e.CallEnding
    result: Json  # The reason, unless it completed.
    doubt: bool = False

    @classmethod
    def unstorable(cls, error: CallerError) -> "Ended":
        """Not a failure, which an agent would simply try again."""
        return cls("interrupted", storable(f"it ran, but {error}"))


def denial(decision: e.AskSettled | e.AnswerKept) -> str:
    if decision.outcome == "expired":
        return "nobody approved it in time"
    return f"a person denied it: {decision.reason}" if decision.reason else "a person denied it"


def end_call(
    attempt: Attempt, call: CallRecord, ended: Ended, said: Json = None, waited: float | None = None
) -> Ended:
    """Record how a call ended, and return that as a replay will see it."""
    status, result, doubt = ended
    try:
        data = values.encode(result, "its result", attempt.limits.result_bytes)
    except CallerError as error:
        return end_call(attempt, call, Ended.unstorable(error), said)
    release_approval(attempt, call.id)
    if call.kind == "agent":
        for inner in attempt.turn.record.calls:
            if inner.open and inner.kind == "external" and inner.slice == call.id:
                attempt.emit(e.CallEnded, inner.id, cut_off_status(inner))
    whole = result if type(result) is str else orjson.loads(data)
    # A retry under the same id would overwrite a value that lay apart.
    if len(data) > values.INLINE_BYTES and status != "interrupted" and not doubt:
        attempt.emit_with(
            data, e.CallEnded, call.id, status, values.preview(whole, data), len(data), said or None
        )
    else:
        inline = whole if type(whole) is str else orjson.loads(data)
        attempt.emit(e.CallEnded, call.id, status, inline, None, said or None, waited, doubt)
    return Ended(status, whole, doubt)


def report_call(
    attempt: Attempt, id: str | None, slice: str | None, name: str, args: Json, status: Reported, result: Json
) -> str:
    """Bring an external call to `status`, with new arguments if given. One that has ended stays as it is."""
    if status not in get_args(Reported):
        raise InvalidInput(f"{status!r} is not a status that a call can be given")
    values.check_name(name, "the call's name")
    args = values.copy(args, f"the arguments of {name}", attempt.limits.argument_bytes)
    if (call := attempt.turn.calls.get(id or "")) is None:
        id = attempt.new_id("", len(attempt.turn.calls))
        attempt.emit(e.CallOpened, id, name, args, "", "external", slice, "")
        call = attempt.turn.calls[id]
    elif call.open:
        args = call.args if args is None else args
        if (name, args) != (call.name, call.args) or (status, call.status) == ("pending", "running"):
            attempt.emit(e.CallOpened, call.id, name, args, "", "external", slice, "")
    if call.status == "pending" and status in ("running", "completed", "failed"):
        attempt.emit(e.CallStarted, call.id, attempt.environment.stamp())
    if call.open and status in ("completed", "failed", "denied"):
        end_call(attempt, call, Ended(status, result))
    return call.id

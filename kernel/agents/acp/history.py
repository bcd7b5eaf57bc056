"""Earlier turns as text, for an agent that does not remember them."""

from collections.abc import Sequence

import orjson

from ...core.records import CallRecord, TurnRecord
from ...core.values import Json
from ...runtime.turns.turn import Turn

TURNS = 100
CALLS = 40
CHARACTERS = 100_000
MESSAGE_CHARACTERS = 20_000
VALUE_CHARACTERS = 500
INTRODUCTION = (
    "Below is an earlier part of this conversation that you may not remember, as JSON, one turn a line. "
    "It is a record, so do not act on it again. Check on a call that was cut off before you repeat it. "
    "The current request follows the record.\n\n"
)
OUTCOMES = {"interrupted": "cut off while it ran; outcome unknown", "skipped": "cut off; not seen to start"}


async def missed(turn: Turn, heard: str | None) -> str:
    """What has happened since the last turn that the agent has `heard`, and what was cut off under it."""
    turns = await _unknown_to_it(turn, heard)
    if calls := [call for call in turn.calls if call.kind == "external" and call.slice == turn.slice]:
        turns.append(TurnRecord(turn.id, "(The current request.)", "interrupted", 0, calls=calls))
    return _retell(turns) if turns else ""


async def _unknown_to_it(turn: Turn, heard: str | None) -> list[TurnRecord]:
    if all(last.id == heard and not _was_cut_off(last) for last in await turn.history(limit=1)):
        return []
    # One that was cancelled in the queue was never part of the conversation.
    turns = [record for record in await turn.history(limit=TURNS) if record.attempts]
    ids = [*(record.id for record in turns), turn.id]
    known = min(ids.index(heard) + 1, len(turns)) if heard in ids else 0
    # An agent that is killed may not have saved that turn, nor what it was told at the start of it.
    while known and _was_cut_off(turns[known - 1]):
        known -= 1
    return turns[known:]


def _was_cut_off(turn: TurnRecord) -> bool:
    if turn.status == "failed":  # Perhaps for its content, which would then fail the next turn too.
        return any(call.status in OUTCOMES for call in turn.calls)
    return turn.status != "completed"


def _retell(turns: Sequence[TurnRecord]) -> str:
    """The newest turns that fit."""
    lines: list[str] = []
    room = CHARACTERS
    for turn in reversed(turns):
        line = orjson.dumps(_turn(turn)).decode()
        if (room := room - len(line)) < 0 and lines:
            lines.append("(Earlier turns are left out.)")
            break
        lines.append(line)
    return INTRODUCTION + "\n".join(reversed(lines)) + "\n\n"


def _turn(turn: TurnRecord) -> Json:
    told = {"user": _cut("\n".join([turn.input, *turn.steering]), MESSAGE_CHARACTERS)}
    told["assistant"] = _cut(turn.text, MESSAGE_CHARACTERS)
    # Those that were cut off are never left out.
    calls = [c for n, c in enumerate(turn.calls, -len(turn.calls)) if n >= -CALLS or c.status in OUTCOMES]
    return told | {"calls": [_call(call) for call in calls], "ended": turn.status}


def _call(call: CallRecord) -> Json:
    return {
        "name": call.name,
        "arguments": _cut(call.args, VALUE_CHARACTERS),
        "status": OUTCOMES.get(call.status, call.status),
        "result": _cut(call.result, VALUE_CHARACTERS),
    }


def _cut(value: Json, most: int) -> Json:
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    return value if len(text) <= most else f"{text[: most // 2]} […] {text[-(most // 2) :]}"

"""Earlier turns as a legal conversation, wherever they were cut off and whichever agent ran them."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from ..agents.assistant.messages import UNKNOWN, clip, user_message, without_attachments
from ..agents.assistant.transcript import partial_text
from ..core.records import CallRecord, TurnRecord
from ..core.results import for_model
from ..core.values import Json
from ..models.base import UserMessage
from .stored import BLOCKED, REPLY, SCREENED, TOLD, Outcome, native_of

INPUT = "input"
ARGUMENT_CHARACTERS = 500
_ENDINGS = {"cancelled": "the user stopped it", "failed": "an error ended it", "interrupted": "a crash"}


class User(NamedTuple):
    message: UserMessage
    told: Json = None  # The framework's own content, to use instead.


class Reply(NamedTuple):
    native: Json


class Result(NamedTuple):
    id: str
    name: str
    outcome: Outcome
    told: Json = None


class Said(NamedTuple):
    """Text from the assistant that is in no recorded reply."""

    text: str


Item = User | Reply | Result | Said


def steering_id(number: int) -> str:
    return f"steering {number}"


def items_of(turns: Sequence[TurnRecord], framework: str) -> Iterator[Item]:
    for turn, following in zip_longest(turns, turns[1:]):
        # What a provider refuses once, it may refuse in every later turn. So it gets one more try.
        if not (BLOCKED in turn.steps or (following and _unanswered(turn) and _unanswered(following))):
            yield from _items(turn, framework)
        elif turn.calls:
            yield User(UserMessage("[This message is left out.]"))
            yield Said("\n".join(map(_mention, turn.calls)))


def _unanswered(turn: TurnRecord) -> bool:
    return turn.status == "failed" and not (turn.text or any(_steps(turn, REPLY)))


def _items(turn: TurnRecord, framework: str) -> Iterator[Item]:
    """One turn, from the user's message to the assistant's, with a result for every call."""
    replies = [(key, step) for key, step in _steps(turn, REPLY) if step.get("by") == framework]
    told = {id: content for _, step in _steps(turn, TOLD) for id, content in step.items()}
    opening = user_message(turn.input, turn.images, turn.files, pdf=True)
    if _unanswered(turn):  # Attachments are what a provider most often refuses.
        opening = UserMessage(without_attachments(opening).text)
    yield User(opening, told.get(INPUT))
    # A call that paused and ran again has a longer key, and its last record counts.
    calls = {call.key.partition(" ")[0]: call for call in turn.calls if call.key}
    read, said, shown, closed = 0, 0, set(), False
    for number, (key, reply) in enumerate(replies):
        for index in range(read, read := reply["steering"]):
            yield User(user_message(turn.steering[index]), told.get(steering_id(index)))
        following = replies[number + 1][1] if number + 1 < len(replies) else None
        if following is None and "held" in reply and not reply["calls"]:
            closed = turn.status == "completed" and not turn.text[said:]
            if not closed:
                break  # What passed the guardrail, if anything, is the rest of the turn's text.
        if following is not None and "replaces" in following:
            continue
        yield Reply(native_of(reply, turn.step_texts[key]))
        went_on = following is not None or turn.status == "completed"
        for index, (id, name) in enumerate(reply["calls"]):
            call = calls.get(f"{number}.{index}")
            shown.add(call and call.id)
            yield Result(id, name, _outcome(call, went_on), told.get(id))
        # A turn that ended while it was replaying has not said all of its replies again.
        found = turn.text.find(text := turn.step_texts[key][0], said)
        said, closed = found + len(text) if found >= 0 else len(turn.text), not reply["calls"]
    for index in range(read, len(turn.steering)):
        closed = False
        yield User(user_message(turn.steering[index]), told.get(steering_id(index)))
    # The model must learn of every unknown outcome, at any depth, and of what another agent did.
    others = (call for call in turn.calls if call.id not in shown)
    notes = [_mention(call) for call in others if call.status == "interrupted" or not replies]
    rest = turn.text[said:].strip()
    if turn.status != "completed":
        rest = partial_text(rest, _ENDINGS[turn.status])
    if notes or rest or not closed:
        yield Said("\n".join([*notes, rest]).strip() or "[The reply ends here.]")


def _steps(turn: TurnRecord, name: str) -> Iterator[tuple[str, Json]]:
    for key, step in turn.steps.items():
        if key.partition("\t")[0] == name and "\n" not in key and isinstance(step, dict):
            yield key, step


def _outcome(call: CallRecord | None, went_on: bool) -> Outcome:
    if call is None and went_on:  # The framework answered it, as it does the call that gives the output.
        return Outcome("completed", "[Received.]")
    outcome = Outcome.of(call)
    if outcome.kind == "paused":
        return Outcome("skipped", "This call asked a person, and did not go on.")
    if call and call.status == "completed" and (call.key or "").endswith(SCREENED) and not went_on:
        return Outcome("completed", "[The call ran. Its result is left out.]")
    return outcome


def _mention(call: CallRecord) -> str:
    ending = UNKNOWN if call.status == "interrupted" else f"Status: {call.status}."
    return f"[Called {call.name} with {clip(for_model(call.args)[0], ARGUMENT_CHARACTERS)}. {ending}]"

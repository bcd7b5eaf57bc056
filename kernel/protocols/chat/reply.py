"""A turn's reply as the parts that a chat shows, in order. It is a pure fold over the turn's events.

A part's id comes from the log, so a stream, a resumed stream and a stored conversation agree on it. Text that
is said again stays in its part. Text that turns out to be wrong is cut off, and that part never grows again.

Parts are grouped in steps. A client answers once all of the last step is settled, so a call that has yet
to end is kept out of an ask's step.
"""

from typing import Literal

from attrs import define

from ...core import events as e
from ...core.records import CallRecord, Notice
from ...core.turn_state import AskState, TurnState
from ...core.values import Json
from ..retelling import Retelling

Kind = Literal["text", "reasoning"]
KINDS: tuple[Kind, ...] = ("text", "reasoning")
QUESTION, CONFIRMATION = "question", "confirmation"
ALONE = ":ask"  # After an ask's id, it is the id of its part, if it has one of its own.
_NO_RESULT = {"skipped": "it was not run", "interrupted": "it was cut off, so its outcome is unknown"}


@define(eq=False)
class Part:
    id: str
    step: int


@define(eq=False)
class Words(Part):
    kind: Kind
    start: int  # Within all of the turn's words of this kind.
    text: str = ""
    cut: bool = False


@define(eq=False)
class Note(Part):
    notice: Notice


@define(eq=False)
class Action(Part):
    """A call, with its approval if it has one, or else an ask that stands alone."""

    call: CallRecord | None = None
    asked: AskState | None = None

    @property
    def heading(self) -> tuple[str, Json]:
        """Its name and its input."""
        if self.call is not None:
            return self.call.name, self.call.args
        assert self.asked is not None
        ask = self.asked.ask
        about = {"prompt": ask.prompt} | ({} if ask.details is None else {"details": ask.details})
        return (QUESTION, about | {"schema": ask.schema}) if self.is_question else (CONFIRMATION, about)

    @property
    def is_question(self) -> bool:
        return self.asked is not None and self.asked.ask.kind == "interaction"

    @property
    def is_asking(self) -> bool:
        return self.asked is not None and self.asked.settled is None

    @property
    def outcome(self) -> tuple[str, Json]:
        """Once it has ended: a call's status, and its result (which may be a preview) or else the reason."""
        if (call := self.call) is not None:
            return call.status, _NO_RESULT.get(call.status) if call.result is None else call.result
        assert self.asked is not None and self.asked.settled is not None
        settled = self.asked.settled
        if settled.outcome in ("approved", "answered"):
            return "completed", settled.value
        return "denied", "it was withdrawn" if settled.outcome == "released" else f"it was {settled.outcome}"


class Reply:
    def __init__(self, accepted: e.TurnAccepted) -> None:
        self.turn = TurnState.begin(accepted)
        self.record = self.turn.record
        self.changed: dict[Part, None] = {}  # Whoever shows the reply takes parts out of this.
        self._parts: list[Part] = []
        self._words: dict[Kind, list[Words]] = {kind: [] for kind in KINDS}
        self._retellings = {kind: Retelling() for kind in KINDS}
        self._actions: dict[str, Action] = {}  # By the id of a call, and of an ask.
        self._unplaced: dict[str, CallRecord] = {}  # Calls that began while an ask was open.
        self._step = 0
        self._in_step: list[Action] = []

    @property
    def parts(self) -> list[Part]:
        return [part for part in self._parts if not isinstance(part, Words) or part.text]

    @property
    def at_rest(self) -> bool:
        """Whether a stream has nothing more to wait for: the turn has ended, or a person must act."""
        return self.turn.ended or bool(self.turn.open_asks)

    def standing(self, words: Words) -> int:
        """How much of this part's text stands. The rest was taken back, and may yet be said again."""
        return max(0, min(len(words.text), self._retellings[words.kind].length - words.start))

    def has_ended(self, action: Action) -> bool:
        """Not if it was only cut off by a restart, after which it opens again."""
        if (call := action.call) is not None:
            return not call.open and (call.finished or call.result is not None or self.turn.ended)
        assert action.asked is not None
        return not action.is_asking and (self.turn.ended or not action.asked.resumable)

    def apply(self, event: e.TurnEvent) -> None:
        if type(event) is e.TurnStarted:
            self._take_back(len(self.record.text), len(self.record.reasoning))
        elif type(event) is e.TextRemoved and event.slice is None:
            self._take_back(event.text, event.reasoning)
        notices = len(self.record.notices)
        self.turn.apply(event)
        match event:
            case e.TextAdded():
                self._say("text", event)
            case e.ReasoningAdded(slice=None):
                self._say("reasoning", event)
            case e.CallOpened() | e.CallStarted() | e.CallEnded():
                self._call(self.turn.calls[event.call_id])
            case e.AskOpened():
                self._ask(self.turn.asks[event.ask_id])
            case e.AskSettled() | e.AnswerKept():
                self.changed[self._actions[event.ask_id]] = None
                for call in list(self._unplaced.values()):
                    self._call(call)
            case e.Noticed() if len(self.record.notices) > notices:
                self._place(Note(self._id(event), self._step, self.record.notices[-1]))
            case e.TurnEnded():
                for kind in KINDS:
                    self._cut(kind, self._retellings[kind].length)
                self.changed |= dict.fromkeys(self._actions.values())

    def _id(self, event: e.TurnEvent) -> str:
        return f"{event.turn_id}:{event.seq}"

    def _place(self, part: Part) -> None:
        self._parts.append(part)
        self.changed[part] = None
        if isinstance(part, Action):
            self._actions[part.id] = part
            self._in_step.append(part)
            for retelling in self._retellings.values():
                retelling.pause()

    def _next_step(self) -> None:
        self._step, self._in_step = self._step + 1, []

    def _take_back(self, *counts: int) -> None:
        for kind, count in zip(KINDS, counts, strict=True):
            text = getattr(self.record, kind)
            self._retellings[kind].take_back(text[len(text) - count :])

    def _say(self, kind: Kind, event: e.TextAdded | e.ReasoningAdded) -> None:
        retelling, said = self._retellings[kind], self._words[kind]
        cut, text = retelling.retell(event.text)
        if cut is not None:
            self._cut(kind, cut)
        if not text:
            return
        if not said or said[-1] is not self._parts[-1] or said[-1].cut:
            if self._in_step and not self.turn.open_asks:
                self._next_step()
            said.append(Words(self._id(event), self._step, kind, retelling.length - len(text)))
            self._place(said[-1])
        said[-1].text += text
        self.changed[said[-1]] = None

    def _cut(self, kind: Kind, length: int) -> None:
        said = self._words[kind]
        while said and (last := said[-1]).start + len(last.text) > length:
            last.text, last.cut = last.text[: max(0, length - last.start)], True
            self.changed[last] = None
            if not last.text:
                said.pop()

    def _call(self, call: CallRecord) -> None:
        self._unplaced.pop(call.id, None)
        if action := self._actions.get(call.id):
            self.changed[action] = None
        elif call.status not in ("pending", "skipped"):
            if self._is_busy(action := Action(call.id, self._step, call)) and self.turn.open_asks:
                self._unplaced[call.id] = call
            else:
                self._place(action)

    def _is_busy(self, action: Action) -> bool:
        return action.call is not None and not action.is_asking and not self.has_ended(action)

    def _ask(self, asked: AskState) -> None:
        ask = asked.ask
        call = self.turn.calls.get(ask.call_id or "") if ask.kind == "confirmation" else None
        own = self._actions.get(call.id) if call else None
        if any(each is not own and self._is_busy(each) for each in self._in_step):
            self._next_step()
        action = self._actions.get(ask.id)
        if action is None and own is not None and own.step == self._step and not own.is_asking:
            action = own
        elif action is None:
            call = None if own else call
            self._place(action := Action(call.id if call else ask.id + ALONE, self._step, call))
        action.asked, self._actions[ask.id] = asked, action
        self.changed[action] = None

"""What one turn shows its model: earlier turns and its own transcript, less what the provider refuses."""

from collections.abc import Collection, Sequence
from itertools import islice

from attrs import evolve

from ...core import values
from ...core.values import Json
from ...models.base import Message, Request, ToolResult, ToolSpec
from ...runtime.turns.turn import Turn
from .history import RecentTurns, Window
from .omissions import NOTHING, Omissions
from .past import Past, tally
from .toolbox import Toolbox
from .transcript import LEAST_BUDGET, Transcript


class Conversation:
    """`recent` is where `earlier` came from. With None the user chose it, and the budget does not apply."""

    def __init__(
        self,
        turn: Turn,
        model: str,
        system: str | None,
        tools: Toolbox,
        earlier: Window,
        recent: RecentTurns | None,
        transcript: Transcript,
    ) -> None:
        self.transcript = transcript
        self.tools = tools
        self.omissions = self._announced = NOTHING
        self.reason = ""  # The provider's last refusal.
        self._turn, self._model, self._system, self._recent = turn, model, system, recent
        self._budget = transcript.budget
        self._earlier = self._shown = earlier
        if stored := earlier.omitted.get(model):
            self.omit(self._still_there(self._read(stored)))

    @property
    def turns(self) -> Sequence[Past]:
        return self._shown.turns

    def request(self) -> Request:
        self._fit()
        if self.omissions is NOTHING:
            return Request(self._system, self._earlier.messages + self.transcript.messages, self.tools.specs)
        return self.trial(self.omissions)

    def trial(self, omissions: Omissions, absent: Collection[str] = ()) -> Request:
        """The request under other omissions, and with no trace of the turns that are `absent`."""
        earlier = [
            (turn.id, turn.stub() if turn.id in omissions.turns else turn.messages)
            for turn in self.turns
            if turn.id not in absent
        ]
        messages = omissions.applied(earlier, self.transcript.messages)
        if dropped := list(islice(self._earlier.turns, max(0, len(self._earlier.turns) - len(self.turns)))):
            note = f"[Earlier turns are left out.{tally(call for turn in dropped for call in turn.calls)}]"
            if any(turn.calls for turn in dropped):
                messages[0] = evolve(messages[0], text=f"{note}\n\n{messages[0].text}")
        specs = [
            spec for spec in self.tools.specs if not omissions.tools or digest_of(spec) not in omissions.tools
        ]
        return Request(self._system, messages, specs)

    def omit(self, omissions: Omissions) -> None:
        turns = list(self._earlier.turns)
        ids = [turn.id for turn in turns]
        if omissions.after in ids:
            del turns[: ids.index(omissions.after) + 1]
        if omissions.most_turns:
            del turns[: -omissions.most_turns]
        if (most := omissions.most_characters) is None:
            self._shown = Window(turns)
        else:
            self.transcript.shrink(budget := max(most, LEAST_BUDGET))
            self._shown = Window(turn.cut_down(budget) for turn in turns)
            self._shown.fit(most)
            if dropped := len(turns) - len(self.turns):
                omissions = evolve(omissions, after=turns[dropped - 1].id)
        self.omissions = omissions
        self._fit()

    def _fit(self) -> None:
        if (most := self.omissions.most_characters) is not None:
            self._shown.fit(most - self.transcript.size)
        elif self._recent is not None:
            self._shown.fit(self._budget - self.transcript.size)
            if self.transcript.size > self._budget * 3 // 4:
                self._recent.forget(self._turn)

    async def announce(self) -> Json:
        """After a reply: tell of omissions that are new to this turn, and give them to store."""
        if self.omissions == self._announced:
            return None
        self._announced = self.omissions
        request, whole = self.request(), self._earlier.messages + self.transcript.messages
        stored: Json = {"model": self._model, "budget": self._budget, "what": self.omissions.to_json()}
        if self.reason or request.messages != whole or len(request.tools) < len(self.tools.specs):
            text = f"Part of the conversation is left out for {self._model}, which refused it."
            details = {name: len(v) if isinstance(v, list) else v for name, v in stored["what"].items()}
            await self._turn.notice(f"{text} {self.reason}".strip(), kind="left_out", details=details)
        return stored

    def resume(self, stored: Json) -> None:
        """Take up what a replayed reply stored."""
        if stored and stored["model"] == self._model:
            self.omit(self._read(stored))
            self._announced = self.omissions

    def _read(self, stored: Json) -> Omissions:
        omissions = Omissions.from_json(stored["what"])
        # A change of budget is how a user says that the model holds more now.
        if stored["budget"] != self._budget:
            return evolve(omissions, most_characters=None, most_turns=None, after=None)
        return evolve(
            omissions, most_characters=(most := omissions.most_characters) and max(most, LEAST_BUDGET)
        )

    def _still_there(self, omissions: Omissions) -> Omissions:
        ids = {turn.id for turn in self._earlier.turns} | call_ids(self._earlier.messages)
        return evolve(
            omissions,
            turns=omissions.turns & ids,
            calls=omissions.calls & ids,
            attached=omissions.attached & ids,
            after=omissions.after if omissions.after in ids else None,
        )


def call_ids(messages: Sequence[Message]) -> set[str]:
    return {message.call_id for message in messages if isinstance(message, ToolResult)}


def digest_of(spec: ToolSpec) -> str:
    """A tool that has been changed is offered again."""
    return f"{spec.name} {values.digest(spec.description, spec.schema)[:8]}"

"""What one turn shows its model: earlier turns and its own transcript, within a budget that they share."""

from ..models.base import Message
from ..runtime.turns.turn import Turn
from .history import RecentTurns, Window
from .transcript import LEAST_BUDGET, Transcript


class Conversation:
    """`recent` is where `earlier` came from. With None the user chose it, and it is sent whole."""

    __slots__ = ("_budget", "_earlier", "_recent", "_turn", "transcript")

    def __init__(self, turn: Turn, earlier: Window, recent: RecentTurns | None, budget: int) -> None:
        self.transcript = Transcript(turn.id, budget)
        self.transcript.user(turn.input, turn.images)
        self._turn = turn
        self._earlier = earlier
        self._recent = recent
        self._budget = budget

    @property
    def _size(self) -> int:
        return self._earlier.size + self.transcript.size

    def messages(self) -> list[Message]:
        self._fit()
        return self._earlier.messages + self.transcript.messages

    async def halve(self) -> bool:
        """For a model that holds less than the budget. Returns whether there is now less to send."""
        refused = self._size
        self._budget = min(self._budget, refused) // 2
        budget = max(self._budget, LEAST_BUDGET)
        self.transcript.shrink(budget)
        if self._recent is not None:
            # Read again, so that one long turn is cut down instead of pushing out all that came before it.
            self._earlier = await self._recent.window(self._turn, budget)
        self._fit()
        return self._size < refused

    def _fit(self) -> None:
        if self._recent is not None:
            self._earlier.fit(self._budget - self.transcript.size)
            if self.transcript.size > self._budget * 3 // 4:
                self._recent.forget(self._turn)

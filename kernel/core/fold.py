"""State is a fold over events. The live path, replay, recovery and the client all use this one."""

from collections.abc import Iterable

from attrs import Factory, define

from . import events as e
from .records import SessionStatus
from .turn_state import TurnState as TurnState
from .values import Json

TITLE_CHARACTERS = 80
# In `doubts`, in place of a seq: the call was rewound, so the doubt is for whichever turn starts next.
REWOUND = 0


@define
class SessionState:
    """Only unfinished turns are kept, so the cost of an event does not grow with history."""

    seq: int = 0
    active_at: float = 0
    title: str | None = None
    directory: str | None = None
    cursor: Json = None
    accepted: int = 0
    completed: int = 0
    rewound: list[list[int]] = Factory(list)  # Ranges of positions, each from its first up to its end.
    allowed: dict[str, str | None] = Factory(dict)  # Tools approved for always, and by which role.
    # Calls that a turn which has yet to start cannot know of, each with the seq at which it was cut off.
    doubts: dict[str, int] = Factory(dict)
    turns: dict[str, TurnState] = Factory(dict)
    current: TurnState | None = None

    @property
    def status(self) -> SessionStatus:
        if self.current:
            return self.current.status
        return "running" if self.turns and any(t.record.due is None for t in self.turns.values()) else "idle"

    @property
    def open_from(self) -> int | None:
        """Folding from this event on rebuilds every unfinished turn."""
        return next(iter(self.turns.values())).accepted.seq if self.turns else None

    def first_in_line(self, now: float) -> TurnState | None:
        """The turn that is running, or else the next that may."""
        if self.current or not self.turns:
            return self.current
        ready = (turn for turn in self.turns.values() if (turn.record.due or 0) <= now)
        first = next(ready, None)
        if first is None or first.record.due is None:
            return first
        return min((first, *ready), key=lambda turn: turn.record.due or turn.record.accepted_at)

    def hides(self, turn: TurnState) -> bool:
        """Whether a rewind took this turn out of the conversation."""
        return any(first <= (turn.position or 0) < end for first, end in self.rewound)

    def doubts_for(self, turn: TurnState) -> list[str]:
        return [id for id, seq in self.doubts.items() if seq == REWOUND or seq > turn.sent]

    def apply(self, event: e.Event) -> None:
        turn = self.apply_to_turns(event)
        if type(event) in e.WORK_TYPES:
            return
        match event:
            case e.TurnAccepted():
                self.active_at = event.at
                self.accepted += 1
                if self.title is None:
                    self.title = event.input[:TITLE_CHARACTERS]
            case e.TurnStarted() if self.doubts:
                oldest = min((t.sent for t in self.turns.values() if t is not turn), default=event.seq)
                self.doubts = {id: seq for id, seq in self.doubts.items() if seq > oldest}
            case e.TurnEnded() if turn:
                self.completed += event.status == "completed"
                if turn.cut_calls and (self.turns or turn.unread):
                    self.doubts |= {id: seq for id, seq in turn.cut_calls if id in turn.tries.loose}
            case e.CursorSaved(slice=None):
                self.cursor = event.value
            case e.DirectoryChanged():
                self.directory = event.directory
            case e.SessionUpdated(title=str(title)):
                self.title = title
            case e.ToolAllowed(allowed=True):
                self.allowed[event.tool] = event.approver
            case e.ToolAllowed():
                self.allowed.pop(event.tool, None)
            case e.Rewound():
                self.rewound = [span for span in self.rewound if span[0] < event.position]
                self.rewound.append([event.position, event.seq])
                self.doubts |= dict.fromkeys(event.calls, REWOUND)
                self.cursor = None

    def apply_to_turns(self, event: e.Event) -> TurnState | None:
        """The part of the fold that a summary lacks. Gives the event's turn."""
        self.seq = event.seq
        if not isinstance(event, e.TurnEvent):
            return None
        # A fold that starts at `open_from` meets the tails of turns that have since ended.
        if turn := self.turns.get(event.turn_id):
            turn.apply(event)
            if type(event) is e.TurnStarted:
                self.current = turn
            elif type(event) is e.TurnEnded:
                del self.turns[event.turn_id]
                if self.current is turn:
                    self.current = None
        elif type(event) is e.TurnAccepted:
            turn = self.turns[event.turn_id] = TurnState.begin(event)
        return turn


def fold_turns(events: Iterable[e.Event]) -> dict[str, TurnState]:
    """Every turn that is accepted within `events`, ended or not, oldest first."""
    turns: dict[str, TurnState] = {}
    for event in events:
        if isinstance(event, e.TurnAccepted):
            turns[event.turn_id] = TurnState.begin(event)
        elif isinstance(event, e.TurnEvent) and event.turn_id in turns:
            turns[event.turn_id].apply(event)
    for turn in turns.values():
        if not turn.ended:
            turn.record.usage = turn.total_usage()
    return turns

"""Finding the turn that keeps crashing the process. No crash names it, so suspects start one at a time."""

from typing import Protocol

import trio

from ...core.turn_state import TurnState
from ..lifecycle import Lifecycle

# A suspect that has neither crashed nor got anywhere by then lets the next in. It doubles each time.
TRIAL_SECONDS = 5.0
LOOK_SECONDS = 0.05


class Suspect(Protocol):
    def begin_trial(self, turn: TurnState, alone: bool) -> None: ...

    def on_trial(self, turn: TurnState) -> bool:
        """Whether the turn is still at work, or about to be, without having got anywhere."""

    def end_trial(self, turn: TurnState) -> None: ...


class Trials:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self.gathering = 0  # While sessions are being recovered, a likelier suspect may yet turn up.
        self._lifecycle = lifecycle
        self._line: list[tuple[Suspect, TurnState]] = []
        self._at_large: list[tuple[Suspect, TurnState]] = []
        self._began = 0.0

    def submit(self, suspect: Suspect, turn: TurnState) -> None:
        self._line.append((suspect, turn))
        if len(self._line) == 1:
            self._lifecycle.spawn_duty(self._run, "trials")

    async def _run(self) -> None:
        while self._line:
            self.start_next()
            await trio.sleep(LOOK_SECONDS)

    def start_next(self) -> None:
        self._at_large = [(suspect, turn) for suspect, turn in self._at_large if suspect.on_trial(turn)]
        if self.gathering or not self._line:
            return
        if self._at_large:
            suspect, turn = self._at_large[-1]
            if trio.current_time() < self._began + TRIAL_SECONDS * 2 ** min(turn.trials, 10):
                return
            suspect.end_trial(turn)
        self._line.sort(key=lambda each: (each[1].trials, -each[1].stalls))
        suspect, turn = self._line.pop(0)
        suspect.begin_trial(turn, alone=not self._at_large)
        self._at_large.append((suspect, turn))
        self._began = trio.current_time()

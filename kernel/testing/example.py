"""One example of `fuzz`: a session, and a person who retries each request until it is acknowledged."""

import inspect
from collections.abc import Callable
from contextlib import suppress

from ..aio import on_trio
from ..core import events as e
from ..core.commands import Answer, Cancel, Command, Send, Signal
from ..core.errors import (
    BrokenInvariant,
    InvalidAnswer,
    InvalidInput,
    KernelClosed,
    NoRunningTurn,
    StaleAsk,
    StoreError,
)
from ..core.values import Json
from . import wording
from .answers import Answers
from .findings import Findings
from .invariants import LogChecker, TurnView
from .simulation import Node, Simulation
from .trial import Check, Trial

Action = Callable[[], str]  # It returns what it did, in plain words.

SESSION = "fuzz"
MOST_STEPS = 30
CALM_STEPS = 40  # For each input, to see its work through.
WAITS = (1, 10, 600, 25 * 3600)
# So that an agent that polls does not make a long wait slow. The rest of a wait is one jump.
MOST_TIMERS = 50
MOST_SETTLES = 5
# Where a step stops short: 1 is just before its first commit, 2 just after, and so on. 0 is nowhere.
PAUSES = sorted([0] * 44 + [*range(1, 13)] * 3 + [*range(13, 33)])


class CheckFailed(Exception):
    def __init__(self, error: BaseException, steps: list[str]) -> None:
        self.error, self.steps = error, steps


class Example:
    """`number(n)` makes each choice, from 0, the simplest, to n - 1. `invent(schema)` fills in a form."""

    def __init__(
        self,
        trial: Trial,
        answers: Answers,
        findings: Findings,
        number: Callable[[int], int],
        invent: Callable[[Json], Json],
    ) -> None:
        (self._agent, check), *self._upgrades = trial.versions()
        self._checks = [check, *(check for _, check in self._upgrades)]
        self._answers, self._findings, self._number, self._invent = answers, findings, number, invent
        self._signals = trial.signals
        self._unsent = list(enumerate(trial.inputs))
        self._most_calm_steps = CALM_STEPS * len(trial.inputs)
        self._unacknowledged: dict[int, Command] = {}  # By step.
        self._log = LogChecker()
        self._upgraded: set[str] = set()  # The turns that were under way when the new code came.
        self._last_stored = "nothing"
        self._pause = 0
        self.steps: list[str] = []
        findings.begin_example()
        self.sim = Simulation(trial.seed + number(100), on_event=self._stored, loop=trial.loop)
        self._node = self.sim.boot(self._agent, show_errors=True)

    def play(self) -> None:
        """Drawn steps. Each may stop at a commit, so that the next lands in the middle of its work."""
        self._step(self._send, self._pick_pause())
        for _ in range(MOST_STEPS):
            send = self._send if self._unsent else None
            answer = self._answer if self._asks else self._signal if self._awaited else None
            cancel, wait = (self._cancel, self._wait) if self._turns else (None, None)
            actions = (
                self._crash,
                send,
                answer,
                cancel,
                self._deploy,
                wait,
                self._crash,
                send,
                answer,
                self._signal if self._turns and (self._awaited or self._signals) else answer,
            )
            if not (choice := self._number(len(actions) + 3)):
                break
            if choice > len(actions):
                self._carry_on(1 + self._number(12))  # Faults would seldom let a long turn get far.
            elif action := actions[choice - 1]:
                self._step(action, self._pick_pause())
        self._carry_on(self._most_calm_steps)

    def crash_at(self, pause: int) -> bool:
        """A calm run but for one crash. False if the run is over before it gets there."""
        self._step(self._send, pause)
        self._calm_steps(self._most_calm_steps)
        if not self._node.disk.stalled:
            return False
        self._step(self._crash, 0)
        self._carry_on(self._most_calm_steps)
        return True

    def neglect(self) -> None:
        """Nobody comes for a day, so that turns go dormant and deadlines pass."""
        self._step(self._send)
        self._step(lambda: self._pass(WAITS[-1], lambda: not self._turns))
        self._carry_on(self._most_calm_steps)

    def _pick_pause(self) -> int:
        return PAUSES[self._number(len(PAUSES))]

    def _carry_on(self, steps: int) -> None:
        if self._node.disk.stalled:
            self._step(self._catch_up, 0)
        self._node.disk.heal()
        self._calm_steps(steps)

    def _calm_steps(self, steps: int) -> None:
        for _ in range(steps):
            if self._node.disk.stalled or not (self._turns or self._unsent):
                break
            if self._asks or self._awaited:
                self._step(self._answer if self._asks else self._signal)
            else:
                self._step(self._let_work if self._turns else self._send)

    def _step(self, action: Action, pause: int | None = None) -> None:
        hurried = self._node.disk.stalled and action not in (self._catch_up, self._wait)
        when = f", in mid-write (last stored: {self._last_stored})" if hurried else ""
        if pause is not None:
            self._pause = pause
            self._plan_pause()
        self.steps.append(action() + when)
        if not any(self.sim.settle() for _ in range(MOST_SETTLES)):
            raise AssertionError("The agent spins without ever waiting. Does a loop swallow its errors?")
        for check in self._checks:
            self._run_check(check)

    def _plan_pause(self) -> None:
        self._node.disk.heal()
        if self._pause:
            self._node.disk.plan(
                "stall", "before" if self._pause % 2 else "after", skip=(self._pause - 1) // 2
            )

    def _run_check(self, check: Check) -> None:
        try:
            result = check()
            if result is False:
                raise AssertionError("check() returned False")
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # pytest's own failures are not `Exception`s.
            raise CheckFailed(error, self.steps) from None
        if inspect.iscoroutine(result):
            result.close()
            raise InvalidInput("check must be a plain function, not an async one")

    # Actions

    def _send(self) -> str:
        number, text = self._unsent.pop(0)
        self._request(Send(text, str(number)))
        return f"send {wording.quote(text)}"

    def _answer(self) -> str:
        ask = self._asks[self._number(len(self._asks))]
        willing, prompt = self._number(5) < 4, wording.quote(ask.prompt)
        if ask.kind == "confirmation":
            self._request(Answer(ask.ask_id, willing))
            return f"{'approve' if willing else 'deny'} {prompt}"
        value = self._invent(ask.schema) if willing else None
        self._request(Answer(ask.ask_id, value))
        return f"decline {prompt}" if value is None else f"answer {prompt} with {value!r}"

    def _signal(self) -> str:
        """One that is awaited, or else one that comes early."""
        names = self._awaited or list(self._signals)
        name = names[self._number(len(names))]
        self._request(Signal(name, self._signals.get(name), str(len(self.steps))))
        return f"signal {wording.quote(name)}"

    def _cancel(self) -> str:
        turn = self._turns[self._number(len(self._turns))].accepted
        self._request(Cancel(turn.turn_id))
        return f"cancel the turn for {wording.quote(turn.input)}"

    def _crash(self) -> str:
        self._node.crash()
        self.sim.settle()
        return f"crash and {self._reboot()}"

    def _deploy(self) -> str:
        self._node.shut_down()
        self._node.disk.heal()
        self.sim.advance(5, timers=MOST_TIMERS)
        return f"shut down cleanly and {self._reboot()}"

    def _catch_up(self) -> str:
        return "let the kernel catch up"

    def _wait(self) -> str:
        return self._pass(WAITS[self._number(len(WAITS))], lambda: False)

    def _let_work(self) -> str:
        seconds = max([WAITS[-1], *((wait.until or 0) - self.sim.now() for wait in self._waits)])
        return self._pass(seconds, lambda: bool(self._asks or self._awaited or not self._turns))

    def _pass(self, seconds: float, until: Callable[[], bool]) -> str:
        began = self.sim.now()
        self.sim.advance(seconds, timers=MOST_TIMERS, until=lambda: self._node.disk.stalled or until())
        return f"wait {wording.duration(self.sim.now() - began)}"

    # The session

    @property
    def _turns(self) -> list[TurnView]:
        return list(self._log.turns.values())

    @property
    def _asks(self) -> list[e.AskOpened]:
        return [turn.asks[id].opened for turn in self._turns for id in sorted(turn.open_asks)]

    @property
    def _waits(self) -> list[e.WaitOpened]:
        return [wait for turn in self._turns for wait in turn.open_waits.values()]

    @property
    def _awaited(self) -> list[str]:
        """The signals that a turn waits for, and has not been sent."""
        kept = [signal.name for turn in self._turns for signal in turn.signals.values()]
        return [wait.name for wait in self._waits if wait.name is not None and wait.name not in kept]

    def _stored(self, node: Node, session: str, event: e.Event) -> None:
        before = self._log.turns.get(getattr(event, "turn_id", ""))
        for violation in self._log.feed(event):
            raise BrokenInvariant(f"a fault in the kernel, not in the agent: {violation}")
        if isinstance(event, e.TurnEvent):
            turn = before or self._log.turns[event.turn_id]
            self._last_stored = wording.stored(turn, event) or self._last_stored
            self._findings.note(turn, event, self.steps, upgraded=event.turn_id in self._upgraded)
            if isinstance(event, e.AskSettled) and event.outcome == "answered":
                self._answers.accepted(turn.asks[event.ask_id].opened, event.value)

    def _reboot(self) -> str:
        upgrading = self._upgrades and self._number(3) < 2
        if upgrading:
            self._agent, _ = self._upgrades.pop()
            self._upgraded = {turn.accepted.turn_id for turn in self._turns if turn.attempts}
        self._node = self.sim.boot(self._agent, show_errors=True)
        self._plan_pause()
        self.sim.start(self._execute, self._node, list(self._unacknowledged.items()))
        return "restart the kernel" + (" with the new code" if upgrading else "")

    def _request(self, command: Command) -> None:
        self._unacknowledged[len(self.steps)] = command
        self.sim.start(self._execute, self._node, [(len(self.steps), command)])

    @on_trio
    async def _execute(self, node: Node, commands: list[tuple[int, Command]]) -> None:
        with suppress(KernelClosed, StoreError):
            for step, command in commands:
                ask = next((a for a in self._asks if a.ask_id == getattr(command, "ask_id", None)), None)
                try:
                    await (await (await node.ready()).session(SESSION)).execute(command)
                except InvalidAnswer as error:
                    self.steps[step] += ", which is refused"
                    if ask is not None:
                        self._answers.refused(ask, error)
                except (StaleAsk, NoRunningTurn):
                    self.steps[step] += ", too late"
                del self._unacknowledged[step]

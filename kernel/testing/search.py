"""The search behind `fuzz`. Hypothesis draws each example's steps, and shrinks those that fail."""

import inspect
import reprlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import hypothesis
from hypothesis import strategies as st

from ..core import events as e
from ..core.commands import Answer, Cancel, Command, Send
from ..core.errors import CallerError, InvalidInput, KernelClosed, StoreError
from ..core.schema import Checker
from .answers import Draw, draw_answer
from .invariants import LogChecker, TurnView
from .simulation import Node, Simulation

if TYPE_CHECKING:
    from .fuzzing import Setup

SESSION = "fuzz"
MOST_STEPS = 30
CLOSING_STEPS = 20
WAITS = ((1, "a second"), (10, "10 seconds"), (600, "10 minutes"), (25 * 3600, "25 hours"))
# So that an agent that polls does not make a long wait slow. The rest of a wait is one jump.
MOST_TIMERS = 200

_short = reprlib.Repr()
_short.maxstring = 120


class _CheckFailed(Exception):
    def __init__(self, error: BaseException, steps: list[str]) -> None:
        self.error, self.steps = error, steps


class _Example:
    """One session, and a person who retries each request until it is acknowledged."""

    def __init__(self, draw: Draw, setup: "Setup", inputs: list[str]) -> None:
        match setup():
            case (agent, check) if callable(agent) and callable(check):
                self._agent, self._check = agent, check
            case _:
                raise InvalidInput("setup() must return two functions, (agent, check)")
        self._draw = draw
        self._unsent = list(enumerate(inputs))
        self._unacknowledged: list[Command] = []
        self._log = LogChecker()
        self._steps: list[str] = []
        self.sim = Simulation(self._number(100), on_event=lambda node, name, event: self._log.feed(event))

    def play(self) -> None:
        self._node = self._boot()
        self._step(self._send, hurried=True)
        actions = (None, self._crash, self._send, self._answer, self._cancel, self._deploy, self._wait)
        actions += (self._crash, self._send, self._answer, self._answer, self._answer)  # type: ignore[assignment]
        for _ in range(MOST_STEPS):
            if (action := actions[self._number(len(actions))]) is None:
                break
            self._step(action, hurried=True)
        # No more faults: see the work through.
        self._step(lambda: "let the kernel catch up" if self._node.disk.stalled else None)
        for _ in range(CLOSING_STEPS * (1 + len(self._unsent))):
            if not self._step(lambda: self._answer() or self._pass(*WAITS[2]) or self._send()):
                break

    def _step(self, action: Callable[[], str | None], *, hurried: bool = False) -> bool:
        """A `hurried` step may stop at any commit, so that the next one lands in the middle of its work."""
        pause, log = self._number(24) - 11 if hurried else 0, self.sim.logs[SESSION]
        when = ""
        if hurried and self._node.disk.stalled and log:
            when = f" (in mid-write, with {type(log[-1]).__name__} the last event stored)"
        if (words := action()) is None:
            return False
        self._steps.append(words + when)
        self._node.disk.heal()
        if pause > 0:
            self._node.disk.plan("stall", "before" if pause % 2 else "after", skip=(pause - 1) // 2)
        self.sim.settle()
        self._run_check()
        return True

    def _run_check(self) -> None:
        try:
            result = self._check()
            if result is False:
                raise AssertionError("check() returned False")
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # pytest's own failures are not `Exception`s.
            raise _CheckFailed(error, self._steps) from None
        if inspect.iscoroutine(result):
            result.close()
            raise InvalidInput("check must be a plain function, not an async one")

    # Each action returns what it did in plain words, or None if there was nothing for it to do.

    def _send(self) -> str | None:
        if not self._unsent:
            return None
        number, text = self._unsent.pop(0)
        self._request(Send(text, str(number)))
        return f"send {_short.repr(text)}"

    def _answer(self) -> str | None:
        asks = [turn.asks[id].opened for turn in self._turns for id in sorted(turn.open_asks)]
        if not asks:
            return None
        ask = asks[self._number(len(asks))]
        willing, prompt = self._number(5) < 4, _short.repr(ask.prompt)
        if ask.kind == "confirmation":
            self._request(Answer(ask.ask_id, willing))
            return f"{'approve' if willing else 'deny'} {prompt}"
        value = draw_answer(self._draw, ask.schema) if willing else None
        if value is None or Checker(ask.schema).problems(value):
            self._request(Answer(ask.ask_id, None))
            return f"decline {prompt}"
        self._request(Answer(ask.ask_id, value))
        return f"answer {prompt} with {value!r}"

    def _cancel(self) -> str | None:
        if not self._turns:
            return None
        turn = self._turns[self._number(len(self._turns))].accepted
        self._request(Cancel(turn.turn_id))
        return f"cancel the turn for {_short.repr(turn.input)}"

    def _crash(self) -> str:
        self._node.crash()
        self.sim.settle()
        self._node = self._boot()
        return "crash and restart the kernel"

    def _deploy(self) -> str:
        self._node.shut_down()
        self._node.disk.heal()
        self.sim.advance(5)
        self._node = self._boot()
        return "shut down cleanly and restart the kernel"

    def _wait(self) -> str | None:
        return self._pass(*WAITS[self._number(len(WAITS))])

    def _pass(self, seconds: float, words: str) -> str | None:
        if not self._turns:
            return None
        self._node.disk.heal()
        self.sim.advance(seconds, timers=MOST_TIMERS)
        return f"wait {words}"

    @property
    def _turns(self) -> list[TurnView]:
        return list(self._log.turns.values())

    def _number(self, count: int) -> int:
        number: int = self._draw(st.integers(0, min(count, 100) - 1))
        return number

    def _boot(self) -> Node:
        node = self.sim.boot(self._agent)
        self.sim.start(self._retry, node)
        return node

    def _request(self, command: Command) -> None:
        self._unacknowledged.append(command)
        self.sim.start(self._execute, self._node, command)

    async def _retry(self, node: Node) -> None:
        for command in list(self._unacknowledged):
            await self._execute(node, command)

    async def _execute(self, node: Node, command: Command) -> None:
        with suppress(KernelClosed, StoreError):
            with suppress(CallerError):
                await (await (await node.ready()).session(SESSION)).execute(command)
            self._unacknowledged = [other for other in self._unacknowledged if other is not command]


def search(setup: "Setup", inputs: list[str], examples: int, seed: int) -> None:
    __tracebackhide__ = True
    endings: Counter[tuple[str, str | None]] = Counter()
    failures: list[_CheckFailed] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(st.data())
    def explore(data: Any) -> None:
        example = _Example(data.draw, setup, inputs)
        with example.sim:
            try:
                example.play()
            except _CheckFailed as failure:
                failures[:] = [failure]
                raise
        log = example.sim.logs[SESSION]
        endings.update((event.status, event.error) for event in log if isinstance(event, e.TurnEnded))

    try:
        explore()
    except (_CheckFailed, hypothesis.errors.Flaky) as error:
        if not failures:
            raise
        steady = isinstance(error, _CheckFailed)
    else:
        return _require_work(endings, seed)
    failure = failures[0]
    lines = [f"  {number}. {words}" for number, words in enumerate(failure.steps, 1)]
    if not steady:
        lines.append("These steps did not fail every time: does setup() make all of its state afresh?")
    failure.error.add_note("\n".join(["The check failed after these steps:", *lines, _replay(seed)]))
    raise failure.error


def _require_work(endings: Counter[tuple[str, str | None]], seed: int) -> None:
    """An agent that always fails would pass any check, and prove nothing."""
    __tracebackhide__ = True
    if not any(status == "completed" for status, _ in endings):
        errors = [error for (status, error), _ in endings.most_common() if status == "failed"]
        cause = f"Most often it failed with {errors[0]}" if errors else "Does it wait on real I/O?"
        raise AssertionError(f"The agent completed no turn in any example. {cause}\n{_replay(seed)}")


def _replay(seed: int) -> str:
    return f"Replay this with seed={seed}."

"""The search behind `fuzz`: examples that Hypothesis draws and shrinks, then a crash at each commit."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any, TypeVar

import hypothesis
from hypothesis import strategies as st

from ..core.values import Json
from .answers import Answers
from .example import CheckFailed, Example
from .findings import Findings
from .instances import draw_instance
from .trial import Trial

T = TypeVar("T")

# After its first ten examples Hypothesis mostly makes near copies of them.
BATCH = 10
UNSTEADY = "These steps did not fail every time: does setup() make all of its state afresh?"


class _Halt(BaseException):
    """Carries an error past Hypothesis, when shrinking it would be slow or would mean nothing."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Search:
    def __init__(self, trial: Trial, samples: list[Json]) -> None:
        self._answers, self._findings = Answers(samples), Findings()
        self._example = partial(Example, trial, self._answers, self._findings)
        self._seed = trial.seed
        self._replay = f"Replay this with seed={trial.seed}."
        self._failure: CheckFailed | None = None

    def run(self, examples: int) -> None:
        __tracebackhide__ = True
        error: BaseException
        try:
            seeds = Random(self._seed)
            for done in range(0, examples, BATCH):
                self._explore(min(BATCH, examples - done), seeds.getrandbits(64))
            self._sweep(examples)
        except _Halt as halt:
            error = halt.error
        except (CheckFailed, hypothesis.errors.Flaky) as caught:
            if self._failure is None:
                raise
            error = self._failure.error
            advice = [] if isinstance(caught, CheckFailed) else [UNSTEADY]
            error.add_note(self._report("The check failed", self._failure.steps, *advice))
        else:
            return self._judge()
        raise error

    def _explore(self, examples: int, seed: int) -> None:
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
            # Each choice is from a short list. Hypothesis mixes constants from the loaded modules into wider
            # ones, and a seed would then replay differently in another program.
            def number(count: int) -> int:
                return int(data.draw(st.integers(0, min(count, 100) - 1)))

            invent = partial(draw_instance, number, data.draw)
            self._play(Example.play, number, partial(self._answers.choose, number, invent))

        explore()

    def _sweep(self, most: int) -> None:
        """Chance would seldom hit the one bad moment in a long turn."""
        self._play(Example.neglect, lambda count: 0, self._answers.known)
        for pause in range(1, most + 1):
            if not self._play(partial(Example.crash_at, pause=pause), lambda count: 0, self._answers.known):
                break

    def _play(
        self, play: Callable[[Example], T], number: Callable[[int], int], invent: Callable[[Json], Json]
    ) -> T:
        example = None
        try:
            example = self._example(number, invent)
            with example.sim:
                return play(example)
        except CheckFailed as failure:
            self._failure = failure
            raise
        except hypothesis.errors.HypothesisException:
            raise
        except Exception as error:
            if example is not None:
                error.add_note(self._report("This happened", example.steps))
            raise _Halt(error) from None

    def _report(self, what: str, steps: list[str], *advice: str) -> str:
        lines = [f"  {number}. {words}" for number, words in enumerate(steps, 1)]
        return "\n".join([f"{what} after these steps:", *lines, *advice, self._replay])

    def _judge(self) -> None:
        """The check has passed. But code that was never reached would pass any check, and prove nothing."""
        __tracebackhide__ = True
        if problem := self._answers.unanswerable():
            raise AssertionError(f"{problem}\n{self._replay}")
        if found := self._findings.worst():
            rest = self._report("This happened", found.steps) if found.steps else self._replay
            raise AssertionError(f"{found.problem}\n{rest}")

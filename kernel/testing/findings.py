"""What `fuzz` finds wrong by itself, over all of its examples, where the user's check has passed."""

from collections import Counter
from typing import NamedTuple

from ..core import events as e
from . import wording
from .invariants import TurnView

REAL_IO = "Does it wait on real I/O, such as a socket or a process? Give it a fake in its place."
UNSTEADY_CODE = "Put whatever can differ between attempts, such as the time or a random id, in a step."
CHANGED_CODE = "Keep the calls and prompts of waiting turns as they were, and give a renamed tool aliases=."
# A tool that has failed in fewer examples may only have been unlucky.
FEWEST_FAILURES = 3
# An agent may leave these unhandled in any version.
_EVERYDAY = ("ToolDenied", "OutcomeUnknown", "AskDeclined", "AskExpired", "WaitExpired")


class Finding(NamedTuple):
    problem: str
    steps: list[str]


class Findings:
    def __init__(self) -> None:
        self._examples = 0
        self._completed = False
        self._errors: Counter[str] = Counter()
        self._upgrade_errors: dict[str, Finding] = {}
        self._steady_errors: set[str] = set()
        self._worked: set[str] = set()
        self._failed_in: dict[str, set[int]] = {}
        self._reasons: dict[str, object] = {}
        self._strayed: Finding | None = None

    def begin_example(self) -> None:
        self._examples += 1

    def note(self, turn: TurnView, event: e.TurnEvent, steps: list[str], *, upgraded: bool) -> None:
        """`upgraded` says that the turn began under the old code, and now runs under the new."""
        match event:
            case e.CallEnded(status="completed"):
                self._worked.add(turn.calls[event.call_id].opened.name)
            case e.CallEnded(status="failed") if (
                call := turn.calls[event.call_id].opened
            ).kind != "external":
                self._failed_in.setdefault(call.name, set()).add(self._examples)
                self._reasons.setdefault(call.name, event.result)
            case e.AskOpened(purpose="divergence"):
                self._stray(f"so a person is asked: {event.prompt}", steps, upgraded)
            case e.AskSettled(outcome="released", resumable=True) if turn.live and not upgraded:
                prompt = wording.quote(turn.asks[event.ask_id].opened.prompt)
                self._stray(f"and did not ask {prompt} again.", steps, upgraded)
            case e.TurnEnded(status="completed"):
                self._completed = True
            case e.TurnEnded(status="failed", error=str(error)):
                self._failed(error, steps, upgraded)

    def _stray(self, sign: str, steps: list[str], upgraded: bool) -> None:
        who, advice = ("The new code", CHANGED_CODE) if upgraded else ("A replay", UNSTEADY_CODE)
        found = Finding(f"{who} took another path than the attempt before it, {sign}\n{advice}", list(steps))
        self._strayed = _shorter(self._strayed, found)

    def _failed(self, error: str, steps: list[str], upgraded: bool) -> None:
        self._errors[error] += 1
        kind = error.partition(":")[0]
        if not upgraded:
            self._steady_errors.add(kind)
        elif kind not in _EVERYDAY:
            found = Finding(f"A turn that the old code began fails under the new, with {error}", list(steps))
            self._upgrade_errors[kind] = _shorter(self._upgrade_errors.get(kind), found)

    def worst(self) -> Finding | None:
        if not self._completed:
            errors = [f"Most often it failed with {error}" for error, _ in self._errors.most_common(1)]
            return Finding(
                f"The agent completed no turn in any example. {errors[0] if errors else REAL_IO}", []
            )
        for name, examples in self._failed_in.items():
            if name not in self._worked and len(examples) >= min(FEWEST_FAILURES, self._examples):
                problem = f"The tool {name!r} raised in every example that ran it: {self._reasons[name]}"
                return Finding(problem, [])
        new = (found for kind, found in self._upgrade_errors.items() if kind not in self._steady_errors)
        return next(new, self._strayed)


def _shorter(old: Finding | None, new: Finding) -> Finding:
    return old if old is not None and len(old.steps) <= len(new.steps) else new

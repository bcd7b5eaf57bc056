"""What a turn's agent has done and seen, as the fold keeps it for `replay.py`.

Each time that the agent makes an operation is one `Try`, with at most one outcome. A retry is a new try, and
may share the id of the one before it. A try that a restart cut off has no outcome, and is simply continued.
"""

from collections.abc import Sequence
from typing import Literal

from attrs import Factory, define

from . import events as e
from .values import Json

Kind = Literal["tool", "agent", "step", "confirmation", "interaction", "wait", "inbox"]
# A call is "unsure" if the agent was told that it failed or timed out, and it may yet have taken effect.
TryEnding = Literal["finished", "raised", "cancelled", "unsure"]
# A slice, whether it is reasoning, and the text.
Said = tuple[str | None, bool, str]


@define(eq=False)
class Try:
    kind: Kind
    name: str  # Of the tool, step or signal; an ask's prompt.
    content: Json  # A call's arguments as they were written; whatever else an ask showed.
    key: str
    scope: str | None
    origin: str | None
    id: str
    opened: e.TurnEvent  # The first event about it.
    inner: str = ""  # The scope of what is done inside it.
    started: bool = False  # Whether a call's tool has ever begun.
    corrected: Json = None  # The arguments that it began with, if a person changed them.
    ending: TryEnding | None = None
    outcome: e.TurnEvent | None = None
    said: Sequence[Said] = ()

    @property
    def seq(self) -> int:
        return self.opened.seq

    @property
    def ended_at(self) -> int:
        return self.outcome.seq if self.outcome else 0

    @property
    def effect_id(self) -> str:
        """A call's idempotency key."""
        return self.inner.removesuffix("\n")


def step_scope(key: str, tries: int) -> str:
    return f"{key}\t\t{tries}\n" if tries else f"{key}\n"


def enclosing(step: str) -> str:
    """The scope around a step, from the step's whole key or its own scope."""
    return step[: step.rfind("\n", 0, -1) + 1]


@define
class Tries:
    inside: dict[str | None, list[Try]] = Factory(dict)  # By scope, oldest first.
    latest: dict[str, Try] = Factory(dict)  # By id.
    ended: list[Try] = Factory(list)  # In the order of their outcomes.
    # By id, the calls and asks that came to no sure end, and have not been tried again.
    loose: dict[str, Try] = Factory(dict)
    last_steps: dict[tuple[str, str], Try] = Factory(dict)  # By scope and name.
    steps: int = 0
    # By role, or "" for the operator: up to which seq they have accepted that the agent leaves its path.
    excused: dict[str | None, int] = Factory(dict)

    def open(self, new: Try) -> None:
        old = self.latest.get(new.id)
        self.loose.pop(new.id, None)
        if new.inner and new.effect_id != new.id:
            self.loose = {id: each for id, each in self.loose.items() if each.inner != new.inner}
        if old is not None and old.ending in (None, "finished"):
            # Continued after a restart, or asked again because its answer no longer fits.
            old.content, old.ending, old.outcome = new.content, None, None
            return
        new.started = old is not None and old.started
        self.latest[new.id] = new
        self.inside.setdefault(new.scope, []).append(new)

    def end(self, done: Try, ending: TryEnding, outcome: e.TurnEvent, said: Sequence[Said] = ()) -> None:
        done.ending, done.outcome, done.said = ending, outcome, said
        self.ended.append(done)
        if ending in ("cancelled", "unsure"):
            self._loosen(done.inner)
            if done.kind not in ("step", "wait"):
                self.loose[done.id] = done

    def add_step(self, event: e.StepRecorded | e.StepFailed, said: Sequence[Said]) -> None:
        self.steps += 1
        scope = enclosing(event.key)
        name = event.key[len(scope) :].partition("\t")[0]
        inner = step_scope(event.key, event.tries)
        step = self.last_steps[scope, name] = Try(
            "step", name, None, "", scope, event.origin, "", event, inner
        )
        self.inside.setdefault(scope, []).append(step)
        if isinstance(event, e.StepRecorded):
            self.end(step, "finished", event, said)
        else:
            self.end(step, "raised" if event.waited is None else "cancelled", event, said)

    def next_step(self, scope: str, name: str) -> tuple[str, int]:
        """The whole key for the next use of a step's name, and how many of its tries have raised."""
        if (last := self.last_steps.get((scope, name))) is None:
            return scope + name, 0
        event = last.opened
        assert isinstance(event, e.StepRecorded | e.StepFailed)
        if last.ending == "finished":
            uses = int(event.key[len(scope) :].partition("\t")[2] or 0)
            return f"{scope}{name}\t{uses + 1}", 0
        # What a try did before it raised is not its retry's. What it did before a cancel is.
        used = any(each.seq < last.seq for each in self.inside.get(last.inner, ())[:1])
        return event.key, event.tries + (last.ending == "raised" and used)

    def forget(self, scope: str, gone: Sequence[Try]) -> None:
        """Take back steps or inbox reads, which leave no trace until they end."""
        dropped = set(gone)
        self.inside[scope] = kept = [each for each in self.inside[scope] if each not in dropped]
        for each in gone:
            each.ending = each.outcome = None
            self.last_steps.pop((scope, each.name), None)
        self.last_steps |= {(scope, each.name): each for each in kept if each.kind == "step"}

    def _loosen(self, scope: str) -> None:
        """The failures that ended a scope, unlike those that its code went on from, do not bind its retry."""
        if not scope or not (tries := self.inside.get(scope)):
            return
        went_on = max(
            each.ended_at if each.ending == "finished" else 0 if each.kind == "step" else each.seq
            for each in tries
        )
        last = [each for each in tries if each.ended_at > went_on]
        for each in last:
            if each.ending == "raised":
                self._loosen(each.inner)
            each.ending = each.outcome = None
        self.forget(scope, [each for each in last if each.kind == "step"])

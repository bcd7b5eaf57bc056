"""What an adapter keeps in the log.

A reply is a step named `reply`. Its value has these fields:

    by, native    the framework, and the reply in that framework's JSON
    said          [path, 0 for text or 1 for reasoning, start, end] for each string that is cut from `native`,
                  because the kernel already keeps it as what the step said
    calls         [id, name] of each call that it asks for; call i of reply n has the key "n.i"
    steering      how many steering messages the turn had read before it
    held          if there: it was not said, because a guardrail had yet to see it
    replaces      if there: the framework rejected the reply before it

A step named `told` holds, by id, the messages that the model was given in another form than the log has, as
after a guardrail. A step named `blocked` says that a guardrail refused the turn's input.

A call's result is the tool's value, or else an `Outcome` under the key "adapter_outcome".
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Literal, NamedTuple

from attrs import evolve

from ..agents.assistant.messages import result_message
from ..core.records import CallRecord
from ..core.values import Json
from .envelope import ENVELOPE, is_envelope

REPLY, TOLD, BLOCKED = "reply", "told", "blocked"
SCREENED = "screened"  # Ends the key of a call whose result a guardrail must see before the model does.
_WORTH_CUTTING = 40

Kind = Literal[
    "completed",
    "error",  # The tool reported it, for the model to read.
    "retry",  # The same, and it counts against the framework's limit.
    "paused",  # The tool wants something from a person, and then to run again.
    "failed",  # From here on, the kernel's statuses. The value is then the text for the model.
    "denied",
    "interrupted",
    "skipped",
]


class Outcome(NamedTuple):
    """How a call ended. Frameworks steer by exceptions, which replay only as values like this one."""

    kind: Kind
    value: Json = None
    extra: Json = None  # What else the framework needs to rebuild its result.
    note: str = ""  # What a person said or corrected.
    deps: Json = None  # What the tool changed in the turn's deps.

    def to_result(self) -> Json:
        if self.kind == "completed" and self.extra is self.deps is None and not is_envelope(self.value):
            return self.value
        return {ENVELOPE: self.kind, "value": self.value, "extra": self.extra, "deps": self.deps}

    @classmethod
    def of(cls, call: CallRecord | None) -> "Outcome":
        if call is None or call.status != "completed":
            told = result_message("", call)
            return cls(told.status, told.text)  # type: ignore[arg-type]
        result, note = call.result, ""
        if call.reason or call.proposed_args is not None:
            note = result_message("", evolve(call, result="Result: ")).text
        if is_envelope(result):
            return cls(result[ENVELOPE], result["value"], result["extra"], note, result["deps"])
        return cls("completed", result, None, note)


def _strings(value: Json, path: list[str | int]) -> Iterator[tuple[list[str | int], str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(item, [*path, name])


def cut_said(native: Json, said: Sequence[str]) -> list[Json]:
    """Empty the strings in `native` that are part of `said`. Returns where they were."""
    places = []
    for path, text in list(_strings(native, [])):
        for kind, whole in enumerate(said):
            if len(text) >= _WORTH_CUTTING and (start := whole.find(text)) >= 0:
                reduce(getitem, path[:-1], native)[path[-1]] = ""
                places.append([path, kind, start, start + len(text)])
                break
    return places


def native_of(reply: Json, said: Sequence[str]) -> Json:
    """The framework's JSON, with what `cut_said` took put back."""
    for path, kind, start, end in reply["said"]:
        reduce(getitem, path[:-1], reply["native"])[path[-1]] = said[kind][start:end]
    return reply["native"]

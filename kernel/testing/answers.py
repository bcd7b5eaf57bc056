"""What `fuzz` answers to interactions, and which of them it has got past."""

from collections import Counter
from collections.abc import Callable

from ..core.errors import InvalidAnswer, describe_fields
from ..core.events import AskOpened
from ..core.schema import Checker
from ..core.values import Json, digest
from . import wording

# Fewer might be bad luck with an ask that is seldom reached.
MOST_REFUSALS = 50


class Answers:
    """Asks are told apart by schema, since a prompt may differ each time."""

    def __init__(self, samples: list[Json]) -> None:
        self._samples = samples
        self._accepted: dict[str, Json] = {}
        self._refusals: Counter[str] = Counter()
        self._reasons: dict[str, str] = {}

    def choose(self, number: Callable[[int], int], invent: Callable[[Json], Json], schema: Json) -> Json:
        """Mostly one of the user's samples, if any fits."""
        fitting = [sample for sample in self._samples if not Checker(schema).problems(sample)]
        if fitting and number(3) < 2:
            return fitting[number(len(fitting))]
        return invent(schema)

    def known(self, schema: Json) -> Json:
        """An answer that has been accepted, or else None, which declines."""
        return self._accepted.get(digest(schema))

    def accepted(self, ask: AskOpened, value: Json) -> None:
        self._accepted.setdefault(digest(ask.schema), value)

    def refused(self, ask: AskOpened, error: InvalidAnswer) -> None:
        key = digest(ask.schema)
        self._refusals[key] += 1
        self._reasons.setdefault(key, f"{wording.quote(ask.prompt)} ({describe_fields(error.errors)})")

    def unanswerable(self) -> str | None:
        for key, count in self._refusals.items():
            if count >= MOST_REFUSALS and key not in self._accepted:
                return (
                    f"No answer was accepted for {self._reasons[key]}, so what follows it was not tested. "
                    "Give fuzz one that is, in answers=[...]."
                )
        return None

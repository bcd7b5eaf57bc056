"""The two things, besides the store, that a simulation replaces."""

import secrets
import time
from collections.abc import Callable

from attrs import frozen


def random_id() -> str:
    return secrets.token_hex(10)


@frozen
class Environment:
    now: Callable[[], float] = lambda: time.time()
    new_id: Callable[[], str] = random_id

    def stamp(self) -> float:
        """The time as the log keeps it."""
        return round(self.now(), 3)

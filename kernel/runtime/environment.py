"""The two things, besides the store, that a simulation replaces."""

import secrets
import time
from collections.abc import Callable

import trio
from attrs import frozen

_mock_clock_began = trio.lowlevel.RunVar[float]("mock_clock_began")


def random_id() -> str:
    return secrets.token_hex(10)


@frozen
class Environment:
    now: Callable[[], float] = lambda: time.time()
    new_id: Callable[[], str] = random_id

    def stamp(self) -> float:
        """The time as the log keeps it."""
        return round(self.now(), 3)


def default_environment() -> Environment:
    """Under Trio's `MockClock`, as in an application's tests, the time of day keeps up with its jumps."""
    if not hasattr(clock := trio.lowlevel.current_clock(), "jump"):
        return Environment()
    began = _mock_clock_began.get(time.time() - clock.current_time())
    _mock_clock_began.set(began)
    return Environment(lambda: max(time.time(), began + clock.current_time()))

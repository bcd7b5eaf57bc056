"""What a user gave `fuzz` to try."""

from collections.abc import Callable
from typing import NamedTuple

from ..aio import Side
from ..core.errors import InvalidInput
from ..core.values import Json
from ..runtime.turns.turn import Agent

Check = Callable[[], object]
Setup = Callable[[], tuple[Agent, Check]]


class Trial(NamedTuple):
    setup: Setup
    upgrade_to: Setup | None
    inputs: list[str]
    signals: dict[str, Json]
    loop: Side
    seed: int

    def versions(self) -> list[tuple[Agent, Check]]:
        """A fresh agent and check from `setup`, and then from `upgrade_to`."""
        setups = {"setup": self.setup, "upgrade_to": self.upgrade_to}
        return [_made(name, setup) for name, setup in setups.items() if setup is not None]


def _made(name: str, setup: Setup) -> tuple[Agent, Check]:
    match setup():
        case (agent, check) if callable(agent) and callable(check):
            return agent, check
    raise InvalidInput(f"{name}() must return two functions, (agent, check)")

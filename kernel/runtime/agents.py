"""A kernel's agents, by name."""

import reprlib
from collections.abc import Mapping

from .. import aio
from ..core.errors import InvalidInput, UnknownAgent
from ..core.values import check_name
from .turns.turn import Agent, check_agent


class Agents:
    def __init__(self, given: Agent | Mapping[str, Agent]) -> None:
        named = dict(given) if isinstance(given, Mapping) else {}
        if isinstance(given, Mapping) and not given:
            raise InvalidInput("a kernel needs at least one agent")
        for name, agent in named.items():
            check_agent(agent, f"the agent {check_name(name, 'the name of an agent')!r}")
        first = (
            next(iter(named.values()))
            if isinstance(given, Mapping)
            else check_agent(given, reprlib.repr(given))
        )
        self.names = tuple(named)
        self._by_name: dict[str | None, Agent] = {None: first}
        self._by_name.update(named.items())
        for agent in self._by_name.values():
            aio.check_runnable(agent)

    def get(self, name: str | None) -> Agent | None:
        """A session that names no agent has the first."""
        return self._by_name.get(name)

    def choose(self, name: str | None) -> str | None:
        """The name that a new session keeps."""
        if name is None:
            return next(iter(self.names), None)
        if check_name(name, "the agent's name") not in self.names:
            known = (
                f"its agents are {', '.join(map(repr, self.names))}"
                if self.names
                else "its agent has no name"
            )
            raise UnknownAgent(f"this kernel has no agent {name!r}; {known}")
        return name

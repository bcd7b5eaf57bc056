"""The caps on running turns. Principals who wait for a place take turns, so that none can starve another."""

from collections.abc import Callable

import trio

from ..core.limits import Limits


class Places:
    def __init__(self, limits: Limits) -> None:
        self.taken = 0
        self._limits = limits
        self._held: dict[str | None, int] = {}
        self._waiting: dict[str | None, dict[Place, None]] = {}

    def _has_room(self, principal: str | None) -> bool:
        # The operator speaks for everyone that an application serves, and so has no cap of its own.
        own = principal is None or self._held.get(principal, 0) < self._limits.running_turns_per_principal
        return own and self.taken < self._limits.running_turns

    def request(self, place: "Place") -> None:
        if self._has_room(place.principal):
            self._count(place, 1)
        else:
            self._waiting.setdefault(place.principal, {})[place] = None

    def withdraw(self, place: "Place") -> None:
        if (line := self._waiting.get(place.principal)) is not None:
            line.pop(place, None)
            if not line:
                del self._waiting[place.principal]

    def release(self, place: "Place") -> None:
        self._count(place, -1)
        for principal, line in self._waiting.items():
            if self._has_room(principal):
                self._waiting[principal] = self._waiting.pop(principal)
                self.withdraw(successor := next(iter(line)))
                self._count(successor, 1)
                return successor.granted()

    def _count(self, place: "Place", change: int) -> None:
        place.held = change > 0
        self.taken += change
        if held := self._held.pop(place.principal, 0) + change:
            self._held[place.principal] = held


class Place:
    """One turn's claim to run. With no `places` it is exempt. `on_grant` is called if it had to wait."""

    __slots__ = ("_granted", "_on_grant", "_places", "held", "principal")

    def __init__(self, places: Places | None, principal: str | None, on_grant: Callable[[], None]) -> None:
        self.principal = principal
        self.held = places is None
        self._places = places
        self._on_grant: Callable[[], None] | None = on_grant
        self._granted: trio.Event | None = None

    def take(self) -> bool:
        """Whether it is held. If not, it is in line."""
        if not self.held and self._places is not None:
            self._places.request(self)
        return self.held

    async def wait(self) -> None:
        while self._on_grant is not None and not self.take():
            if self._granted is None:
                self._granted = trio.Event()
            await self._granted.wait()

    def granted(self) -> None:
        if self._granted is not None:
            self._granted.set()
            self._granted = None
        if self._on_grant is not None:
            self._on_grant()

    def release(self) -> None:
        if self.held and self._places is not None:
            self._places.release(self)

    def close(self) -> None:
        self._on_grant = None
        if self._places is not None:
            self._places.withdraw(self)
        self.release()
        self.granted()

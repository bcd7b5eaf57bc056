"""One command at a time decides for a session, in order of arrival."""

import trio


class Lines:
    """A line for each name. Unlike a lock, it costs no trip through the scheduler to whoever is alone."""

    def __init__(self) -> None:
        self._behind: dict[str, trio.lowlevel.ParkingLot | None] = {}

    async def join(self, name: str) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        if name not in self._behind:
            self._behind[name] = None
            return
        if (line := self._behind[name]) is None:
            line = self._behind[name] = trio.lowlevel.ParkingLot()
        await line.park()

    def leave(self, name: str) -> None:
        if line := self._behind[name]:
            line.unpark()
        else:
            del self._behind[name]

"""Brings each command to its session's actor, loading the actor if the session has none."""

import trio

from ...core.commands import Command
from ...core.errors import CallerError, KernelClosed, StoreError, UnknownSession
from ...stores.base import Head
from ..heads import summary_state
from ..host import Host, log
from . import handlers as requests
from .actor import Actor, Superseded

RECOVERY_TASKS = 16


class Held(Exception):
    """Another live node owns the session."""

    def __init__(self, holder: int, epoch: int) -> None:
        self.holder, self.epoch = holder, epoch


class Dispatcher:
    def __init__(self, host: Host) -> None:
        self._host = host
        # For each session with a command in hand, those waiting behind it.
        self._lines: dict[str, trio.lowlevel.ParkingLot | None] = {}
        self._unreadable: set[str] = set()

    async def execute(self, name: str, uid: str, command: Command) -> str | None:
        """Returns, or raises the caller's error, only when all that the answer rests on is durable."""
        while True:
            try:
                return await self._execute(name, uid, command)
            except Superseded:
                await trio.lowlevel.checkpoint()

    @trio.lowlevel.enable_ki_protection
    async def _execute(self, name: str, uid: str, command: Command) -> str | None:
        actor = None
        try:
            await self._line_up(name)
            try:
                actor = await self._actor(name)
                actor.users += 1
                if actor.head.uid != uid:
                    raise UnknownSession(f"session {name!r} was deleted")
                result = await requests.handle(actor, command)
            finally:
                self._next_in_line(name)
        except CallerError:
            if actor is not None:
                await actor.saved()
            raise
        else:
            await actor.saved()
            return result
        finally:
            if actor is not None:
                actor.users -= 1
                actor.leave_if_idle()

    async def create(self, head: Head) -> Head:
        """The session of this name, which is `head` unless there already is one."""
        host, name = self._host, head.name
        while True:
            await self._line_up(name)
            try:
                if stored := await host.store.head(name):
                    return stored
                host.check_accepting()
                if (actor := host.actors.get(name)) is None:
                    actor = host.actors[name] = Actor(host, head, summary_state(head))
                batch = actor.touch()
                await batch.done.wait()
                if batch.error is None:
                    return actor.head
            finally:
                self._next_in_line(name)

    async def recover(self) -> None:
        """Repair and restart every unfinished session that no live kernel owns. Waits for no turn."""
        names = iter(await self._host.store.unfinished())

        async def work() -> None:
            for name in names:
                if not self._host.stopping:
                    await self.adopt(name)
                await trio.lowlevel.checkpoint()

        async with trio.open_nursery() as nursery:
            for _ in range(RECOVERY_TASKS):
                nursery.start_soon(work)

    async def adopt(self, name: str) -> None:
        await self._line_up(name)
        try:
            (await self._actor(name)).leave_if_idle()
        except (UnknownSession, KernelClosed, Held):
            pass
        except StoreError as error:
            if name not in self._unreadable:  # A node tries again every second.
                self._unreadable.add(name)
                log.error("cannot recover session %r: %s", name, error)
        finally:
            self._next_in_line(name)

    async def _actor(self, name: str) -> Actor:
        host = self._host
        host.check_accepting()
        if (actor := host.actors.get(name)) is None:
            head = await host.archive.head(name)
            if head.holder is not None:
                raise Held(head.holder, head.epoch)
            state = await host.archive.state(head)
            host.check_accepting()
            actor = host.actors[name] = Actor(host, head, state)
            actor.recover()
        return actor

    async def _line_up(self, name: str) -> None:
        """One command at a time decides for a session, in order of arrival. Unlike a lock, free if alone."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if name not in self._lines:
            self._lines[name] = None
            return
        if (line := self._lines[name]) is None:
            line = self._lines[name] = trio.lowlevel.ParkingLot()
        await line.park()

    def _next_in_line(self, name: str) -> None:
        if line := self._lines[name]:
            line.unpark()
        else:
            del self._lines[name]

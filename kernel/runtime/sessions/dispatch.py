"""Brings each command to its session's actor, loading the actor if the session has none."""

from collections.abc import Callable

import trio

from ...core.commands import Command
from ...core.errors import CallerError, KernelClosed, KernelError, StoreError, UnknownSession
from ...core.fold import SessionState
from ...stores.base import AWAKE, Head
from ..error_log import log
from ..heads import summary_state
from ..reading.subscriptions import Hub
from ..session_log import Superseded
from ..turns.attempt import Facilities
from .actor import Actor, Scheduling
from .command_order import Lines
from .handlers import Handlers, NeedsItsCheck
from .journal import Journal
from .loading import Loader

RECOVERY_TASKS = 16
# How long an answer waits for a woken turn to reach its ask. After that it is kept, and checked later.
CHECK_SECONDS = 5


class Held(Exception):
    """Another live node owns the session."""

    def __init__(self, holder: int, epoch: int) -> None:
        self.holder, self.epoch = holder, epoch


class Dispatcher:
    def __init__(self, journal: Journal, hub: Hub, scheduling: Scheduling, facilities: Facilities) -> None:
        self.actors: dict[str, Actor] = {}
        self.lines = Lines()
        self._journal, self._scheduling = journal, scheduling
        self._archive, self._lifecycle = facilities.archive, facilities.lifecycle
        self._now, self._errors = facilities.environment.now, facilities.errors
        self._handlers = Handlers(facilities, scheduling.agents)
        self._new_actor: Callable[[Head, SessionState], Actor] = lambda head, state: Actor(
            head, state, journal, hub, scheduling, facilities, self.actors
        )
        self._loader = Loader(facilities.archive)
        self._unreadable: set[str] = set()

    async def execute(self, name: str, uid: str, command: Command, epoch: int | None = None) -> str | None:
        """Returns, or raises the caller's error, only when all that the answer rests on is durable.

        With an `epoch`, it raises `Superseded` unless this kernel has held the session since then.
        """
        while True:
            try:
                return await self._execute(name, uid, command, epoch)
            except Superseded:
                if epoch is not None:
                    raise
                await trio.lowlevel.checkpoint()

    @trio.lowlevel.enable_ki_protection
    async def _execute(self, name: str, uid: str, command: Command, epoch: int | None) -> str | None:
        actor = None
        try:
            try:
                await self.lines.join(name)
                try:
                    if epoch is not None and (
                        name not in self.actors or self.actors[name].log.head.epoch > epoch
                    ):
                        raise Superseded
                    actor = await self._actor(name)
                    actor.users += 1
                    if actor.log.head.uid != uid:
                        raise UnknownSession(f"session {name!r} was deleted")
                    result = await self._handlers.handle(actor, command, patient=True)
                finally:
                    self.lines.leave(name)
            except NeedsItsCheck as need:
                assert actor is not None
                result = await self._once_checked(actor, command, need)
        except CallerError:
            if actor is not None:
                await actor.log.saved()
            raise
        else:
            await actor.log.saved()
            return result
        finally:
            if actor is not None:
                actor.users -= 1
                actor.leave_if_idle()

    async def _once_checked(self, actor: Actor, command: Command, need: NeedsItsCheck) -> str | None:
        """Out of line, so that a Stop need not wait for the replay."""
        with trio.move_on_after(CHECK_SECONDS):
            while need.still(actor) and not self._lifecycle.stopping:
                await self._journal.next_commit()
        await self.lines.join(name := actor.log.head.name)
        try:
            self._lifecycle.check_accepting()
            actor.log.check()
            return await self._handlers.handle(actor, command, patient=False)
        finally:
            self.lines.leave(name)

    async def create(self, head: Head) -> Head:
        """The session of this name, which is `head` unless there already is one."""
        while True:
            await self.lines.join(head.name)
            try:
                if stored := await self._archive.store.head(head.name):
                    return stored
                self._lifecycle.check_accepting()
                actor = self.actors.get(head.name) or self._new_actor(head, summary_state(head))
                batch = actor.log.touch()
                await batch.wait()
                if batch.error is None:
                    return actor.log.head
            finally:
                self.lines.leave(head.name)

    async def recover(self) -> None:
        """Load every session that needs a kernel and has none. Waits for no turn."""
        await self._adopt_due(AWAKE - 1)

    async def wake_due(self) -> None:
        await self._adopt_due(AWAKE)

    async def _adopt_due(self, after: float) -> None:
        store, now, trials = self._archive.store, self._now(), self._scheduling.trials
        names = iter(await store.due(after, now, self._scheduling.agents.names))

        async def work(name: str | None) -> None:
            while name is not None and not self._lifecycle.stopping:
                if name not in self.actors:
                    await self.adopt(name)
                    await trio.lowlevel.checkpoint()
                name = next(names, None)

        trials.gathering += 1
        try:
            async with trio.open_nursery() as nursery:
                for _, first in zip(range(RECOVERY_TASKS), names, strict=False):
                    nursery.start_soon(work, first)
        finally:
            trials.gathering -= 1
        trials.start_next()
        self._scheduling.alarm.set(await store.next_wake(now))

    async def adopt(self, name: str) -> None:
        await self.lines.join(name)
        try:
            (await self._actor(name)).leave_if_idle()
        except (UnknownSession, KernelClosed, Held):
            pass
        except StoreError as error:
            if name not in self._unreadable:  # A node tries again every second.
                self._unreadable.add(name)
                log.error("cannot recover session %r: %s", name, error)
        finally:
            self.lines.leave(name)

    async def _actor(self, name: str) -> Actor:
        self._lifecycle.check_accepting()
        if (actor := self.actors.get(name)) is None:
            head = await self._archive.head(name)
            if head.holder is not None:
                raise Held(head.holder, head.epoch)
            state = await self._loader.load(head)
            self._lifecycle.check_accepting()
            actor = self._new_actor(head, state)
            self._loader.keep(actor.log)
            try:
                actor.recover()
            except Exception as error:
                actor.abandon(Superseded())
                cause = self._errors.report(error, f"the recovery of session {name!r}")
                raise StoreError(
                    f"the store is corrupt: session {name!r} cannot be recovered: {cause}"
                ) from None
        return actor

    def abandon_all(self, reason: KernelError) -> None:
        for actor in list(self.actors.values()):
            actor.abandon(reason)

"""A kernel as one node of several: it keeps its lease, adopts orphans and follows what others write.

Each duty runs when the store's news calls for it, and on a timer in case the news was lost.
"""

from collections.abc import Awaitable, Callable
from functools import partial

import trio
from attrs import evolve

from ...core.backoff import Backoff
from ...core.commands import Command, Send, Signal
from ...core.errors import CallerError
from ...core.limits import Limits
from ...stores.base import Head
from ...stores.shared import Position, SharedStore
from ..environment import Environment
from ..error_log import ErrorLog, log
from ..lifecycle import Lifecycle
from ..reading.subscriptions import Hub
from ..sessions.command_order import Lines
from ..sessions.dispatch import Dispatcher, Held
from .forwarding import Forwarder, Unanswered

RENEWALS_PER_LEASE = 6
# How long a forwarded command waits for its reply, and how long it rests after one that says to try again.
WAITING = Backoff(3.0, 3600, spread=0)
RESTING = Backoff(0.005, 0.2, spread=0)
AUDIT_SESSIONS = 1000


class _Duty:
    def __init__(self, name: str, work: Callable[[], Awaitable[object]], interval: float) -> None:
        self.name, self._work, self._interval = name, work, interval
        self._due = trio.Event()

    def hasten(self) -> None:
        self._due.set()

    async def run(self) -> None:
        while True:
            with trio.move_on_after(self._interval):
                await self._due.wait()
            self._due = trio.Event()
            await self._work()


class Node:
    def __init__(
        self,
        dispatcher: Dispatcher,
        store: SharedStore,
        hub: Hub,
        lifecycle: Lifecycle,
        errors: ErrorLog,
        environment: Environment,
        limits: Limits,
    ) -> None:
        self._dispatcher, self._actors, self._store, self._hub = dispatcher, dispatcher.actors, store, hub
        self._lifecycle, self._new_id = lifecycle, environment.new_id
        self._lines = Lines()
        self._forwarder = Forwarder(store, dispatcher.execute, lifecycle, errors, limits)
        self._live: set[int] = set()
        self._seen: dict[str, Position | None] = {}
        self._contested: set[str] = set()
        beat = store.lease_seconds / RENEWALS_PER_LEASE
        self._lease = _Duty("lease", self._renew, beat)
        self._adoption = _Duty("adoption", dispatcher.recover, beat)
        self._mail = _Duty("mail", self._forwarder.collect, beat)
        self._audit = _Duty("audit", self._check_all, store.lease_seconds / 2)
        self._contests = _Duty("contests", self._check_contested, float("inf"))

    async def recover(self) -> None:
        await self._renew()
        for duty in (self._lease, self._adoption, self._mail, self._audit, self._contests):
            self._lifecycle.spawn_duty(partial(self._until_stopped, duty.run), duty.name)
        self._lifecycle.spawn_duty(partial(self._until_stopped, self._listen), "news")
        await self._dispatcher.recover()

    @trio.lowlevel.enable_ki_protection
    async def execute(self, name: str, uid: str, command: Command) -> str | None:
        if isinstance(command, Send | Signal) and command.key is None:
            # Whenever its outcome is in doubt, it is repeated.
            command = evolve(command, key=self._new_id())
        # Nothing may overtake a command that could yet be repeated. Forwarded commands do not join this line.
        await self._lines.join(name)
        try:
            return await self._execute_anywhere(name, uid, command)
        finally:
            self._lines.leave(name)

    async def _execute_anywhere(self, name: str, uid: str, command: Command) -> str | None:
        silences = rests = 0
        while True:
            try:
                return await self._execute_here(name, uid, command)
            except Held as held:
                owner = held.holder, held.epoch
            with trio.move_on_after(WAITING.delay(silences, 0)) as waiting:
                try:
                    return await self._forwarder.forward(*owner, name, uid, command)
                except Unanswered:
                    await trio.sleep(RESTING.delay(rests - 1, 0) if rests else 0)
                    rests += 1
            silences += waiting.cancelled_caught

    async def _execute_here(self, name: str, uid: str, command: Command) -> str | None:
        while True:
            actor = self._actors.get(name)
            try:
                return await self._dispatcher.execute(name, uid, command)
            except CallerError:
                # A refusal writes nothing, so the fence has not shown that the actor was up to date.
                if actor is None:
                    raise
                head = actor.log.head
                if not self._taken(head, (await self._store.positions([name])).get(name)):
                    raise
                actor.refused()

    async def _until_stopped(self, duty: Callable[[], Awaitable[None]]) -> None:
        try:
            await duty()
        finally:
            self._forwarder.expect_only(set())

    async def _listen(self) -> None:
        while True:
            news = await self._store.listen()
            for name in sorted(news.changed):
                self._hub.recheck(name)
                if name in self._actors:
                    self._contested.add(name)
                    self._contests.hasten()
            if news.missed:
                self._forwarder.expect_only(set())
                self._audit.hasten()
            if news.mail or news.missed:
                self._mail.hasten()
            if news.due:
                self._adoption.hasten()
            if news.nodes or news.missed:
                self._lease.hasten()

    async def _renew(self) -> None:
        lapsed = not self._store.healthy
        before, self._live = self._live, await self._store.renew()
        if lapsed or before != self._live:
            self._forwarder.expect_only(self._live)
            self._adoption.hasten()
            self._audit.hasten()

    async def _check_contested(self) -> None:
        names, self._contested = sorted(self._contested), set()
        await self._check(names)

    async def _check_all(self) -> None:
        seen = {}
        names = list({**self._actors, **self._hub.watched})
        for start in range(0, len(names), AUDIT_SESSIONS):
            part = names[start : start + AUDIT_SESSIONS]
            positions = await self._check(part)
            for name in part:
                position = seen[name] = positions.get(name)
                if name not in self._seen or position != self._seen[name]:
                    self._hub.recheck(name)
        self._seen = seen
        # A failover can bring back turns that had ended here, and costs others their actors.
        for name in await self._store.owned():
            if name not in self._actors:
                await self._dispatcher.adopt(name)

    async def _check(self, names: list[str]) -> dict[str, Position]:
        """Drop the actors whose sessions another node has taken."""
        actors = [(actor, actor.log.head) for name in names if (actor := self._actors.get(name))]
        positions = await self._store.positions(names)
        for actor, head in actors:
            if actor.log.gone is None and self._taken(head, positions.get(head.name)):
                if head.open_from is not None:
                    log.info("session %r has moved to another node", head.name)
                actor.refused()
        return positions

    def _taken(self, known: Head, now: Position | None) -> bool:
        if now is None:
            return known.epoch > 0
        if now.uid != known.uid or (now.epoch, now.seq) < (known.epoch, known.seq):  # Lost in a failover.
            return True
        return (now.epoch, now.seq) != (known.epoch, known.seq) and now.writer != self._store.node

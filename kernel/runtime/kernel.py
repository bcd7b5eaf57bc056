"""Putting a kernel together, starting it and stopping it."""

import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial

import trio

from .. import aio
from ..core import values
from ..core.errors import InvalidInput, KernelClosed
from ..core.limits import Limits
from ..core.records import Ask, SessionInfo, SessionStatus
from ..core.values import Json
from ..exception_groups import plain_errors
from ..processes.pool import Services
from ..stores import open_store
from ..stores.base import Store
from ..stores.shared import SharedStore
from .agents import Agents
from .caps import Places
from .cluster.node import Node
from .directories import Directories, StrPath
from .environment import Environment, default_environment
from .error_log import ErrorLog, log
from .heads import new_head
from .interface import Kernel
from .lifecycle import Lifecycle
from .local_session import LocalSession, SessionAccess
from .metrics import Metrics
from .reading.archive import Archive
from .reading.subscriptions import Hub
from .sessions.actor import Scheduling
from .sessions.dispatch import Dispatcher
from .sessions.journal import Journal
from .sessions.retention import delete_idle
from .sessions.trials import Trials
from .sessions.waking import Alarm
from .turns.attempt import Facilities
from .turns.text import Pacer
from .turns.threads import Threads
from .turns.turn import Agent

DEFAULT_STORE = "sessions.db"
DEFAULT_LIMITS = Limits()
MAX_ATTEMPTS = 100
# After the drain, how long a stop waits for each commit, and then for cancelled tasks before naming them.
COMMIT_SECONDS = 1.5
UNWIND_SECONDS = 0.5


class LocalKernel(Kernel):
    def __init__(
        self,
        agents: Agents,
        store: Store,
        directories: Directories,
        limits: Limits = DEFAULT_LIMITS,
        max_attempts: int = MAX_ATTEMPTS,
        environment: Environment = Environment(),  # noqa: B008
        show_errors: bool = False,
    ) -> None:
        self.limits, self.agents, self.roots = limits, agents.names, directories.roots
        errors = self._errors = ErrorLog(show_errors, environment.new_id)
        lifecycle = self.lifecycle = Lifecycle(errors)
        self._agents, self._store, self._environment = agents, store, environment
        self._metrics, self._archive = Metrics(), Archive(store, limits)
        self._pacer, self._alarm, self._hub = (
            Pacer(environment.now),
            Alarm(environment.now),
            Hub(self._archive),
        )
        self._places = Places(limits)
        self._journal = Journal(store, lifecycle.fail, self._metrics.commits.observe)
        facilities = Facilities(
            limits=limits,
            environment=environment,
            lifecycle=lifecycle,
            errors=errors,
            metrics=self._metrics,
            archive=self._archive,
            directories=directories,
            services=Services(limits, lifecycle.spawn, lifecycle.interrupt),
            threads=Threads(int(limits.threads)),
            pacer=self._pacer,
        )
        scheduling = Scheduling(agents, max_attempts, self._places, Trials(lifecycle), self._alarm)
        self._dispatcher = Dispatcher(self._journal, self._hub, scheduling, facilities)
        self._actors = self._dispatcher.actors
        self._front: Dispatcher | Node = self._dispatcher
        if isinstance(store, SharedStore):
            self._front = Node(self._dispatcher, store, self._hub, lifecycle, errors, environment, limits)
        self._access = SessionAccess(
            self._front.execute, self._actors, self._hub, environment, directories.default
        )
        lifecycle.on_close += self._dispatcher.abandon_all, self._hub.close
        self._closed: trio.Event | None = None
        self._started, self._unwound = trio.Event(), trio.Event()

    @property
    def healthy(self) -> bool:
        """Whether it can accept work now."""
        return not self.lifecycle.stopping and self._store.healthy

    def report(self, error: BaseException, doing: str) -> str:
        """Log an error from `doing`, and give the text that may be shown of it."""
        return self._errors.report(error, doing)

    @aio.either_side
    async def session(
        self,
        name: str | None = None,
        *,
        create: bool = True,
        metadata: Json = None,
        agent: str | None = None,
        principal: str | None = None,
        roles: Iterable[str] = (),
    ) -> LocalSession:
        """With a `principal`, that is who owns a new session, and who sends and answers through this one."""
        await self._check_open(principal, "the principal")
        new_id = self._environment.new_id
        name = new_id() if name is None else values.check_name(name, "the session's name")
        held = tuple(
            values.check_name(role, "a role") for role in ([roles] if isinstance(roles, str) else roles)
        )
        chosen = self._agents.choose(agent)
        if not create:
            head = await self._archive.head(name)
        else:
            data = values.encode(metadata, "the metadata", self.limits.note_bytes)
            head = await self._dispatcher.create(
                new_head(name, new_id(), principal, self._environment.stamp(), data, chosen)
            )
        # Someone else's session is refused by whoever serves it, who must not say more.
        if agent not in (None, own := head.agent or self._agents.choose(None)) and principal in (
            None,
            head.owner,
        ):
            raise InvalidInput(f"session {name!r} has the agent {own!r}, which cannot be changed")
        return LocalSession(self._access, head, principal, held)

    @aio.either_side
    async def sessions(
        self,
        *,
        after: str | None = None,
        limit: int = 100,
        status: SessionStatus | None = None,
        owner: str | None = None,
    ) -> list[SessionInfo]:
        await self._check_open(owner, "the owner")
        return await self._archive.sessions(owner, after, limit, status)

    @aio.either_side
    async def asks(
        self, *, after: str | None = None, limit: int = 100, owner: str | None = None
    ) -> list[Ask]:
        await self._check_open(owner, "the owner")
        return await self._archive.asks(owner, after, limit)

    @aio.either_side
    async def metrics(self) -> str:
        """As Prometheus text. Waiting and sleeping turns are the whole store's, the rest this kernel's."""
        await self._check_open(None, "")
        stored = await self._store.counts()
        running = queued = 0
        for actor in self._actors.values():
            running += actor.attempt is not None and actor.log.state.status in ("running", "retrying")
            queued += len(actor.log.state.turns) - (actor.log.state.current is not None)
        resting = {status: stored.get(status, 0) for status in ("waiting", "sleeping")}
        return self._metrics.text({"running": running, "queued": queued, **resting})

    async def _check_open(self, principal: str | None, what: str) -> None:
        aio.check_thread(self._hub.thread)
        await trio.lowlevel.checkpoint()
        self.lifecycle.check_open()
        if principal is not None:
            values.check_name(principal, what)

    @aio.either_side
    @trio.lowlevel.enable_ki_protection
    async def close(self) -> list[str]:
        """Drain, stop every session and close the store. Returns the tasks that ignore cancellation.

        Leaving the `async with` block does this too, and then waits for those tasks. A program that must
        exit on time calls this first, and exits by force if any are named.
        """
        aio.check_thread(self._hub.thread)
        with trio.CancelScope(shield=True):
            if self._closed is None:
                self._closed = trio.Event()
                try:
                    await self._stop()
                finally:
                    self.lifecycle.nursery.cancel_scope.cancel()  # Even if stopping failed, or it would hang.
                    self._closed.set()
            await self._closed.wait()
        return sorted(task.name for task in self.lifecycle.nursery.child_tasks)

    def _suspend(self) -> None:
        self.lifecycle.stopping = True
        for actor in list(self._actors.values()):
            actor.suspend()

    async def _stop(self) -> None:
        lifecycle, journal = self.lifecycle, self._journal
        lifecycle.stopping = True
        await self._started.wait()
        with trio.move_on_after(self.limits.drain_seconds):
            for actor in list(self._actors.values()):
                while actor.attempt is not None and actor.attempt.waiting.tool_at_work:
                    await journal.next_commit()
        self._suspend()
        with trio.move_on_after(COMMIT_SECONDS) as flushing:
            while journal.busy:
                await journal.next_commit()
                flushing.relative_deadline = COMMIT_SECONDS
        lifecycle.close(KernelClosed("the kernel has stopped"))
        lifecycle.nursery.cancel_scope.cancel()
        with trio.move_on_at(flushing.deadline) as closing:
            await self._store.aclose()
        if closing.cancelled_caught:
            log.error("the store did not finish in time; the next boot will treat this stop as a crash")
        with trio.move_on_after(UNWIND_SECONDS):
            await self._unwound.wait()
        if names := [task.name for task in lifecycle.nursery.child_tasks]:
            log.warning("%d tasks are ignoring cancellation: %s", len(names), ", ".join(sorted(names)[:20]))

    @trio.lowlevel.enable_ki_protection
    async def _run(self) -> None:
        lifecycle = self.lifecycle
        # Shielded, so that cancelling the kernel's block is an orderly stop and not a crash.
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as lifecycle.nursery:
                lifecycle.spawn(self._journal.run, "journal")
                lifecycle.spawn(self._pacer.run, "pacer")
                self._started.set()
        self._unwound.set()

    async def _recover(self, retention: float | None) -> None:
        await self._started.wait()
        await self._front.recover()
        self.lifecycle.spawn_duty(partial(self._alarm.run, self._dispatcher.wake_due), "alarm")
        if retention is not None:
            duty = partial(
                delete_idle, self._store, retention, self._environment.now, self._actors, self._hub.recheck
            )
            self.lifecycle.spawn_duty(duty, "retention")
        await self._journal.flush()
        self.lifecycle.check_accepting()


@aio.either_side_context
@asynccontextmanager
async def open_kernel(
    agent: Agent | Mapping[str, Agent],
    *,
    store: str | os.PathLike[str] | Store = DEFAULT_STORE,
    roots: Iterable[StrPath] | StrPath | None = None,
    limits: Limits = DEFAULT_LIMITS,
    max_attempts: int = MAX_ATTEMPTS,
    retention: float | None = None,
    show_errors: bool = False,
    environment: Environment | None = None,
) -> AsyncIterator[LocalKernel]:
    """Run `agent`, or several by name, for the sessions in `store`. Turns that were cut off restart first."""
    agents = Agents(agent)
    if values.check_count(max_attempts, "max_attempts") < 1:
        raise InvalidInput("max_attempts must be 1 or more")
    if retention is not None and not values.check_seconds(retention, "retention"):
        raise InvalidInput("retention must be more than 0 seconds, or None to keep every session")
    if not isinstance(limits, Limits):
        raise InvalidInput(f"limits must be a kernel.Limits, not {type(limits).__name__}")
    if not (isinstance(store, str | os.PathLike) or hasattr(store, "due")):
        raise InvalidInput(f"the store must be a path or a URL, not {type(store).__name__}")
    directories = Directories(roots)
    opened = await open_store(store) if isinstance(store, str | os.PathLike) else store
    directories.store_files = opened.files
    environment = environment or default_environment()
    kernel = LocalKernel(agents, opened, directories, limits, max_attempts, environment, show_errors)
    with plain_errors():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(kernel._run)
            # The end of an asyncio loop cancels agents directly. They must not take that for their own doing.
            with aio.on_teardown(kernel._suspend):
                try:
                    await kernel._recover(retention)
                    with kernel.lifecycle.body:
                        yield kernel
                finally:
                    await kernel.close()
    if kernel.lifecycle.failure is not None:
        raise kernel.lifecycle.failure

"""Starting and stopping a kernel."""

import os
import reprlib
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import trio

from ..core import values
from ..core.errors import InvalidInput, KernelClosed
from ..core.limits import Limits
from ..core.records import SessionInfo
from ..core.values import Json
from ..exception_groups import plain_errors
from ..stores import open_store
from ..stores.base import Store
from ..stores.shared import SharedStore
from .cluster.node import Cluster
from .directories import Directories, StrPath
from .environment import Environment
from .heads import new_head
from .host import Host, log
from .interface import Kernel
from .local_session import LocalSession
from .sessions.dispatch import Dispatcher
from .turns.turn import Agent, check_agent

DEFAULT_STORE = "sessions.db"
DEFAULT_LIMITS = Limits()
MAX_ATTEMPTS = 100
# After the drain, how long a stop waits for each commit, and then for cancelled tasks before naming them.
COMMIT_SECONDS = 1.5
UNWIND_SECONDS = 0.5


class LocalKernel(Kernel):
    def __init__(self, host: Host) -> None:
        self.limits = host.limits
        self._host = host
        self._shared = host.store if isinstance(host.store, SharedStore) else None
        self._dispatcher = Cluster(host, self._shared) if self._shared else Dispatcher(host)
        self._closed: trio.Event | None = None
        self._started, self._unwound = trio.Event(), trio.Event()

    @property
    def healthy(self) -> bool:
        """Whether it can accept work now."""
        return not self._host.stopping and (self._shared is None or self._shared.healthy)

    async def session(
        self,
        name: str | None = None,
        *,
        create: bool = True,
        metadata: Json = None,
        principal: str | None = None,
    ) -> LocalSession:
        """With a `principal`, that is who owns a new session, and who sends and answers through this one."""
        host = self._host
        await trio.lowlevel.checkpoint()
        host.hub.check_open()
        name = host.environment.new_id() if name is None else values.check_name(name, "the session's name")
        if principal is not None:
            values.check_name(principal, "the principal")
        if not create:
            head = await host.archive.head(name)
        else:
            data = values.encode(metadata, "the metadata", host.limits.note_bytes)
            head = new_head(name, host.environment.new_id(), principal, host.environment.stamp(), data)
            head = await self._dispatcher.create(head)
        return LocalSession(host, self._dispatcher, head, principal)

    async def sessions(
        self, *, after: str | None = None, limit: int = 100, owner: str | None = None
    ) -> list[SessionInfo]:
        await trio.lowlevel.checkpoint()
        self._host.hub.check_open()
        if owner is not None:
            values.check_name(owner, "the owner")
        return await self._host.archive.sessions(owner, after, limit)

    @trio.lowlevel.enable_ki_protection
    async def close(self) -> list[str]:
        """Drain, stop every session and close the store. Returns the tasks that ignore cancellation.

        Leaving the `async with` block does this too, and then waits for those tasks. A program that must
        exit on time calls this first, and exits by force if any are named.
        """
        with trio.CancelScope(shield=True):
            if self._closed is None:
                self._closed = trio.Event()
                try:
                    await self._stop()
                finally:
                    self._host.nursery.cancel_scope.cancel()  # Even if stopping failed, or it would hang.
                    self._closed.set()
            await self._closed.wait()
        return sorted(task.name for task in self._host.nursery.child_tasks)

    async def _stop(self) -> None:
        host = self._host
        host.stopping = True
        await self._started.wait()
        with trio.move_on_after(host.limits.drain_seconds):
            for actor in list(host.actors.values()):
                while actor.attempt is not None and actor.attempt.working:
                    await host.journal.next_commit()
        for actor in host.actors.values():
            actor.suspend()
        with trio.move_on_after(COMMIT_SECONDS) as flushing:
            while host.journal.busy:
                await host.journal.next_commit()
                flushing.relative_deadline = COMMIT_SECONDS
        host.abandon(KernelClosed("the kernel has stopped"))
        host.nursery.cancel_scope.cancel()
        with trio.move_on_at(flushing.deadline) as closing:
            await host.store.aclose()
        if closing.cancelled_caught:
            log.error("the store did not finish in time; the next boot will treat this stop as a crash")
        with trio.move_on_after(UNWIND_SECONDS):
            await self._unwound.wait()
        if names := [task.name for task in host.nursery.child_tasks]:
            log.warning("%d tasks are ignoring cancellation: %s", len(names), ", ".join(sorted(names)[:20]))

    @trio.lowlevel.enable_ki_protection
    async def _run(self) -> None:
        host = self._host
        # Shielded, so that cancelling the kernel's block is an orderly stop and not a crash.
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as host.nursery:
                host.spawn(host.journal.run, "journal")
                host.spawn(host.pacer.run, "pacer")
                self._started.set()
        self._unwound.set()

    async def _recover(self) -> None:
        await self._started.wait()
        await self._dispatcher.recover()
        await self._host.journal.flush()
        self._host.check_accepting()


@asynccontextmanager
async def open_kernel(
    agent: Agent,
    *,
    store: str | os.PathLike[str] | Store = DEFAULT_STORE,
    roots: Iterable[StrPath] | StrPath | None = None,
    limits: Limits = DEFAULT_LIMITS,
    max_attempts: int = MAX_ATTEMPTS,
    environment: Environment = Environment(),  # noqa: B008
) -> AsyncIterator[LocalKernel]:
    """Run `agent` for the sessions in `store`. Turns that were cut off restart before this yields."""
    check_agent(agent, reprlib.repr(agent))
    if values.check_count(max_attempts, "max_attempts") < 1:
        raise InvalidInput("max_attempts must be 1 or more")
    if not isinstance(limits, Limits):
        raise InvalidInput(f"limits must be a kernel.Limits, not {type(limits).__name__}")
    if not (isinstance(store, str | os.PathLike) or hasattr(store, "unfinished")):
        raise InvalidInput(f"the store must be a path or a URL, not {type(store).__name__}")
    directories = Directories(roots)
    opened = await open_store(store) if isinstance(store, str | os.PathLike) else store
    host = Host(agent, opened, directories, limits, max_attempts, environment)
    kernel = LocalKernel(host)
    with plain_errors():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(kernel._run)
            try:
                await kernel._recover()
                with host.body:
                    yield kernel
            finally:
                await kernel.close()
    if host.failure is not None:
        raise host.failure

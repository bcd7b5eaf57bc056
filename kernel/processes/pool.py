"""Things that outlive a turn but not the kernel, such as a warm child or a connection."""

from __future__ import annotations

import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Generic, TypeVar

import trio

from .. import aio
from ..core.errors import ProcessFailed, describe, leaves
from ..core.limits import Limits

log = logging.getLogger("kernel")

T = TypeVar("T")
Start = Callable[[], AbstractAsyncContextManager[T]]


class Service(Generic[T]):
    """`value` is what its context manager gave."""

    value: T

    def __init__(self, services: Services, key: Hashable) -> None:
        self._services = services
        self._key = key
        self._scope = trio.CancelScope()
        self._users = 0
        self._settled = trio.Event()
        self._failure: BaseException | None = None

    def discard(self) -> None:
        """Give later users a new one, and stop this one when its present users have left."""
        if self._services.running.get(self._key) is self:
            del self._services.running[self._key]
        self._services.idle.pop(self, None)
        if not self._users:
            self._scope.cancel()

    async def _run(self, start: Start[T]) -> None:
        failure: BaseException = ProcessFailed("the service stopped as it was starting")
        try:
            with self._scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                async with aio.entered(start) as self.value:
                    self._settled.set()
                    try:
                        await trio.sleep_forever()
                    finally:
                        self.discard()  # Now, because closing may take a while.
        except BaseException as error:
            # Whatever it raises stays here: the kernel's nursery must not see it.
            faults = [leaf for leaf in leaves(error) if not isinstance(leaf, trio.Cancelled)]
            if faults and self._settled.is_set():
                log.warning("a service stopped: %s", describe(faults[0]))
            elif faults:
                failure = (
                    faults[0] if isinstance(faults[0], Exception) else ProcessFailed(describe(faults[0]))
                )
            if any(isinstance(leaf, KeyboardInterrupt) for leaf in faults):
                self._services.interrupt(KeyboardInterrupt())
        self.discard()
        if not self._settled.is_set():
            self._failure = failure
            self._settled.set()


class Services:
    def __init__(
        self,
        limits: Limits,
        spawn: Callable[[Callable[[], Awaitable[None]], str], None],
        interrupt: Callable[[BaseException], None],
    ) -> None:
        self._limits, self._spawn = limits, spawn
        self.interrupt = interrupt
        self.running: dict[Hashable, Service[Any]] = {}
        self.idle: dict[Service[Any], None] = {}  # Longest idle first.

    @asynccontextmanager
    async def use(self, key: Hashable, start: Start[T], keep: bool) -> AsyncIterator[Service[T]]:
        service = self._take(key, start)
        try:
            await service._settled.wait()
            if service._failure is not None:
                raise service._failure
            yield service
        finally:
            self._release(service, keep)

    def _take(self, key: Hashable, start: Start[T]) -> Service[T]:
        if (old := self.running.get(key)) is not None and old._scope.cancel_called:
            old.discard()
        if (service := self.running.get(key)) is None:
            service = self.running[key] = Service(self, key)
            self._spawn(lambda: service._run(start), "service")
        service._users += 1
        service._scope.deadline = math.inf
        self.idle.pop(service, None)
        return service

    def _release(self, service: Service[Any], keep: bool) -> None:
        service._users -= 1
        if service._users:
            return
        if not service._settled.is_set() or self.running.get(service._key) is not service:
            service.discard()
        elif not keep:
            service._scope.relative_deadline = self._limits.idle_seconds
            self.idle[service] = None
            if len(self.idle) > self._limits.idle_services:
                next(iter(self.idle)).discard()

"""The shipped kernel, with only its clock, ids and store replaced, stepped from synchronous code."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from random import Random
from typing import Any, Literal, Self, TypeVar, cast

import outcome
import trio

from .. import aio
from ..core.errors import KernelClosed, StoreError
from ..core.events import Event
from ..core.rows import unpack
from ..core.values import check_seconds
from ..runtime.environment import Environment
from ..runtime.error_log import log
from ..runtime.kernel import LocalKernel, open_kernel
from ..runtime.turns.turn import Agent
from ..stores.base import Append, Store
from ..stores.memory import MemoryStore
from .disk import DEAD, Disk
from .loop import Loop

T = TypeVar("T")

START_TIME = 1_800_000_000.0


class Node:
    """One life of a kernel's process. `kernel` is there once it is up."""

    kernel: LocalKernel

    def __init__(self, store: Store, random: Random, stored: Callable[["Node", Append], None]) -> None:
        self.error: Exception | None = None  # What `open_kernel` raised when the disk failed.
        self.state: Literal["booting", "up", "stopping", "down"] = "booting"
        self.disk = Disk(store, random, self.crash, partial(stored, self))
        self.gone = trio.Event()
        self._booted, self._stop = trio.Event(), trio.Event()

    @aio.either_side
    async def ready(self) -> LocalKernel:
        """Its kernel, once it has booted."""
        await self._booted.wait()
        if self.state == "down":
            raise KernelClosed(DEAD)
        return self.kernel

    def crash(self) -> None:
        """Cut off the store first and cancel second, so that no `finally` block can write."""
        self.disk.cut()
        if hasattr(self, "kernel"):
            self.kernel.lifecycle.close(KernelClosed(DEAD))
            self.kernel.lifecycle.nursery.cancel_scope.cancel()
        self.state = "down"
        for event in (self._booted, self._stop, self.gone):
            event.set()

    def shut_down(self) -> None:
        """Begin a clean stop. If a tool is running, the drain needs the clock to move."""
        self._stop.set()

    @aio.on_trio
    async def live(self, agent: Agent, store: Store, options: dict[str, Any]) -> None:
        try:
            async with open_kernel(agent, store=store, **options) as self.kernel:
                try:
                    if self.state == "booting":
                        self.state = "up"
                        self._booted.set()
                        await self._stop.wait()
                finally:
                    if self.state == "down":
                        self.crash()  # It died while booting, when there was no kernel to cut short.
                    else:
                        self.state = "stopping"
                    await self.kernel.close()
                    self.crash()  # The process exits, whatever still lingers in it.
        except (StoreError, KernelClosed) as error:
            self.error = error
            if not (self.disk.failed or self.state == "down"):
                raise
        finally:
            self.crash()


class Simulation:
    """Nothing happens unless it is stepped, and the same seed and steps give the same run.

    `logs` holds each session's durable events. `on_event(node, session, event)` runs as each is stored.
    `loop` is the side of agents, tools and started functions that have no marker.
    """

    def __init__(
        self,
        seed: int = 0,
        *,
        on_event: Callable[[Node, str, Event], object] | None = None,
        loop: aio.Side = "trio",
    ) -> None:
        self.store = MemoryStore()
        self.logs: dict[str, list[Event]] = defaultdict(list)
        self._on_event = on_event
        self._random = Random(seed)
        self._environment = Environment(self.now, lambda: f"{self._random.getrandbits(48):012x}")
        self._nodes: list[Node] = []
        self._errors: list[Exception] = []
        self._loop = Loop(self._random, loop)
        self._loop.replace(log, "disabled", True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        for node in self._nodes:
            node.crash()
        self._loop.close()

    def now(self) -> float:
        return START_TIME + self._loop.time

    @property
    def tasks(self) -> list[str]:
        """The names of the kernels and started functions that have not finished."""
        return sorted(task.name for task in self._loop.nursery.child_tasks)

    def boot(self, agent: Agent, *, through: Callable[[Disk], Store] | None = None, **options: Any) -> Node:
        """Start a kernel, with the options of `open_kernel`. `through` makes a store on top of its disk."""
        node = Node(self.store, self._random, self._stored)
        self._nodes.append(node)
        store = cast(Store, node.disk) if through is None else through(node.disk)
        self.start(node.live, agent, store, {"environment": self._environment, **options})
        return node

    def start(self, function: Callable[..., Awaitable[object]], *args: object) -> None:
        """Run an async function as the simulation is stepped. Its error is raised from the step."""

        async def guarded() -> None:
            try:
                await aio.call(function, *args)
            except Exception as error:
                self._errors.append(error)

        self._loop.nursery.start_soon(guarded, name=function)

    def run(self, function: Callable[..., Awaitable[T]], *args: object) -> T:
        """Step until an async function returns, and no further. The clock stands still."""
        results: list[outcome.Outcome[T]] = []

        @aio.on_trio
        async def capture() -> None:
            results.append(await outcome.acapture(aio.call, function, *args))

        self.start(capture)
        while not results:
            if self._loop.idle:
                raise TimeoutError(f"{function!r} is waiting for something that is not going to happen")
            self.tick()
        return results[0].unwrap()

    def tick(self, count: int = 1) -> None:
        """Give each task that can run a step, in a seeded order, `count` times."""
        self._loop.settle(count)
        self._raise()

    def settle(self) -> bool:
        """Run until everything waits. False if something spins instead."""
        settled = self._loop.settle()
        self._raise()
        return settled

    def jump(self, seconds: float) -> None:
        """Move the clock and run nothing, as when a process is paused."""
        self._loop.jump(check_seconds(seconds, "the time to pass"))

    def advance(
        self, seconds: float, *, timers: int = 10_000, until: Callable[[], object] = lambda: False
    ) -> None:
        """Let time pass, settling at each timer on the way, and stopping early if `until()` holds there.

        After that many `timers`, it jumps the rest.
        """
        end = self._loop.time + check_seconds(seconds, "the time to pass")
        for _ in range(timers):
            settled = self.settle()
            if until():
                return
            if not settled or (wait := self._loop.next_timer) > end - self._loop.time:
                break
            self._loop.jump(wait)
        self._loop.jump(max(0, end - self._loop.time))
        self.settle()

    def _stored(self, node: Node, append: Append) -> None:
        for event in unpack((row.seq, row.turn, row.data) for row in append.rows):
            self.logs[append.head.name].append(event)
            if self._on_event is not None:
                try:
                    self._on_event(node, append.head.name, event)
                except Exception as error:
                    self._errors.append(error)

    def _raise(self) -> None:
        if self._errors:
            error, self._errors = self._errors[0], []
            raise error

"""A store and a clock that outlive kernels. A crash here cuts the store off first."""

from contextlib import asynccontextmanager, suppress

import trio
import trio.testing

import kernel
from kernel.runtime.environment import Environment
from kernel.stores.memory import MemoryStore

DAY = 24 * 3600


class Machine(MemoryStore):
    time = 1_000_000.0  # Add to it for an outage, or a jump of the clock.
    dead = False
    commits = 0

    def now(self):
        return self.time + trio.current_time()

    async def append(self, appends):
        if self.dead:
            raise kernel.StoreError("the power is off")
        self.commits += 1
        return await super().append(appends)

    @asynccontextmanager
    async def boot(self, agent, *, crash=True, limits=None, **options):
        """Gives the session "s". The kernel is `self.kernel`."""
        self.dead = False
        options |= {
            "limits": kernel.Limits(drain_seconds=0, **limits or {}),
            "environment": Environment(self.now),
        }
        with suppress(kernel.StoreError):
            async with kernel.open_kernel(agent, store=self, **options) as self.kernel:
                yield await self.kernel.session("s")
                await trio.testing.wait_all_tasks_blocked()
                self.dead = crash

    async def reboot(self, agent, times=1, **options):
        for _ in range(times):
            async with self.boot(agent, **options) as session:
                turns = (await session.snapshot()).turns
        return turns


async def settled(session, seconds=0):
    """A snapshot, once that long has passed and nothing more is happening."""
    await trio.sleep(seconds)
    await trio.testing.wait_all_tasks_blocked()
    return await session.snapshot()


async def approve(session, prompt="", value=True, *, after=0, **options):
    (ask,) = [ask for ask in (await settled(session, after)).asks if prompt in ask.prompt]
    await session.answer(ask.id, value, **options)
    return ask

"""Kernels in one process that share a store, and an agent that tests can steer."""

import math
import time
from collections import Counter, defaultdict

import attrs
import trio

import kernel
from kernel.runtime.environment import Environment
from kernel.stores.postgres.store import PostgresStore
from kernel.stores.shared import LEASE_SECONDS
from tests.shared_memory import MemoryCluster

from .proxy import Proxy


@attrs.frozen
class Address:
    city: str


class Rig:
    """On PostgreSQL at `url`, or without one in memory. Each kernel's `link` can be disconnected."""

    def __init__(self, nursery, url=None):
        self.url, self.lease = url, LEASE_SECONDS
        self.effects, self.attempts = Counter(), Counter()
        self.gates = defaultdict(trio.Event)
        began = time.time() - trio.current_time()
        self.now = lambda: began + trio.current_time()
        self._nursery = nursery
        self._memory = MemoryCluster()
        self._kernels = []

    def shorten_lease(self):
        if self.url:  # The memory cluster's clock jumps.
            self.lease = 1.0

    async def boot(self, label, agents=(), **options):
        if self.url:
            link = await self._nursery.start(Proxy(self.url).serve)
            store = await PostgresStore.open(link.url, lease_seconds=self.lease)
        else:
            link = store = self._memory.node()

        options["environment"] = Environment(self.now)
        agent = dict.fromkeys(agents, self._agent(label)) or self._agent(label)

        async def run(task_status):
            async with kernel.open_kernel(agent, store=store, **options) as k:
                k.link, k.store = link, store
                self._kernels.append(k)
                task_status.started(k)
                await trio.sleep_forever()

        return await self._nursery.start(run)

    async def close(self):
        for k in self._kernels:
            k.link.reconnect()
            await k.close()

    def _agent(self, label):
        @kernel.tool
        async def effect(name: str) -> str:
            self.effects[name] += 1
            return label

        @kernel.tool
        async def slow(gate: str) -> str:
            self.gates[f"in {gate}"].set()
            await self.gates[gate].wait()
            return label

        @kernel.tool(confirm=True, approver="staff")
        async def refund(amount: int) -> str:
            self.effects["refund"] += 1
            return f"{amount} "

        async def agent(turn):
            """Each word of the input is a step. The turn's text names the node that finished it."""
            self.attempts[turn.input] += 1
            words = turn.input.split()
            # A deadline of its own keeps a turn from going dormant, so its node goes on owning the session.
            with trio.move_on_after(math.inf if "dormant" in words else 1e6):
                await follow(turn, words)
            await turn.say(label)

        async def follow(turn, words):
            for word in words:
                match word.split(":"):
                    case ["sleep", seconds]:
                        await turn.sleep(float(seconds))
                    case ["signal", name]:
                        await turn.say(str(await turn.wait_for(name)))
                    case ["refund"]:
                        await turn.say(await turn.call(refund, {"amount": 5}))
                    case ["effect", name]:
                        await turn.call(effect, {"name": name})
                    case ["slow", gate]:
                        await turn.call(slow, {"gate": gate})
                    case ["wait", gate]:
                        await self.gates[gate].wait()
                    case ["say", text]:
                        await turn.say(text)
                    case ["confirm"]:
                        await turn.confirm("Go on?")
                    case ["ask"]:
                        await turn.say((await turn.ask("Where?", Address)).city)
                    case ["picky"]:
                        await turn.ask("Where?", Address, check=lambda _: {"city": "\0\udcff"})
                    case ["history"]:
                        self.gates["reading"].set()
                        await turn.history()

        return agent

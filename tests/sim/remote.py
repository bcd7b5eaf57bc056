"""The same world, with its clients behind the real server and the reconnecting client."""

from itertools import count
from random import Random

import trio
from trio.testing import MemoryReceiveStream, MemorySendStream, memory_stream_pump

import kernel
from tests.sim.machine import OneKernel, flags, paces
from tests.sim.rules import rule
from tests.sim.world import AGENTS, World

PATIENCE = 60
# Ten seconds to notice a silent link, or to give up a handshake on one, and the longest backoff.
RECONNECT_SECONDS = 26
# By then the server must have dropped every silent connection, with its subscriptions.
REAPING_SECONDS = 60


class Cable:
    """An in-memory connection. Once silent it swallows everything, even a close, as a dead tunnel does."""

    def __init__(self, node, random, *, silent):
        self.node, self.silent, self.closed = node, silent, False
        self._random = random
        self._readers = [MemoryReceiveStream(), MemoryReceiveStream()]
        self.client, self.server = (self._end(*ends) for ends in (self._readers, self._readers[::-1]))

    def _end(self, own, other):
        async def send():
            for _ in range(self._random.choice((0, 0, 0, 1, 3))):
                await trio.lowlevel.cancel_shielded_checkpoint()
            if self.closed and not self.silent:
                raise trio.BrokenResourceError
            pump()

        def pump():
            if not (self.silent or self.closed or self.node.state == "down"):
                memory_stream_pump(writer, other)

        def close():
            pump()
            self.closed = True

        writer = MemorySendStream(send, None, close)
        return trio.StapledStream(writer, own)

    def cut(self):
        if not self.silent:
            for reader in self._readers:
                reader.put_eof()
        self.closed = True


class RemoteWorld(World):
    out_of_reach = (*World.out_of_reach, kernel.Unreachable)
    people = (None,)

    def __init__(self, seed, **options):
        super().__init__(seed, **options)
        self.cable = self.remote = None
        self.silent = False
        self._random = Random(seed)
        self._servers = {}
        self._leave = trio.Event()
        self._calm_at = self.sim.now()
        self.boot()
        self.sim.settle()
        self.sim.start(self._connect)
        self.sim.settle()

    def start_node(self):
        node = super().start_node()
        self.sim.start(self._serve, node)
        return node

    async def _serve(self, node):
        try:
            local = await node.ready()
        except kernel.KernelClosed:
            return
        async with kernel.serve(local, token="token", listeners=[]) as self._servers[node]:
            await node.gone.wait()
            if self.cable is not None and self.cable.node is node:
                self.cable.cut()

    async def _connect(self):
        ids = (f"id{number}" for number in count())
        seams = {"dial": self._dial, "jitter": self._random.random, "new_id": lambda: next(ids)}
        async with kernel.connect("ws://sim", token="token", patience=PATIENCE, **seams) as self.remote:
            await self._leave.wait()

    async def _dial(self):
        await trio.lowlevel.checkpoint()
        if self.node.state == "down" or self.node not in self._servers:
            raise ConnectionRefusedError
        self.cable = Cable(self.node, self._random, silent=self.silent)
        self._servers[self.node].attach(self.cable.server)
        return self.cable.client

    async def session(self, node, name, who):
        if name not in self._sessions:
            self._sessions[name] = await self.remote.session(name, agent=AGENTS.get(name))
        return self._sessions[name]

    def kernel_of(self, node):
        return self.remote

    def check_refusal(self, node, error):
        if isinstance(error, kernel.Unreachable):
            patient = self.sim.now() - self._calm_at >= PATIENCE
            self.ledger.expect(patient, "P9", f"the client did not ride through a reconnect: {error}")
        else:
            super().check_refusal(node, error)

    @property
    def calm(self):
        linked = self.cable.node is self.node and not (self.cable.silent or self.cable.closed)
        return super().calm and linked and self.remote.state == "connected"

    def run(self, ticks=None):
        super().run(ticks)
        if ticks is None and self.calm:
            self._calm_at = self.sim.now()

    def reconnect(self):
        """With the link restored and the kernel well, the client must be back in time by itself."""
        self.heal()
        node = self.node
        for _ in range(RECONNECT_SECONDS):
            self.sim.advance(1)
            if self.calm or node.state != "up":
                return
        self.ledger.expect(False, "progress", "the client does not reconnect")

    def heal(self):
        self.silent = False
        super().heal()

    def hang_up(self):
        super().hang_up()
        self.sim.advance(REAPING_SECONDS)

    def stop(self):
        self._leave.set()
        super().stop()


class OverTheWire(OneKernel):
    world_class = RemoteWorld

    @rule(how=("cut", "cut", "silence", "outage"), pace=paces)
    def break_link(self, how, pace):
        """In an outage, new connections are silent too."""
        if how == "cut":
            self.world.cable.cut()
        else:
            self.world.cable.silent = True
            self.world.silent |= how == "outage"
        self.go(pace)

    @rule(lambda self: not self.world.calm, wake=flags, pace=paces)
    def restore_link(self, wake, pace):
        if wake:
            self.world.silent = False
            self.world.remote.probe()
        else:
            self.world.reconnect()
        self.go(pace)

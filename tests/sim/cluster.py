"""The same world, with two kernels on one store. Clients use either, whichever owns the session."""

from functools import partial
from itertools import count

from tests.shared_memory import MemoryCluster, MemoryNode
from tests.sim.machine import OneKernel, flags, paces
from tests.sim.rules import rule
from tests.sim.world import World

TAKEOVER_SECONDS = 10


class _Writes:
    """The cluster's store as a node sees it: at once, but with each commit reported."""

    def __init__(self, store, disk):
        self._store, self.append = store, disk.write

    def __getattr__(self, name):
        return getattr(self._store, name)


class Member(MemoryNode):
    """A node of the shared store whose trips to it go through a simulated disk."""

    def __init__(self, cluster, number, disk):
        super().__init__(cluster, number)
        cluster.nodes[number] = self
        self._disk, self._store = disk, _Writes(cluster.store, disk)

    async def _travel(self):
        await super()._travel()
        await self._disk.travel()

    async def _append(self, appends):
        return await self._disk.commit(partial(super()._append, appends))

    def post(self, node, letter):
        if not self._disk.dead:
            super().post(node, letter)

    async def aclose(self):
        if self._disk.dead:
            self.disconnect()  # So that its lease is left to run out.
        await super().aclose()


class ClusterWorld(World):
    def __init__(self, seed, **options):
        super().__init__(seed, **options)
        self.members = {}
        self._cluster = MemoryCluster(self.sim.store)
        self._numbers = count(1)
        self._faulty = set()
        self._paused = 0
        self._troubled_at = self.sim.now() - TAKEOVER_SECONDS
        self.other, self.node = self.start_node(), self.start_node()

    def start_node(self):
        made = []
        node = super().start_node(
            through=lambda disk: made.append(Member(self._cluster, next(self._numbers), disk)) or made[0]
        )
        self.members[node] = made[0]
        return node

    @property
    def nodes(self):
        return [self.node, self.other]

    def switch(self):
        self.node, self.other = self.other, self.node

    def boot(self):
        if self.node.state == "down":
            self._troubled_at = self.sim.now()
        return super().boot()

    def partition(self):
        self.members[self.node].disconnect()
        self.ledger.deposed.add(self.node)
        self._faulty.add(self.node)

    def deafen(self):
        self.members[self.node].deaf = True
        self._faulty.add(self.node)

    def mend(self):
        for node, member in self.members.items():
            if node in self._faulty:
                member.deaf = False
                member.reconnect()
                self._troubled_at = self.sim.now()
        self._faulty.clear()

    def pass_time(self, seconds, *, smoothly):
        super().pass_time(seconds, smoothly=smoothly)
        self._paused = 0 if smoothly else self._paused + seconds
        if max(seconds, self._paused) > 2 or self._troubled():
            # A node that was paused, in one jump or several, waits a whole lease before it takes over.
            self._troubled_at = self.sim.now()

    def _troubled(self):
        return self._faulty or any(node.state != "up" or node.disk.stalled for node in self.nodes)

    @property
    def calm(self):
        return not self._troubled() and self.sim.now() - self._troubled_at >= TAKEOVER_SECONDS

    def heal(self):
        self.mend()
        for _ in self.nodes:
            super().heal()
            self.switch()

    def calm_down(self):
        self.heal()
        self.sim.advance(TAKEOVER_SECONDS)

    def restore(self):
        for _ in self.nodes:
            super().restore()
            self.switch()


class TwoKernels(OneKernel):
    world_class = ClusterWorld

    def go(self, pace):
        """Each node takes two steps in turn, so that requests and faults meet owners and others alike."""
        self.turns = getattr(self, "turns", 0) + 1
        if self.turns % 2:
            self.world.switch()
        super().go(pace)

    @rule(how=("partition", "deafen"), seconds=(0, 4, 9), pace=paces)
    def isolate(self, how, seconds, pace):
        getattr(self.world, how)()
        if seconds:
            self.world.sim.advance(seconds)
        self.go(pace)

    @rule(lambda self: not self.world.calm, wait=flags, pace=paces)
    def mend(self, wait, pace):
        (self.world.calm_down if wait else self.world.mend)()
        self.go(pace)

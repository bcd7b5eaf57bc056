"""Three real nodes under load, while they and their database are killed, frozen and restarted.

TURN_KERNEL_CHAOS_ROUNDS sets how many faults there are. With `-s` it prints how long takeovers took.
"""

import contextlib
import itertools
import os
import random
import signal
import statistics
from collections import Counter, defaultdict

import pytest
import trio

import kernel
from kernel.core.fold import fold_turns
from kernel.stores.shared import LEASE_SECONDS
from kernel.testing import check_log
from tests.postgres import empty_store, shared_server
from tests.servers import TOKEN, ServerProcess
from tests.support import eventually, first, until, whole_log

ROUNDS = int(os.environ.get("TURN_KERNEL_CHAOS_ROUNDS", 4))
CLIENTS = 12


class Node(ServerProcess):
    def __init__(self, store, folder):
        super().__init__(folder, "tests.cluster.chaos_agent:agent", "--store", store)

    async def boot(self):
        self.port = 0  # A client's socket may have taken the old one.
        await trio.to_thread.run_sync(self.start)

    def connect(self, patience=30):
        return kernel.connect(self.url, token=TOKEN, patience=patience)


class Client:
    """Makes each request of a random node, and turns to another when that one is slow or gone."""

    def __init__(self, name, nodes):
        self.name, self._nodes = name, nodes
        self.acknowledged, self.seen = {}, []

    async def run(self, enough):
        for number in itertools.count():
            label = f"{self.name}/{number}"
            turn = await self._anywhere(lambda session: session.send(label, key=label))  # noqa: B023
            self.acknowledged[turn] = label
            while not isinstance(event := await self._anywhere(self._watch), kernel.TurnEnded):
                await self._anywhere(lambda session: session.answer(event.ask_id, True))
            if enough.is_set():
                return

    async def _watch(self, session):
        async with session.subscribe(after=len(self.seen)) as events:
            async for event in events:
                self.seen.append(event)
                if isinstance(event, kernel.AskOpened | kernel.TurnEnded):
                    return event

    async def _anywhere(self, request):
        while True:
            results = []
            with trio.move_on_after(2):
                try:
                    async with random.choice(self._nodes).connect(patience=0.2) as k:
                        results.append(await request(await k.session(self.name)))
                except kernel.KernelError as error:
                    assert error.code in ("kernel_closed", "unreachable"), error
                    await trio.sleep(0.05)
            if results:
                return results[0]


class Chaos:
    def __init__(self, nodes):
        self.nodes, self.takeovers = nodes, defaultdict(list)

    @contextlib.asynccontextmanager
    async def _losing(self, node, fault):
        """Park a turn on `node`. After the block, wait until another node has restarted it."""
        async with node.connect() as k:
            session = await k.session()
            await session.send(f"{session.name} stays")
            ask = await first(session, kernel.AskOpened)
        async with random.choice([other for other in self.nodes if other is not node]).connect() as k:
            session = await k.session(session.name)
            async with session.subscribe() as events:
                began = trio.current_time()
                yield
                await until(events, kernel.TurnStarted)
                self.takeovers[fault].append(trio.current_time() - began)
            await session.answer(ask.ask_id, True)
            assert (await session.wait(ask.turn_id)).status == "completed"

    async def kill(self):
        async with self._losing(node := random.choice(self.nodes), "SIGKILL"):
            node.kill()
        await node.boot()

    async def freeze(self):
        async with self._losing(node := random.choice(self.nodes), "SIGSTOP"):
            node.process.send_signal(signal.SIGSTOP)
        node.process.send_signal(signal.SIGCONT)

    async def stutter(self):
        """A freeze that ends about when the others evict the node, so that it races them for its sessions."""
        node = random.choice(self.nodes)
        node.process.send_signal(signal.SIGSTOP)
        await trio.sleep(LEASE_SECONDS + random.uniform(-1, 1))
        node.process.send_signal(signal.SIGCONT)

    async def roll(self):
        for node in self.nodes:
            async with self._losing(node, "SIGTERM"):
                node.process.terminate()
            assert await trio.to_thread.run_sync(node.process.wait) == 0
            await node.boot()

    async def restart_database(self):
        try:
            await trio.to_thread.run_sync(shared_server().crash)
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(shared_server().start)


@pytest.mark.slow
@pytest.mark.timeout(120 + 30 * ROUNDS)
async def test_nothing_acknowledged_is_lost_and_no_effect_repeats(tmp_path):
    store = empty_store()
    nodes = [Node(store, tmp_path) for _ in range(3)]
    clients, chaos, enough = [Client(f"c{n}", nodes) for n in range(CLIENTS)], Chaos(nodes), trio.Event()
    try:
        with trio.fail_after(90 + 30 * ROUNDS):
            async with trio.open_nursery() as nursery:
                for node in nodes:
                    nursery.start_soon(node.boot)
            async with trio.open_nursery() as nursery:
                for client in clients:
                    nursery.start_soon(client.run, enough)
                faults = [chaos.kill, chaos.freeze, chaos.restart_database, chaos.roll, chaos.stutter]
                for fault in itertools.islice(itertools.cycle(faults), ROUNDS):
                    target = sum(len(client.acknowledged) for client in clients) + 2 * CLIENTS
                    await eventually(lambda: sum(len(c.acknowledged) for c in clients) >= target)  # noqa: B023
                    await fault()
                    assert [node.process.poll() for node in nodes] == [None] * 3
                enough.set()
            async with nodes[0].connect() as k:
                logs = [await whole_log(await k.session(client.name)) for client in clients]
    finally:
        for node in nodes:
            node.kill()
    effects = Counter((tmp_path / "effects").read_text().splitlines())
    assert set(effects.values()) == {1}
    restarts = sum(isinstance(event, kernel.AttemptEnded) for log in logs for event in log)
    for client, log in zip(clients, logs, strict=True):
        assert list(check_log(log)) == []
        assert client.seen == log
        records = [turn.record for turn in fold_turns(log).values()]
        assert {record.id: record.input for record in records} == client.acknowledged
        for record in records:
            assert (record.status, record.text) == ("completed", "first second ")
            assert all(effects[call.args["label"]] for call in record.calls if call.status == "completed")
    output = "".join(node.log for node in nodes)
    assert shared_server().password not in output and "Traceback" not in output
    turns = sum(len(client.acknowledged) for client in clients)
    print(f"\n{ROUNDS} faults, {turns} turns, {restarts} restarts, {len(effects)} effects")
    for fault, seconds in chaos.takeovers.items():
        median, slowest = statistics.median(seconds), max(seconds)
        print(f"{len(seconds)} takeovers after {fault}: median {median:.2f} s, slowest {slowest:.2f} s")

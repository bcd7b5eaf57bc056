"""SIGKILL a real server on SQLite under load, then compare its file with what the clients were told."""

from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from itertools import count, cycle
from random import Random

import trio

import kernel
from kernel.testing import check_log
from tests import servers
from tests.soak.agent import ACTS, EFFECTS
from tests.support import whole_log

SESSIONS = 8
STORE = "soak.db"
# Far more than any wait needs, even on a loaded machine.
PATIENCE_SECONDS = 120


class Customer:
    """One session's client, and all that it was told."""

    def __init__(self, name, random):
        self.name, self.random = name, random
        self.sent = {}  # Each message's turn, by key.
        self.cancelled = {}  # Each turn's status just after its cancel was acknowledged.
        self.answers = {}
        self.approvals = set()  # Offered, whether or not they were acknowledged.
        self.seen = []
        self.records = []

    async def work(self, url, stop, task_status):
        async with kernel.connect(url, token=servers.TOKEN, patience=PATIENCE_SECONDS) as self.client:
            session = await self.client.session(self.name)
            task_status.started()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._watch, session, nursery)
                for number in count():
                    await self._converse(session, number)
                    if stop.is_set():
                        break
                # Progress: unread steering becomes turns of its own, and those must end too.
                while (last := await session.snapshot(limit=1)).status != "idle":
                    await session.wait(last.turns[0].id)
                while len(self.seen) < last.seq:
                    await trio.sleep(0.005)
                nursery.cancel_scope.cancel()

    async def _converse(self, session, number):
        random, turns = self.random, []
        for part in range(random.choice((1, 1, 2, 3))):
            key, text = f"{number}.{part}", " ".join(random.choices(ACTS, k=random.randint(1, 4)))
            policy = random.choice(("queue", "queue", "queue", "steer", "interrupt"))
            self.sent[key] = await session.send(text, key=key, if_busy=policy, metadata=key)
            turns.append(self.sent[key])
            if random.random() < 0.1:
                assert await session.send(text, key=key, metadata=key) == self.sent[key], "P9"
        if random.random() < 0.15:
            await trio.sleep(random.uniform(0, 0.05))
            await session.cancel(turn_id := random.choice(turns))
            turns_now = (await session.snapshot(limit=10)).turns
            self.cancelled.update({turn.id: turn.status for turn in turns_now if turn.id == turn_id})
        self.records += [await session.wait(turn_id) for turn_id in turns]

    async def _watch(self, session, nursery):
        async with session.subscribe(after=0) as events:
            async for event in events:
                self.seen.append(event)
                if isinstance(event, kernel.AskOpened):
                    nursery.start_soon(self._answer, session, event)

    async def _answer(self, session, ask):
        await trio.sleep(self.random.uniform(0, 0.03))
        willing = self.random.random() < 0.8
        value = willing if ask.kind == "confirmation" else {"amount": 1} if willing else None
        if value is True:
            self.approvals.add(ask.ask_id)
        with suppress(kernel.StaleAsk):
            await session.answer(ask.ask_id, value)
            assert self.answers.setdefault(ask.ask_id, value) == value, "P4: two answers were accepted"

    def compare(self, log, effects):
        """`effects` counts the runs of each call, by its tool and id."""
        assert not (violations := list(map(str, check_log(log)))), violations
        assert self.seen == log, "P9: what the subscriber saw is not what is stored"
        of = defaultdict(list)
        for event in log:
            of[type(event)].append(event)
        endings = {event.turn_id: event for event in of[kernel.TurnEnded]}
        assert {event.turn_id for event in of[kernel.TurnAccepted]} == endings.keys(), (
            "P8: a turn is stranded"
        )
        assert not (failed := [event for event in endings.values() if event.status == "failed"]), failed

        steered = {event.message_id for event in of[kernel.Steered]}
        messages = of[kernel.Steered] + [e for e in of[kernel.TurnAccepted] if e.turn_id not in steered]
        stored = sorted((event.metadata, event.turn_id) for event in messages)
        assert stored == sorted(self.sent.items()), "P6, P9: a message was lost or doubled"
        answers = {
            event.ask_id: event for event in log if isinstance(event, kernel.AskSettled | kernel.AnswerKept)
        }
        for ask_id, value in self.answers.items():
            assert answers[ask_id].outcome != "released" and answers[ask_id].value == value, f"P6: {ask_id}"
        for turn_id, status in self.cancelled.items():
            assert status == endings[turn_id].status, f"P8: {turn_id} went on after its cancel"
        calls = {event.call_id: event.status for event in of[kernel.CallEnded]}
        for record in self.records:
            assert record.status == endings[record.id].status, f"P2: {record.id}"
            assert all(calls[call.id] == call.status for call in record.calls), f"P5: {record.id}"

        approved = {ask_id for ask_id, event in answers.items() if event.outcome == "approved"}
        assert approved <= self.approvals, "P4: an ask was approved, and nobody said so"
        allowed = {event.call_id for event in of[kernel.AskOpened] if event.ask_id in approved}
        tools = {event.call_id: event for event in of[kernel.CallOpened] if event.kind == "tool"}
        # The retry of an idempotent call, even in a later turn, takes effect under the first one's id.
        effect_of = {id: opened.retry_of or id for id, opened in tools.items()}
        starts = Counter(effect_of.get(event.call_id) for event in of[kernel.CallStarted])
        ran = {id: effects.pop((tools[id].name, id), 0) for id in set(effect_of.values())}
        for id, opened in tools.items():
            name, runs = opened.name, ran[effect_of[id]]
            assert runs <= starts[effect_of[id]], f"P6: {id} ran before its start was stored"
            assert runs <= 1 or name == "look_up", f"P7: {id} ran {runs} times"
            assert runs or calls[id] != "completed", f"P7: {id} completed without running"
            assert not runs or name != "refund" or id in allowed, f"P4: {id} ran without approval"
        parts = Counter((e.turn_id, e.name, e.args["part"]) for e in tools.values())
        assert max(parts.values(), default=0) <= 1, "P7: a restart made a call again under a new id"


async def soak(directory, kills, seed):
    """Returns counts of what happened."""
    random, stop = Random(seed), trio.Event()
    customers = [Customer(f"session {n}", Random(random.random())) for n in range(SESSIONS)]
    with servers.ServerProcess(directory, "tests.soak.agent:agent", "--store", STORE) as server:
        async with trio.open_nursery() as nursery:
            for customer in customers:
                await nursery.start(customer.work, server.url, stop)
            nursery.start_soon(_read_beside, directory, stop)
            done = 0
            while done < kills:
                await _let_work(customers, random.randint(0, 600))
                assert server.process.poll() is None, server.log
                server.kill()
                done += 1
                if done < kills and random.random() < 0.25:
                    await _kill_while_booting(server, directory, random)
                    done += 1
                await trio.to_thread.run_sync(server.start)
                for customer in customers:
                    customer.client.probe()
            stop.set()
            closing = nursery.cancel_scope
            closing.relative_deadline = PATIENCE_SECONDS
        assert not closing.cancelled_caught, "P8: some turn did not end once the kills had stopped"
        assert "Traceback" not in server.log, server.log
    return await _compare(directory, customers)


async def _read_beside(directory, stop):
    """The commands that only read, over and over, whether the server is alive, dead or booting."""
    for words in cycle((["sessions", "list"], ["check"], ["sessions", "export"])):
        done = await trio.to_thread.run_sync(partial(servers.run, *words, "--store", STORE, cwd=directory))
        assert done.returncode == 0, (words, done.stdout[-2000:], done.stderr)
        if stop.is_set():
            return


async def _let_work(customers, events):
    """Counted in events, so that a slow machine gets as much done between kills as a fast one."""
    goal = events + sum(len(customer.seen) for customer in customers)
    with trio.fail_after(PATIENCE_SECONDS):
        while sum(len(customer.seen) for customer in customers) < goal:
            await trio.sleep(0.005)


async def _kill_while_booting(server, directory, random):
    """Wait until it touches the store, so that the kill lands near recovery and not among the imports."""

    def touched():
        return [(path.name, path.stat().st_mtime_ns) for path in sorted(directory.glob(f"{STORE}*"))]

    before = touched()
    server.spawn()
    with trio.move_on_after(10), suppress(FileNotFoundError):
        while touched() == before:
            await trio.sleep(0.002)
    await trio.sleep(random.uniform(0, 0.02))
    server.kill()


async def _compare(directory, customers):
    effects = Counter(tuple(line.split()) for line in (directory / EFFECTS).read_text().splitlines())
    counts = Counter(effects=effects.total())

    async def nothing_to_do(turn):
        raise AssertionError("every turn had ended")

    async with kernel.open_kernel(nothing_to_do, store=directory / STORE) as k:
        for customer in customers:
            log = await whole_log(await k.session(customer.name, create=False))
            customer.compare(log, effects)
            counts["events"] += len(log)
            counts["restarts"] += sum(isinstance(event, kernel.AttemptEnded) for event in log)
            counts.update(f"{e.status} turns" for e in log if isinstance(e, kernel.TurnEnded))
            counts.update(f"{e.status} calls" for e in log if isinstance(e, kernel.CallEnded))
    assert not effects, f"P6: these ran, and the log has no such calls: {effects}"
    return counts

"""A kernel, its clients and the ledger, with all that can be done to them."""

from itertools import count

import trio

import kernel
from kernel.core.events import DirectoryChanged
from kernel.core.rows import pack
from kernel.stores.base import Append
from kernel.testing import Simulation
from tests.sim import clients, rest
from tests.sim.agents import make_agents
from tests.sim.ledger import Ledger

SESSIONS = ("a", "b", "c")
AGENTS = {"c": "asyncio"}
ROLES = {"boss": ["manager"]}
CLOSING_ROUNDS = 200
MOST_TIMERS = 40


class World:
    out_of_reach = (kernel.KernelClosed, kernel.StoreError)
    people = (None, "ann", "boss")

    def __init__(self, seed, *, max_attempts=8, subscriber_bytes=300, **limits):
        self.sim = Simulation(seed, on_event=lambda *stored: self.ledger.stored(*stored))
        limits = kernel.Limits(subscriber_bytes=subscriber_bytes, **limits)
        self.ledger = Ledger(self.sim.now, max_attempts, limits)
        self._options = {"max_attempts": max_attempts, "limits": limits, "show_errors": True}
        self.node = None
        self.lingering = []
        self.subscribers = []
        self.requests = {}  # The cancel scope of each that is under way, and what it may be waiting for.
        self._sessions = {}
        self._marks = count()
        self._signal = None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.sim.close()

    # The kernel

    def start_node(self, **options):
        node = self.sim.boot(make_agents(self, lambda: node), **self._options, **options)
        self.ledger.booted_at[node] = self.sim.now()
        return node

    def boot(self):
        """Start a kernel if there is none, as a supervisor would."""
        if self.node is None or self.node.state == "down":
            self.node = self.start_node()
        return self.node

    def restore(self):
        """See a shutdown through, and boot."""
        if self.node.state == "stopping":
            self.sim.advance(5)
        self.boot()

    def pass_time(self, seconds, *, smoothly):
        if smoothly:
            self.sim.advance(seconds, timers=MOST_TIMERS if seconds < 60 else 10)
        else:
            self.sim.jump(seconds)

    @property
    def nodes(self):
        return [self.node]

    def intrude(self, name):
        """Append as a writer that has been replaced, which the store must refuse."""

        async def attempt():
            head = await self.sim.store.head(name)
            if head is not None and head.epoch > 1:
                rows = pack([DirectoryChanged(head.seq + 1, "/")])
                stale = Append(head.epoch - 1, head.seq, head._replace(seq=head.seq + 1), rows, {})
                self.ledger.expect(await self.sim.store.append([stale]), "P1", "a stale writer was let in")

        self.sim.start(attempt)

    # Clients

    async def session(self, node, name, who):
        if (node, name, who) not in self._sessions:
            options = {"agent": AGENTS.get(name), "principal": who, "roles": ROLES.get(who, ())}
            self._sessions[node, name, who] = await (await node.ready()).session(name, **options)
        return self._sessions[node, name, who]

    def request(self, name, function, *args, waits_for=lambda: False, who=0):
        node, scope = self.boot(), trio.CancelScope()
        self.requests[scope] = waits_for

        async def run():
            try:
                with scope:
                    await function(await self.session(node, name, self.people[who % len(self.people)]), *args)
            except self.out_of_reach as error:
                self.check_refusal(node, error)
            finally:
                del self.requests[scope]

        self.sim.start(run)
        return scope

    def check_refusal(self, node, error):
        self.ledger.expect(
            node.state != "up" or node.disk.failed, "P10", f"a healthy kernel raised {error!r}"
        )

    def client(self, name, function, *args, **options):
        self.request(name, lambda session: function(self.ledger, session, *args), **options)

    def send(self, name, text, key=None, if_busy="queue", *, who=0, at=None):
        self.client(name, clients.send, text, key, key or f"#{next(self._marks)}", if_busy, at, who=who)

    def signal(self, story, name, *, who=0, again=False):
        """Sent `again`, it has the key and the sender of the last: each sender has their own keys."""
        if not (again and self._signal):
            self._signal = story.session, clients.signal, name, f"signal{next(self._marks)}", who
        self.client(*self._signal[:-1], who=self._signal[-1])

    def cancel(self, story):
        self.client(story.session, clients.cancel, story)

    def answer(self, story, ask_id, which=0, values=clients.RIGHT, *, who=0, always=False):
        ask = story.view.asks[ask_id].opened
        value = values[ask.kind][which % len(values[ask.kind])]
        always = always and value is True and ask.purpose == "call"
        # Only the agent can judge the answer to a checked ask, and it may first have to wake.
        options = {"who": who, "waits_for": lambda: ask.checked and ask_id in story.view.open_asks}
        self.client(story.session, clients.answer, story, ask_id, value, always, **options)

    def survey(self, name):
        node = self.boot()
        self.request(name, lambda session: clients.survey(self.ledger, self.kernel_of(node)))

    def kernel_of(self, node):
        return node.kernel

    def wait(self, story):
        self.client(story.session, clients.wait, story, waits_for=lambda: not story.view.ending)

    def fork(self, story):
        node, name = self.boot(), f"fork{next(self._marks)}"

        async def fork(session):
            try:
                await clients.fork(self.ledger, session, story, name)
            except kernel.StoreError:
                if not any(each.disk.failures for each in (node, *self.nodes)):
                    raise

        self.request(story.session, fork)

    def subscribe(self, name, after, story=None):
        self.subscribers.append(clients.Subscriber(self.ledger, self.sim.logs[name], name, after, story))

    def _resubscribe(self):
        self.subscribers = [subscriber for subscriber in self.subscribers if not subscriber.done]
        if any(node.state == "up" for node in self.nodes):
            for subscriber in self.subscribers:
                if subscriber.scope not in self.requests:
                    subscriber.scope = self.request(
                        subscriber.name, subscriber.follow, waits_for=lambda: True
                    )

    def open_asks(self):
        return [(story, id) for story in self.ledger.unfinished() for id in sorted(story.view.open_asks)]

    def open_waits(self):
        return [
            (story, wait) for story in self.ledger.unfinished() for wait in story.view.open_waits.values()
        ]

    # Running

    def run(self, ticks=None):
        """Run for some ticks, or else until everything waits, and check the promises."""
        self._resubscribe()
        try:
            if ticks is None:
                self._settle()
            else:
                self.sim.tick(ticks)
        finally:
            self.ledger.verify()  # A broken promise says more than the error that followed from it.

    def _settle(self):
        self.ledger.expect(self.sim.settle(), "P10", "the kernel never comes to rest")
        for node in self.nodes:
            loud = not node.disk.failed or node.state != "up"
            self.ledger.expect(loud, "P10", "the kernel goes on after its store failed")
        if self.calm:
            self._check_at_rest()

    @property
    def calm(self):
        """Whether nothing excuses a delay."""
        return self.node.state == "up" and not self.node.disk.stalled

    def _check_at_rest(self):
        expect = self.ledger.expect
        rest.check(self.ledger)
        expect(all(waits_for() for waits_for in self.requests.values()), "P4", "a request is never answered")
        for subscriber in self.subscribers:
            if subscriber.scope in self.requests and not subscriber.stalled:
                expect(subscriber.caught_up, "P9", f"a subscriber to {subscriber.name} is left behind")

    def heal(self):
        self.boot().disk.heal()

    def finish(self):
        """Progress: once faults stop and asks are answered, every turn ends and no task is left."""
        expect = self.ledger.expect
        for subscriber in self.subscribers:
            subscriber.resume()
        for round in range(CLOSING_ROUNDS):
            self.heal()
            self.run()
            if self.calm and not (self.ledger.unfinished() or self.lingering):
                break
            asks, lingering, self.lingering = self.open_asks(), self.lingering, []
            for story, ask_id in asks:
                self.answer(story, ask_id)
            for release in lingering:
                release.set()
            for story, wait in (signals := [each for each in self.open_waits() if each[1].name]):
                self.signal(story, wait.name)
            if not (asks or lingering or signals) or not self.calm or round % 4 == 3:
                self._wait_for_work()
        else:
            expect(False, "progress", f"turns {[story.id for story in self.ledger.unfinished()]} never end")
        self.sim.advance(2)  # For agents that have swallowed a cancel.
        self.run()
        self.hang_up()
        for node in self.nodes:
            held = node.kernel._actors or node.kernel._hub.watched
            expect(not held, "progress", "an idle session is still in memory")
        self.stop()
        expect(not self.sim.tasks, "progress", f"tasks are left: {self.sim.tasks}")
        self.ledger.verify()

    def _wait_for_work(self):
        self.sim.advance(1)
        times = [wait.until for _, wait in self.open_waits() if wait.until]
        times += [story.view.accepted.due or 0 for story in self.ledger.unfinished()]
        if self.calm and (far := [time - self.sim.now() for time in times if time > self.sim.now() + 10]):
            self.pass_time(min(far), smoothly=False)

    def hang_up(self):
        self.subscribers.clear()
        for scope in self.requests:
            scope.cancel()
        self.run()

    def stop(self):
        for node in self.nodes:
            node.shut_down()
        self.sim.advance(5)

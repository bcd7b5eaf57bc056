"""One run of a simulated agent, which checks each thing that the kernel gives it against the ledger."""

from asyncio import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar

import trio

import kernel
from kernel.core.errors import leaves
from tests.sim.loops import running

current_run = ContextVar("current_run")


class Boom(Exception):
    """The one error that the agents raise on purpose."""


class Run:
    def __init__(self, world, node, turn):
        self.world, self.node, self.attempt = world, node, turn.attempt
        self.ledger = world.ledger
        self.expect = self.ledger.expect
        self.story = self.ledger.stories.get(turn.id)
        self.ending = None
        self.said, self.heard = "", []
        self.waiting = set()
        self.calling, self.tools = set(), set()  # By place, and by id.
        self.lingering = 0
        self.deaf = False  # Whether it may have swallowed the only cancel that it will get.
        self.dropped = False  # Whether it has outlived its seal. A turn that goes dormant logs none.
        self.model_failed = False
        self.replies = 0

    @property
    def live(self):
        view = self.story.view
        return self.node.state != "down" and view.live and view.attempts == self.attempt and not self.dropped

    @property
    def at_work(self):
        return any(self.story.view.calls[id].opened.name != "nesting" for id in self.tools)

    @property
    def sealed(self):
        """Whether its own kernel has stored the end of this attempt."""
        return self.story.closed_by.get(self.attempt) is self.node

    @property
    def ghost(self):
        """Whether the log may have moved on without its kernel knowing."""
        return self.node.state == "down" or self.node in self.ledger.deposed

    @contextmanager
    def as_agent(self):
        story = self.story
        counted = story is not None and story.view.attempts >= self.attempt
        self.expect(counted, "P8", f"attempt {self.attempt} runs before it is counted on disk")
        if not counted:
            raise Boom
        self.expect(self.attempt not in story.runs, "P8", f"attempt {self.attempt} of {story.id} runs twice")
        self.expect(not self.sealed, "P8", f"turn {story.id} runs after it was closed")
        story.runs[self.attempt] = self
        self.ledger.runs.append(self)
        current_run.set(self)
        try:
            with self.guard():
                yield
            self.ending = "completed"
        except Exception:
            self.ending = "failed"
            raise
        finally:
            self.ledger.runs.remove(self)

    @contextmanager
    def guard(self):
        """Report what the kernel had no reason to raise."""
        try:
            yield
        except BaseException as error:
            expected = (Boom, trio.Cancelled, CancelledError, kernel.TurnClosed, GeneratorExit)
            script = self.story.view.accepted.input
            if self.attempt > 1 and script.startswith("race"):
                expected += (kernel.OutcomeUnknown,)  # The winner may have done nothing that a log can hold.
            if script.count("inbox") + script.count("forgetful") > 1 and not script.startswith("series"):
                expected += (kernel.KeyConflict,)
            if self.node.state != "up" or self.node.disk.failed:
                expected += (kernel.StoreError, kernel.KernelClosed)
            for leaf in leaves(error):
                self.expect(isinstance(leaf, expected), "P10", f"the agent was given {leaf!r}")
            raise

    @contextmanager
    def as_tool(self, place, *, idempotent=False, gated=False, times=1, threaded=False):
        """A tool's effect happens here. Yields a value that no other run of any tool gives."""
        key, story = kernel.current_call().id, self.story
        # A retry may be a call of its own, with the idempotency key of the one that it follows.
        id = max((id for id, call in story.view.calls.items() if call.opened.retry_of == key), default=key)
        call, earlier = story.view.calls.get(id), story.effects[place]
        self.expect(not self.sealed, "P3", f"call {id} starts after its turn was closed")
        # One that is idempotent may have slept with its turn, and so run again from the same start.
        stored = call is not None and call.starts > (0 if idempotent else earlier.count(id))
        self.expect(stored, "P6", f"call {id} runs before its start is on disk")
        if stored and self.node.state != "down" and not threaded:
            self.expect(call.status == "running", "P3", f"call {id} runs when it is {call.status}")
        approved = any(
            ask.outcome == "approved" for ask in story.asks(call_id=id) if "Run " in ask.opened.prompt
        )
        self.expect(
            approved or not gated or call.opened.name in story.allowed,
            "P4",
            f"call {id} runs without approval",
        )
        if idempotent:
            first = story.memory.setdefault(f"key of {place}", key)
            self.expect(first == key, "P7", f"the call at {place} is retried under a new id")
        else:
            self.expect(id not in earlier, "P7", f"call {id} runs a second time")
            unknown = any(story.view.calls[other].status == "interrupted" for other in earlier)
            self.expect(approved or not unknown, "P7", f"call {id} repeats one whose outcome is unknown")
            doubted = any(
                (old.name, old.args) == (call.opened.name, call.opened.args) for old in story.doubts
            )
            self.expect(
                approved or earlier or not doubted, "P7", f"call {id} repeats an earlier turn's, unasked"
            )
            story.unapproved[place] += not unknown
            self.expect(story.unapproved[place] <= times, "P7", f"call {id} repeats a finished one")
        earlier.append(id)
        self.tools.add(id)
        try:
            with self.guard():
                yield f"{id} {earlier.count(id)}"
        finally:
            self.tools.discard(id)

    async def call(self, turn, tool, place, **options):
        """The tool's result, or the error that stands for how the call ended."""
        story = self.story
        try:
            self.calling.add(place)
            result = await turn.call(tool, {"place": place}, **options)
        except kernel.ToolDenied as error:
            ids = [id for id, call in story.view.calls.items() if call.opened.args == {"place": place}]
            refused = any(
                ask.outcome in ("denied", "expired") for id in ids for ask in story.asks(call_id=id)
            )
            self.expect(refused, "P4", f"the call at {place} was denied, and nobody denied it")
            return error
        except (kernel.ToolFailed, kernel.OutcomeUnknown) as error:
            return error
        finally:
            self.calling.discard(place)
        id, number = result.split()[:2]
        true = story.effects[place].count(id) == int(number) or self.ledger.deposed
        self.expect(true, "P7", f"the call at {place} gave {result[:40]!r}, which is not its result")
        return result

    async def confirm(self, turn, place, **options):
        with self._waiting_on(place):
            approved = await turn.confirm(place, **options)
        self._settled(place, ("approved",) if approved else ("denied", "expired"), approved)

    async def ask(self, turn, place, cls, **options):
        try:
            with self._waiting_on(place):
                answer = await turn.ask(place, cls, **options)
        except kernel.AskDeclined:
            return self._settled(place, ("declined",), None)
        except kernel.AskExpired:
            return self._settled(place, ("expired",), None)
        self._settled(place, ("answered",), answer)
        return answer

    async def sleep(self, turn, place, seconds):
        due = self.story.memory.setdefault(place, self.ledger.now() + seconds)
        with self._waiting_on(place):
            await turn.sleep(seconds)
        self.expect(self.ledger.now() + 0.002 >= due, "P11", f"the sleep at {place} ends early")

    async def wait_for(self, turn, place, **options):
        try:
            with self._waiting_on(place):
                value = await turn.wait_for(place, **options)
        except kernel.WaitExpired:
            value = None
        else:
            sent = self.story.signals.get(value)
            self.expect(
                sent and sent.name == place, "P11", f"{place} took {value!r}, which was not sent to it"
            )
        self.remember(place, value)

    @contextmanager
    def _waiting_on(self, prompt):
        self.waiting.add(prompt)
        try:
            yield
        finally:
            self.waiting.discard(prompt)

    def _settled(self, place, outcomes, value):
        stored = [ask.outcome for ask in self.story.asks(prompt=place)]
        true = len(stored) == 1 and stored[0] in outcomes
        self.expect(true, "P4", f"the agent took ask {place} as {outcomes[0]}, and the log has {stored}")
        self.remember(place, (outcomes, value))

    def remember(self, place, value):
        first = self.story.memory.setdefault(place, value)
        self.expect(first == value, "P7", f"{place} was {first!r:.80}, and on replay {value!r:.80}")

    async def say(self, turn, text):
        if turn.slice is None and self.said is not None:
            self.said += text
        await turn.say(text)

    async def linger(self):
        """Ignore cancellation until the machine says otherwise."""
        release = running().Event()
        self.world.lingering.append(release)
        self.lingering += 1
        await running().outlast(release)
        self.lingering -= 1

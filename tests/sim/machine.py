"""The state machine. Hypothesis draws the rules, their arguments, and how far the kernel runs after each."""

import sys
from random import Random

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from kernel.testing.search import BATCH
from tests.sim import clients
from tests.sim.agents import ACTS, SHAPES
from tests.sim.world import SESSIONS, World

PART_STEPS = 5000
STEPS_PER_EXAMPLE = 80

# None settles. Settling after every rule would hide the races.
paces = st.sampled_from((None, None, None, None, 0, 0, 1, 2, 3, 5, 8, 13))
picks = st.integers(0, 11)
sessions = st.sampled_from((SESSIONS[0], *SESSIONS))
policies = st.sampled_from(("queue", "interrupt", "steer", "reject"))
moments = st.sampled_from(("before", "after"))
scripts = st.builds(
    lambda shape, acts: " ".join([shape, *acts]),
    st.sampled_from(["series", *SHAPES, "assistant"]),
    st.lists(st.sampled_from([*ACTS, "lingering", "lingering", "confirm", "inbox"]), min_size=1, max_size=3),
)


def recent(items, pick):
    return items[-1 - pick % len(items)]


class OneKernel(RuleBasedStateMachine):
    world_class = World
    steps = 0

    def __init__(self):
        super().__init__()
        self.world = None
        self.sent = []
        self._handling = sys.exception()

    @initialize(
        max_attempts=st.sampled_from((8, 8, 8, 2, 1)),
        first=st.lists(scripts, min_size=1, max_size=len(SESSIONS)),
        seed=st.integers(0, 99),
    )
    def begin(self, max_attempts, first, seed):
        hypothesis.assume(seed)  # Each batch would open with the simplest example: one rule, over and over.
        self.world = self.world_class(seed, max_attempts=max_attempts)
        self.ledger = self.world.ledger
        for name, script in zip(SESSIONS, first, strict=False):
            self.send(name, script, "queue", 0)
        self.go(None)

    def go(self, pace):
        OneKernel.steps += 1
        self.world.run(pace)

    def teardown(self):
        if self.world is not None:
            with self.world.sim:
                if sys.exception() is self._handling:  # No step has failed.
                    self.world.finish()

    def send(self, name, script, if_busy, pick):
        key = None if pick % 3 == 2 else f"key{len(self.sent)}"
        self.sent.append((name, script, key))
        self.world.send(name, script, key, if_busy)

    # Clients

    @rule(name=sessions, script=scripts, if_busy=policies, pick=picks, pace=paces)
    def send_new(self, name, script, if_busy, pick, pace):
        self.send(name, script, if_busy, pick)
        self.go(pace)

    @precondition(lambda self: len(self.ledger.unfinished()) < 2)
    @rule(name=sessions, script=scripts, pace=paces)
    def keep_busy(self, name, script, pace):
        self.send(name, script, "queue", 0)
        self.go(pace)

    @rule(pick=picks, other_text=st.booleans(), if_busy=policies, pace=paces)
    def send_again(self, pick, other_text, if_busy, pace):
        name, script, key = recent(self.sent, pick // 2)
        self.world.send(name, script + " talk" * other_text, key, if_busy)
        self.go(pace)

    @precondition(lambda self: self.ledger.stories)
    @rule(pick=picks, pace=paces)
    def cancel(self, pick, pace):
        """A turn that is running or queued, or now and then one that may be long over."""
        stories = (pick < 9 and self.ledger.unfinished()) or list(self.ledger.stories.values())
        self.world.cancel(stories[pick % len(stories)])
        self.go(pace)

    @precondition(lambda self: self.ledger.runs)
    @rule(script=scripts, pick=picks, pace=paces)
    def stop_and_ask_again(self, script, pick, pace):
        """Above all, a turn that will linger."""
        runs = [run for run in self.ledger.runs if run.lingering and run.live] or self.ledger.runs
        story = recent(runs, pick).story
        self.send(story.session, script + " confirm" * (pick % 2), "queue", pick)
        self.world.cancel(story)
        self.go(pace)

    @precondition(lambda self: self.world.open_asks())
    @rule(pick=picks, which=st.sampled_from((0, 0, 1, 2)), pace=paces)
    def answer(self, pick, which, pace):
        self.world.answer(*recent(self.world.open_asks(), pick), which)
        self.go(pace)

    @precondition(lambda self: self.world.open_asks())
    @rule(pick=picks, ticks=st.integers(0, 6), pace=paces)
    def approve_and_cancel(self, pick, ticks, pace):
        story, ask_id = recent(self.world.open_asks(), pick)
        self.world.answer(story, ask_id)
        self.world.run(ticks)
        self.world.cancel(story)
        self.go(pace)

    @precondition(lambda self: self.ledger.asks)
    @rule(pick=picks, which=st.integers(0, 2), valid=st.booleans(), pace=paces)
    def answer_anything(self, pick, which, valid, pace):
        """Invalid answers, stale ones, repeats, and those given between attempts."""
        values = clients.RIGHT if valid else clients.INVALID
        self.world.answer(*recent(self.ledger.asks, pick // 3), which, values)
        self.go(pace)

    @rule(
        name=sessions,
        what=st.sampled_from(("look", "wait", "misbehave", "fork", "intrude", "hang up")),
        pick=picks,
        pace=paces,
    )
    def visit(self, name, what, pick, pace):
        stories = list(self.ledger.stories.values())
        if what in ("look", "misbehave"):
            self.world.client(name, getattr(clients, what), pick)
        elif what == "intrude":
            self.world.intrude(name)
        elif what == "hang up" and self.world.requests:
            recent(list(self.world.requests), pick // 4).cancel()
        elif what in ("wait", "fork") and stories:
            getattr(self.world, what)(recent(stories, pick))
        self.go(pace)

    @rule(
        name=sessions,
        what=st.sampled_from(("all", "turn", "stall", "resume", "drop", "nudge")),
        pick=picks,
        pace=paces,
    )
    def watch(self, name, what, pick, pace):
        world, stories = self.world, list(self.ledger.stories.values())
        if what == "turn" and stories and len(world.subscribers) < 4:
            story = recent(stories, pick // 2)
            world.subscribe(story.session, 0, story)
        elif not world.subscribers or (what == "all" and len(world.subscribers) < 4):
            world.subscribe(name, max(0, len(world.sim.logs[name]) - pick))
        elif what in ("stall", "resume", "nudge"):
            getattr(recent(world.subscribers, pick), what)()
        elif scope := recent(world.subscribers, pick).scope:
            scope.cancel()
        self.go(pace)

    # The world

    @rule(seconds=st.sampled_from((0.05, 0.3, 0.5, 1, 1, 1, 2, 2, 5, 301, 25 * 3600)), pace=paces)
    def pass_time(self, seconds, pace):
        """Unless it settles, the timers all fall due at once."""
        self.world.pass_time(seconds, smoothly=pace is None)
        self.go(pace)

    @precondition(lambda self: self.world.lingering)
    @rule(pick=picks, pace=paces)
    def release_lingering_tool(self, pick, pace):
        self.world.lingering.pop(pick % len(self.world.lingering)).set()
        self.go(pace)

    @rule(
        fault=st.sampled_from(("stall", "crash", "stall", "crash", "fail")),
        moment=moments,
        skip=st.integers(0, 4),
    )
    def plan_fault(self, fault, moment, skip):
        """With no kernel up, this boots one, and so the fault strikes during recovery."""
        self.world.boot().disk.plan(fault, moment, skip=skip)
        self.go(0)

    @precondition(lambda self: any(node.disk.stalled for node in self.world.nodes))
    @rule(pace=paces)
    def resume_commit(self, pace):
        for node in self.world.nodes:
            node.disk.resume()
        self.go(pace)

    @rule(how=st.sampled_from(("crash", "shut_down")), reboot=st.booleans(), pace=paces)
    def stop(self, how, reboot, pace):
        getattr(self.world.boot(), how)()
        if reboot:
            self.world.boot()
        self.go(pace)

    @precondition(lambda self: any(node.state in ("stopping", "down") for node in self.world.nodes))
    @rule(pace=paces)
    def boot(self, pace):
        self.world.restore()
        self.go(pace)


def explore(machine, *, steps, seed, shrink=True):
    """Run a machine for at least that many steps, and return how many it took."""
    settings = hypothesis.settings(
        max_examples=BATCH,
        stateful_step_count=STEPS_PER_EXAMPLE,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate] + [hypothesis.Phase.shrink] * shrink,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    before, seeds = OneKernel.steps, Random(seed)
    while OneKernel.steps - before < steps:
        factory = hypothesis.seed(seeds.getrandbits(64))(lambda: machine())
        run_state_machine_as_test(factory, settings=settings)
    return OneKernel.steps - before

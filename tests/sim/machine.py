"""The state machine. Its rules, their arguments, and how far the kernel runs after each are all drawn."""

from tests.sim import clients
from tests.sim.agents import ACTS, SHAPES
from tests.sim.rules import Made, rule
from tests.sim.world import SESSIONS, World

# None settles. Settling after every rule would hide the races.
paces = (None, None, None, None, 0, 0, 1, 2, 3, 5, 8, 13)
picks = range(12)
flags = (False, True)
sessions = (SESSIONS[0], *SESSIONS)
policies = ("queue", "interrupt", "steer", "reject")
moments = ("before", "after")
acts = (*ACTS, "lingering", "lingering", "confirm", "inbox", "nap", "hook")
scripts = Made(
    lambda shape, count, *names: " ".join([shape, *names[:count]]),
    (("series", "series", *SHAPES, "assistant"), (1, 2, 3), acts, acts, acts),
)


def recent(items, pick):
    return items[-1 - pick % len(items)]


class OneKernel:
    world_class = World

    def __init__(self):
        self.world = None
        self.sent, self.story = [], []

    @rule(
        max_attempts=(8, 8, 8, 2, 1),
        dormant_seconds=(60, 1, 0),
        caps=((100, 100), (100, 100), (2, 1), (1, 1)),
        first=Made(lambda count, *first: first[:count], ((1, 2, 3), scripts, scripts, scripts)),
        seed=range(100),
    )
    def begin(self, max_attempts, dormant_seconds, caps, first, seed):
        limits = {"running_turns": caps[0], "running_turns_per_principal": caps[1]}
        self.world = self.world_class(
            seed, max_attempts=max_attempts, dormant_seconds=dormant_seconds, **limits
        )
        self.ledger = self.world.ledger
        self.ledger.story = self.story
        for name, script in zip(SESSIONS, first, strict=False):
            self.send(name, script, "queue", 0)
        self.go(None)

    def go(self, pace):
        self.world.run(pace)

    def end(self, *, failed):
        if self.world is not None:
            with self.world:
                if not failed:
                    self.world.finish()

    def send(self, name, script, if_busy, pick, **options):
        key = None if pick % 3 == 2 else f"key{len(self.sent)}"
        self.sent.append((name, script, key))
        self.world.send(name, script, key, if_busy, who=pick // 4, **options)

    # Clients

    @rule(name=sessions, script=scripts, if_busy=policies, pick=picks, pace=paces)
    def send_new(self, name, script, if_busy, pick, pace):
        self.send(name, script, if_busy, pick)
        self.go(pace)

    @rule(lambda self: len(self.ledger.unfinished()) < 2, name=sessions, script=scripts, pace=paces)
    def keep_busy(self, name, script, pace):
        self.send(name, script, "queue", 0)
        self.go(pace)

    @rule(name=sessions, script=scripts, delay=(-5, 0.5, 2, 300, 30 * 3600), pick=picks, pace=paces)
    def schedule(self, name, script, delay, pick, pace):
        self.send(name, script, "queue", pick, at=self.world.sim.now() + delay)
        self.go(pace)

    @rule(
        lambda self: self.ledger.unfinished(), pick=picks, who=(0, 0, 1, 2), again=(*flags, False), pace=paces
    )
    def signal(self, pick, who, again, pace):
        """For a wait that is open, is yet to come, is over or is in no script."""
        waits = [(story, wait.name) for story, wait in self.world.open_waits() if wait.name]
        story = recent(self.ledger.unfinished(), pick)
        names = [f"{name}-{n}" for n, name in enumerate(story.view.accepted.input.split()[1:])]
        story, name = recent(waits, pick) if waits and pick < 9 else (story, recent(names or ["x"], pick))
        self.world.signal(story, name, who=who, again=again)
        self.go(pace)

    @rule(lambda self: self.ledger.stories, pick=picks, pace=paces)
    def rewind(self, pick, pace):
        stories = list(self.ledger.stories.values())
        story = recent(
            [each for each in stories if not self.ledger.checkers[each.session].turns] or stories, pick
        )
        self.world.client(story.session, clients.rewind, story)
        self.go(pace)

    @rule(pick=picks, other_text=flags, if_busy=policies, pace=paces)
    def send_again(self, pick, other_text, if_busy, pace):
        name, script, key = recent(self.sent, pick // 2)
        self.world.send(name, script + " talk" * other_text, key, if_busy)
        self.go(pace)

    @rule(lambda self: self.ledger.stories, pick=picks, pace=paces)
    def cancel(self, pick, pace):
        """A turn that is running or queued, or now and then one that may be long over."""
        stories = (pick < 9 and self.ledger.unfinished()) or list(self.ledger.stories.values())
        self.world.cancel(stories[pick % len(stories)])
        self.go(pace)

    @rule(lambda self: self.ledger.runs, script=scripts, pick=picks, pace=paces)
    def stop_and_ask_again(self, script, pick, pace):
        """Above all, a turn that will linger."""
        runs = [run for run in self.ledger.runs if run.lingering and run.live] or self.ledger.runs
        story = recent(runs, pick).story
        self.send(story.session, script + " confirm" * (pick % 2), "queue", pick)
        self.world.cancel(story)
        self.go(pace)

    @rule(lambda self: self.world.open_asks(), pick=picks, which=(0, 0, 1, 2), who=(0, 0, 1, 2), pace=paces)
    def answer(self, pick, which, who, pace):
        self.world.answer(*recent(self.world.open_asks(), pick), which, who=who, always=pick % 4 == 3)
        self.go(pace)

    @rule(lambda self: self.world.open_asks(), pick=picks, ticks=range(7), pace=paces)
    def approve_and_cancel(self, pick, ticks, pace):
        story, ask_id = recent(self.world.open_asks(), pick)
        self.world.answer(story, ask_id)
        self.world.run(ticks)
        self.world.cancel(story)
        self.go(pace)

    @rule(lambda self: self.ledger.asks, pick=picks, which=range(3), valid=flags, pace=paces)
    def answer_anything(self, pick, which, valid, pace):
        """Invalid answers, stale ones, repeats, and those given between attempts."""
        values = clients.RIGHT if valid else clients.INVALID
        self.world.answer(*recent(self.ledger.asks, pick // 3), which, values)
        self.go(pace)

    @rule(
        name=sessions,
        what=("look", "wait", "misbehave", "revoke", "fork", "survey", "intrude", "hang up"),
        pick=picks,
        pace=paces,
    )
    def visit(self, name, what, pick, pace):
        stories = list(self.ledger.stories.values())
        if what in ("look", "misbehave", "revoke"):
            self.world.client(name, getattr(clients, what), pick)
        elif what in ("survey", "intrude"):
            getattr(self.world, what)(name)
        elif what == "hang up" and self.world.requests:
            recent(list(self.world.requests), pick // 4).cancel()
        elif what in ("wait", "fork") and stories:
            getattr(self.world, what)(recent(stories, pick))
        self.go(pace)

    @rule(
        name=sessions,
        what=("all", "turn", "stall", "resume", "drop", "nudge"),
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

    @rule(seconds=(0.05, 0.3, 0.5, 1, 1, 1, 2, 2, 5, 301, 25 * 3600), pace=paces)
    def pass_time(self, seconds, pace):
        """Unless it settles, the timers all fall due at once."""
        self.world.pass_time(seconds, smoothly=pace is None)
        self.go(pace)

    @rule(lambda self: self.world.lingering, pick=picks, pace=paces)
    def release_lingering_tool(self, pick, pace):
        self.world.lingering.pop(pick % len(self.world.lingering)).set()
        self.go(pace)

    @rule(
        fault=("stall", "crash", "stall", "crash", "fail"),
        moment=moments,
        skip=range(5),
    )
    def plan_fault(self, fault, moment, skip):
        """With no kernel up, this boots one, and so the fault strikes during recovery."""
        self.world.boot().disk.plan(fault, moment, skip=skip)
        self.go(0)

    @rule(lambda self: any(node.disk.stalled for node in self.world.nodes), pace=paces)
    def resume_commit(self, pace):
        for node in self.world.nodes:
            node.disk.resume()
        self.go(pace)

    @rule(how=("crash", "shut_down"), reboot=flags, pace=paces)
    def stop(self, how, reboot, pace):
        getattr(self.world.boot(), how)()
        if reboot:
            self.world.boot()
        self.go(pace)

    @rule(lambda self: any(node.state in ("stopping", "down") for node in self.world.nodes), pace=paces)
    def boot(self, pace):
        self.world.restore()
        self.go(pace)

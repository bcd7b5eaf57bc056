"""An agent's own cancels land at any tick, and crashes at any commit."""

from contextlib import suppress
from functools import partial
from itertools import combinations
from random import Random

import pytest

import kernel
from kernel.core.events import AnswerKept
from kernel.testing import Simulation, check_log
from tests.sim.impatient import Impatient

SEEDS = 150


async def unless_too_late(command, *args):
    with suppress(kernel.KernelError):
        await command(*args)


def play(seed):
    """The agent, the log, and how much of the log was stored when each attempt was cut off."""
    random, stored = Random(seed), {}
    agent, crashes, steering = Impatient(random), random.randint(0, 4), ["m1", "m2", "m3"]

    def boot():
        node = sim.boot(agent, limits=kernel.Limits(stalled_attempts=9))
        return node, sim.run(sim.run(node.ready).session, "s")

    def plan():
        if crashes:
            node.disk.plan("crash", random.choice(["before", "after"]), skip=random.randint(0, 14))

    with Simulation(seed) as sim:
        (node, session), log, read, asks = boot(), sim.logs["s"], 0, {}
        sim.run(session.send, "go")
        plan()
        for _ in range(20_000):
            sim.tick()
            for event in log[read:]:
                match event:
                    case kernel.AskOpened():
                        asks[event.ask_id] = event
                    case kernel.AskSettled():
                        del asks[event.ask_id]
                    case kernel.TurnEnded():
                        assert event.status == "completed", event
                        return agent, list(log), stored
            read = len(log)
            if node.state == "down":
                stored = dict.fromkeys(agent.handed, len(log)) | stored
                (node, session), crashes = boot(), crashes - 1
                plan()
            elif asks and random.random() < 0.3:
                ask = random.choice(list(asks.values()))
                if ask.prompt == "Done?" and crashes:
                    node.crash()
                else:
                    answer = random.random() < 0.75 if ask.kind == "confirmation" else next(agent.numbers)
                    sim.start(unless_too_late, session.answer, ask.ask_id, answer)
            elif steering and random.random() < 0.04:
                send = partial(session.send, if_busy="steer")
                sim.start(unless_too_late, send, steering.pop())
    raise AssertionError("the turn hangs")


def check(agent, log, stored):
    assert not list(check_log(log))
    prompts = {event.ask_id: event.prompt for event in log if isinstance(event, kernel.AskOpened)}
    answers = [event for event in log if isinstance(event, kernel.AskSettled | AnswerKept)]
    approved = [prompts[event.ask_id] for event in answers if event.outcome == "approved"]
    for name, times in agent.effects.items():
        repeats = sum(prompt.startswith(f"Run {name} ") and "cut off" in prompt for prompt in approved)
        assert times <= agent.allowed[name] + repeats, f"{name} took effect again without approval"
        assert times or len(agent.call_ids[name]) <= agent.allowed[name], f"{name} was retried under a new id"
    for early, late in combinations(sorted(agent.handed), 2):
        durable = [value for seq, value in agent.handed[early] if seq <= stored[early]]
        for value, (_, replayed) in zip(durable, agent.handed[late], strict=False):
            assert replayed == value, f"attempt {late} was handed what attempt {early} was not"


@pytest.mark.parametrize("part", range(4))
def test_a_retry_repeats_no_effect_and_a_replay_gets_the_same_values(part):
    for seed in range(part * SEEDS, (part + 1) * SEEDS):
        try:
            check(*play(seed))
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise

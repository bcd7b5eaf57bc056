"""A machine's rules, drawn either by Hypothesis, which shrinks, or by dice, which are faster."""

import sys
from collections.abc import Callable
from inspect import getmembers
from random import Random
from typing import NamedTuple

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st

from kernel.testing.search import BATCH

STEPS_PER_EXAMPLE = 80


class Made(NamedTuple):
    """A value that `function` makes of some choices. Any other choice is a sequence to pick from."""

    function: Callable
    choices: tuple


def rule(when=None, **choices):
    def mark(function):
        function.when, function.choices = when, choices
        return function

    return mark


def _rules(cls):
    return {name: member for name, member in getmembers(cls) if hasattr(member, "choices")}


def roll(random, choice):
    if isinstance(choice, Made):
        return choice.function(*(roll(random, part) for part in choice.choices))
    return random.choice(choice)


def walk(cls, *, steps, seed):
    """Run a machine by dice for at least that many steps, and return how many it took."""
    seeds, taken = Random(seed), 0
    while taken < steps:
        taken += example(cls, seeds.getrandbits(40))
    return taken


def example(cls, seed, machine=None):
    """Each example favours its own few rules, since some faults need a run of the same ones."""
    random, machine, rules = Random(seed), machine or cls(), _rules(cls)
    function = rules.pop("begin")
    weights = {function: random.choice((0.2, 1, 1, 4)) for function in rules.values()}
    failed = True
    try:
        for _ in range(STEPS_PER_EXAMPLE):
            arguments = {name: roll(random, choice) for name, choice in function.choices.items()}
            machine.story.append(f"{function.__name__} {arguments}")
            function(machine, **arguments)
            possible = [each for each in weights if each.when is None or each.when(machine)]
            (function,) = random.choices(possible, [weights[each] for each in possible])
        failed = False
        machine.end(failed=False)
    except Exception as error:
        error.add_note(f"Replay this with --machine {cls.__name__} --example {seed}")
        raise
    finally:
        if failed:
            machine.end(failed=True)
    return STEPS_PER_EXAMPLE


def _strategy(choice):
    if isinstance(choice, Made):
        return st.builds(choice.function, *map(_strategy, choice.choices))
    return st.sampled_from(choice)


def explore(cls, *, steps, seed, shrink=True):
    """Run a machine by Hypothesis for at least that many steps, and return how many it took."""
    taken = 0

    def __init__(self):
        stateful.RuleBasedStateMachine.__init__(self)
        self.machine, self.handling = cls(), sys.exception()

    def teardown(self):
        self.machine.end(failed=sys.exception() is not self.handling)

    def adapt(name, function):
        def step(self, **arguments):
            nonlocal taken
            # Each batch would open with the simplest example: one rule, over and over.
            hypothesis.assume(arguments.get("seed", True))
            taken += 1
            function(self.machine, **arguments)

        step.__name__ = name
        strategies = {name: _strategy(choice) for name, choice in function.choices.items()}
        if name == "begin":
            return stateful.initialize(**strategies)(step)
        step = stateful.rule(**strategies)(step)
        return (
            stateful.precondition(lambda self: function.when(self.machine))(step) if function.when else step
        )

    members = {name: adapt(name, function) for name, function in _rules(cls).items()}
    members |= {"__init__": __init__, "teardown": teardown}
    machine = type(cls.__name__, (stateful.RuleBasedStateMachine,), members)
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
    seeds = Random(seed)
    while taken < steps:
        factory = hypothesis.seed(seeds.getrandbits(64))(lambda: machine())
        stateful.run_state_machine_as_test(factory, settings=settings)
    return taken

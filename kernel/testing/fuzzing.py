"""Fuzzing a user's agent."""

import secrets
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from inspect import iscoroutinefunction

from ..aio import Side
from ..core import values
from ..core.errors import InvalidInput, MissingExtra
from ..core.limits import Limits
from ..core.values import Json
from .trial import Setup, Trial


def fuzz(
    setup: Setup,
    *,
    inputs: Iterable[str],
    examples: int = 200,
    seed: int | None = None,
    answers: Iterable[Json] = (),
    signals: Mapping[str, Json] | None = None,
    upgrade_to: Setup | None = None,
    loop: Side = "trio",
) -> None:
    """Run an agent through answers, cancels, crashes, restarts and wakes, calling `check()` after each step.

    `setup()` gives a fresh `(agent, check)` for each example, in which each of `inputs` is sent once. If
    `check` raises, so does this, with a note of the fewest steps that cause it and of the seed.
    `answers` are for asks whose rules a schema does not show; each is tried wherever it fits the schema.
    `signals` gives the value to send for each name that the agent waits for; any other gets None.
    `upgrade_to` is the `setup` of newer code, which takes over at a restart. `loop` is the agent's.
    """
    __tracebackhide__ = True
    if find_spec("hypothesis") is None:
        raise MissingExtra.named("testing")
    from .search import Search

    if isinstance(inputs, str):
        raise InvalidInput("inputs must be a list of messages, not one string")
    if isinstance(answers, str | dict):
        raise InvalidInput("answers must be a list of answers, not one answer")
    if not isinstance(signals, Mapping | None):
        raise InvalidInput("signals must be a dict, from each signal's name to its value")
    if not callable(upgrade_to or setup) or iscoroutinefunction(upgrade_to):
        raise InvalidInput("upgrade_to must be a function like setup, which returns (agent, check)")
    limits = Limits()
    sent = values.copy(dict(signals or {}), "signals", limits.argument_bytes)
    texts = [values.check_text(text, "an input", limits.input_bytes) for text in inputs]
    samples = [values.copy(answer, "an answer", limits.argument_bytes) for answer in answers]
    if not texts or not values.check_count(examples, "examples"):
        raise InvalidInput("fuzz needs at least one input and one example")
    seed = secrets.randbelow(10**9) if seed is None else values.check_count(seed, "the seed")
    Search(Trial(setup, upgrade_to, texts, sent, loop, seed), samples).run(examples)

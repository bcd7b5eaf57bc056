"""Fuzzing a user's agent."""

import secrets
from collections.abc import Iterable
from importlib.util import find_spec

from ..core import values
from ..core.errors import InvalidInput, MissingExtra
from ..core.limits import Limits
from ..core.values import Json
from .example import Setup


def fuzz(
    setup: Setup,
    *,
    inputs: Iterable[str],
    examples: int = 200,
    seed: int | None = None,
    answers: Iterable[Json] = (),
) -> None:
    """Run an agent through answers, cancels, crashes and restarts, calling `check()` after each step.

    `setup()` gives a fresh `(agent, check)` for each example, in which each of `inputs` is sent once. If
    `check` raises, so does this, with a note of the fewest steps that cause it and of the seed.
    `answers` are for asks whose rules a schema does not show; each is tried wherever it fits the schema.
    """
    __tracebackhide__ = True
    if find_spec("hypothesis") is None:
        raise MissingExtra.named("testing")
    from .search import Search

    if isinstance(inputs, str):
        raise InvalidInput("inputs must be a list of messages, not one string")
    if isinstance(answers, str | dict):
        raise InvalidInput("answers must be a list of answers, not one answer")
    limits = Limits()
    texts = [values.check_text(text, "an input", limits.input_bytes) for text in inputs]
    samples = [values.copy(answer, "an answer", limits.argument_bytes) for answer in answers]
    if not texts or not values.check_count(examples, "examples"):
        raise InvalidInput("fuzz needs at least one input and one example")
    seed = secrets.randbelow(10**9) if seed is None else values.check_count(seed, "the seed")
    Search(setup, texts, samples, seed).run(examples)

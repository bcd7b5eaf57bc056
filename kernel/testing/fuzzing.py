"""Fuzzing a user's agent."""

import secrets
from collections.abc import Callable, Iterable
from importlib.util import find_spec

from ..core.errors import InvalidInput, MissingExtra
from ..core.limits import Limits
from ..core.values import check_count, check_text
from ..runtime.turn import Agent

Setup = Callable[[], tuple[Agent, Callable[[], object]]]


def fuzz(setup: Setup, *, inputs: Iterable[str], examples: int = 200, seed: int | None = None) -> None:
    """Run an agent through answers, cancels, crashes and restarts, calling `check()` after each step.

    `setup()` gives a fresh `(agent, check)` for each example, in which each of `inputs` is sent once. If
    `check` raises, so does this, with a note of the fewest steps that cause it and of the seed.
    """
    __tracebackhide__ = True
    if find_spec("hypothesis") is None:
        raise MissingExtra.named("testing")
    from .search import search

    if isinstance(inputs, str):
        raise InvalidInput("inputs must be a list of messages, not one string")
    texts = [check_text(text, "an input", Limits().input_bytes) for text in inputs]
    if not texts or not check_count(examples, "examples"):
        raise InvalidInput("fuzz needs at least one input and one example")
    search(
        setup, texts, examples, secrets.randbelow(10**9) if seed is None else check_count(seed, "the seed")
    )

"""Helpers that tests in several folders share."""

import os

import pytest
import trio


def require(found, what):
    """Skip without an outside program, unless the run is meant to be complete."""
    if not found:
        if os.environ.get("TURN_KERNEL_REQUIRE_ALL"):
            pytest.fail(f"{what} is missing")
        pytest.skip(f"{what} is missing")
    return found


async def until(events, kind, **fields):
    """The next event of this class that has these fields."""
    async for event in events:
        if isinstance(event, kind) and all(getattr(event, name) == value for name, value in fields.items()):
            return event
    raise AssertionError(f"the subscription ended with no {kind.__name__} {fields}")


async def first(session, kind, **fields):
    """The first such event in the session's log, waiting for it if need be."""
    async with session.subscribe(after=0) as events:
        return await until(events, kind, **fields)


async def whole_log(session):
    last, log = (await session.snapshot(limit=0)).seq, []
    async with session.subscribe(after=0) as events:
        while len(log) < last:
            log.append(await anext(events))
    return log


async def eventually(condition):
    """For states that announce themselves with no event."""
    with trio.fail_after(60):
        while not condition():
            await trio.sleep(0.01)

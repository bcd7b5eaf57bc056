"""Runs tests that were written for Trio on asyncio too, from the same source.

In the second run the test, its agents and its tools are asyncio tasks, and the name `trio` in every test
module stands for `EitherLoop`. A test that needs more of Trio than that runs once, as does one that is marked
`trio_only`.
"""

import asyncio
import inspect
import re
import sys
from functools import partial, wraps
from types import SimpleNamespace

import anyio
import pytest
import trio

from kernel import aio
from kernel.testing import Simulation

FOLDERS = {"runtime", "net"}
TRIO_FIXTURES = {"autojump_clock", "mock_clock", "nursery"}


def by_side(on_trio, on_asyncio):
    return lambda *args, **kwargs: (on_trio if trio.lowlevel.in_trio_task() else on_asyncio)(*args, **kwargs)


def awaited_by_side(on_trio, on_asyncio):
    async def function(*args, **kwargs):
        return await by_side(on_trio, on_asyncio)(*args, **kwargs)

    return function


class Event:
    """A test may share one with a fake store, which runs on Trio."""

    def __init__(self):
        event = trio.Event()
        self.set, self.is_set, self.wait = event.set, event.is_set, aio.either_side(event.wait)


class Semaphore:
    def __init__(self, value):
        semaphore = trio.Semaphore(value)
        self.release, self.acquire = semaphore.release, aio.either_side(semaphore.acquire)


async def settle(*args):
    """Either loop may be about to give the other something to do."""
    for _ in range(10):
        await aio.either_side(trio.testing.wait_all_tasks_blocked)(*args)


class EitherLoop:
    Event = Event
    Semaphore = Semaphore
    CancelScope = by_side(trio.CancelScope, anyio.CancelScope)
    move_on_after = by_side(trio.move_on_after, anyio.move_on_after)
    fail_after = by_side(trio.fail_after, anyio.fail_after)
    open_nursery = by_side(trio.open_nursery, anyio.create_task_group)
    current_time = by_side(trio.current_time, anyio.current_time)
    sleep = awaited_by_side(trio.sleep, asyncio.sleep)
    sleep_forever = awaited_by_side(trio.sleep_forever, anyio.sleep_forever)
    lowlevel = SimpleNamespace(
        checkpoint=awaited_by_side(trio.lowlevel.checkpoint, partial(asyncio.sleep, 0))
    )
    testing = SimpleNamespace(wait_all_tasks_blocked=settle)
    to_thread = SimpleNamespace(run_sync=awaited_by_side(trio.to_thread.run_sync, asyncio.to_thread))


def sources(thing, seen):
    """The source of a test, and of the tests' helpers that it names."""
    if id(thing) in seen or not str(getattr(thing, "__module__", "")).startswith("tests."):
        return ""
    seen.add(id(thing))
    thing = inspect.unwrap(getattr(thing, "function", thing))
    if not (inspect.isfunction(thing) or inspect.isclass(thing)):
        return ""
    source, names = inspect.getsource(thing), vars(sys.modules[thing.__module__])
    return source + "".join(
        sources(names[word], seen) for word in re.findall(r"\w+", source) if word in names
    )


def is_portable(metafunc):
    if metafunc.definition.path.parent.name not in FOLDERS:
        return False
    if metafunc.definition.get_closest_marker("trio_only") or TRIO_FIXTURES & set(metafunc.fixturenames):
        return False
    source = sources(metafunc.function, set())
    if not (inspect.iscoroutinefunction(metafunc.function) or "Simulation(" in source):
        return False
    if re.search(r"\bshield\b|\basyncio\b|trio_websocket|open_websocket", source):
        return False  # Nothing shields an asyncio task from Stop.
    for name, inner in re.findall(r"\btrio\.(\w+)\.?(\w*)", source):
        found = getattr(EitherLoop, name, None)
        if found is None or (isinstance(found, SimpleNamespace) and not hasattr(found, inner)):
            return False
    return True


def pytest_configure(config):
    config.addinivalue_line("markers", "trio_only: not run a second time, on asyncio")


def pytest_generate_tests(metafunc):
    if is_portable(metafunc):
        metafunc.parametrize("which_loop", ["trio", "asyncio"], indirect=True)


@pytest.fixture(autouse=True)
def which_loop(request, monkeypatch):
    loop = getattr(request, "param", "trio")
    if loop == "asyncio":
        monkeypatch.setitem(Simulation.__init__.__kwdefaults__, "loop", loop)
        for name, module in list(sys.modules.items()):
            if name.startswith("tests.") and name != __name__ and getattr(module, "trio", None) is trio:
                monkeypatch.setattr(module, "trio", EitherLoop)
    return loop


def under_asyncio(test):
    @wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if params.get("which_loop") == "asyncio":
            if inspect.iscoroutinefunction(item.obj):
                item.obj = under_asyncio(item.obj)
            if item.path.parent.name == "net" or params.get("boot") == "socket":
                item.add_marker(pytest.mark.slow)

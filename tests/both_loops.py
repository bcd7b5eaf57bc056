"""Runs the runtime's and the client's tests, which were written for Trio, on asyncio too.

In the second run the test, its agents and its tools are asyncio tasks, and the name `trio` in every test
module stands for `EITHER`. A test that needs more of Trio than that runs once, as does one that is marked
`trio_only`.
"""

import asyncio
import functools
import inspect
import re
import sys
from functools import partial, partialmethod, wraps

import anyio
import pytest
import sniffio
import trio
import trio.testing

from kernel import aio
from kernel.aio.guest import Guest
from kernel.testing import Simulation
from kernel.testing.asyncio_loop import SimulatedLoop

FOLDERS = {"runtime", "net"}
QUICK = {"test_own_cancels", "test_replay", "test_stop"}  # The second runs of other files are marked slow.
MOCK_CLOCKS = {"autojump_clock", "mock_clock"}
UNPORTABLE = re.compile(
    r"\b(asyncio|on_\w*hosts?|subprocess|ServerProcess"  # These choose their own loop.
    r"|open_websocket\w*|relay\.(dial|raw)|open_(store|archive))\b"  # Trio's sockets, and bare stores.
)
# These tests run as asyncio code, but their agents stay on Trio.
NEEDS_TRIO_AGENTS = re.compile(
    r"\bshield\b"  # Nothing shields an asyncio task from Stop.
    r"|\._actors\b|test_a_yes_does_not|test_corrected_arguments|test_an_ask_that_new_code"  # Dormancy.
    r"|\btimeout=0\)"  # An asyncio task that is cancelled before it starts does not run at all.
    r"|three_commits|test_nothing_is_seen_or_run"  # A commit may begin during a crossing.
    r"|test_workers_that_could_swap"  # asyncio's tasks can be told apart by the order of their starts.
)
STAYS_ON_TRIO = {"relay_to", "Relay"}  # The network between a client and its server.


def by_side(on_trio, on_asyncio):
    return lambda *args, **kwargs: (on_trio if trio.lowlevel.in_trio_task() else on_asyncio)(*args, **kwargs)


def awaited_by_side(on_trio, on_asyncio):
    async def function(*args, **kwargs):
        return await by_side(on_trio, on_asyncio)(*args, **kwargs)

    return function


class Event:
    """A test may share this, or a semaphore, with a fake store, which runs on Trio."""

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


class Overlay:
    """A module with some names replaced."""

    def __init__(self, module, **names):
        vars(self).update(names, module=module)

    def __getattr__(self, name):
        return getattr(self.module, name)


EITHER = Overlay(
    trio,
    Event=Event,
    Semaphore=Semaphore,
    CancelScope=by_side(trio.CancelScope, anyio.CancelScope),
    move_on_after=by_side(trio.move_on_after, anyio.move_on_after),
    fail_after=by_side(trio.fail_after, anyio.fail_after),
    open_nursery=by_side(trio.open_nursery, anyio.create_task_group),
    current_time=trio.current_time,
    sleep=awaited_by_side(trio.sleep, asyncio.sleep),
    sleep_forever=awaited_by_side(trio.sleep_forever, anyio.sleep_forever),
    lowlevel=Overlay(
        trio.lowlevel, checkpoint=awaited_by_side(trio.lowlevel.checkpoint, partial(asyncio.sleep, 0))
    ),
    testing=Overlay(trio.testing, wait_all_tasks_blocked=settle),
    to_thread=Overlay(trio.to_thread, run_sync=aio.either_side(trio.to_thread.run_sync)),
)


class LoopOnTriosClock(SimulatedLoop, trio.abc.Instrument):
    """For a test with a mock clock, asyncio is stepped between Trio's tasks, and keeps Trio from idling."""

    def __init__(self):
        super().__init__(trio.current_time, threads=None)
        self._nap = trio.CancelScope()

    def call_soon(self, *args, **options):
        self._nap.cancel()
        return super().call_soon(*args, **options)

    def after_io_wait(self, timeout):
        if not self.idle:
            library, sniffio.thread_local.name = sniffio.thread_local.name, None
            self.step()
            sniffio.thread_local.name = library
            self._nap.cancel()

    async def keep_trio_awake(self):
        while True:
            with trio.CancelScope() as self._nap:
                await trio.sleep(max(0, self.next_timer) if self.idle else 0)


def under_asyncio(test):
    @wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


def on_trios_clock(test):
    @wraps(test)
    async def run(**fixtures):
        guest = Guest(loop := LoopOnTriosClock(), "asyncio")
        trio.lowlevel.add_instrument(loop)
        trio.lowlevel.spawn_system_task(loop.keep_trio_awake)
        try:
            await aio.call(partial(test, **fixtures), side="asyncio")
        finally:
            trio.lowlevel.remove_instrument(loop)
            guest.detach()
            loop.close()

    return run


@functools.cache
def source_of(thing):
    try:
        return inspect.getsource(thing)
    except OSError:
        return "on_hosts"  # Code that a library has generated cannot be judged.


def sources(thing, seen):
    """The source of a test, and of the tests' helpers that it names."""
    thing = getattr(thing, "function", thing)
    if not (inspect.isfunction(thing) or inspect.isclass(thing)) or thing in seen:
        return ""
    seen.add(thing)
    if not thing.__module__.startswith("tests.") or thing.__name__ in STAYS_ON_TRIO:
        return ""
    source, names = source_of(thing), vars(sys.modules[thing.__module__])
    return source + "".join(sources(names.get(word), seen) for word in set(re.findall(r"\w+", source)))


def second_run(metafunc):
    """How much of the test can be asyncio code."""
    definition = metafunc.definition
    if definition.path.parent.name not in FOLDERS or definition.get_closest_marker("trio_only"):
        return None
    source = sources(metafunc.function, set())
    if "nursery" in metafunc.fixturenames or UNPORTABLE.search(source):
        return None
    for name, inner in re.findall(r"\btrio\.(\w+)\.?(\w*)", source):
        found = vars(EITHER).get(name)
        if found is None or (isinstance(found, Overlay) and inner not in vars(found)):
            return None
    is_async = inspect.iscoroutinefunction(metafunc.function)
    if NEEDS_TRIO_AGENTS.search(source):
        return "asyncio_caller" if is_async else None
    return "asyncio" if is_async or "Simulation(" in source else None


def pytest_configure(config):
    config.addinivalue_line("markers", "trio_only: not run a second time, on asyncio")


def pytest_generate_tests(metafunc):
    if second := second_run(metafunc):
        metafunc.parametrize("which_loop", ["trio", second], indirect=True)


def join_for_trio_agents(guest, join, loop, side):
    join(guest, loop, "trio")


@pytest.fixture(autouse=True)
def which_loop(request):
    if getattr(request, "param", "trio") == "trio":
        yield "trio"
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(Simulation.__init__.__kwdefaults__, "loop", "asyncio")
        if request.param == "asyncio_caller":
            patch.setattr(Guest, "__init__", partialmethod(join_for_trio_agents, Guest.__init__))
        for name, module in list(sys.modules.items()):
            if name.startswith("tests.") and name != __name__:
                if getattr(module, "trio", None) is trio:
                    patch.setattr(module, "trio", EITHER)
                if hasattr(module, "relay_to"):
                    patch.setattr(module, "relay_to", aio.either_side_context(module.relay_to))
        if harness := sys.modules.get("tests.net.harness"):
            patch.setattr(harness.Relay, "listen", aio.either_side(harness.Relay.listen))
        yield request.param


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if params.get("which_loop", "trio") != "trio":
            if inspect.iscoroutinefunction(item.obj):
                item.obj = (on_trios_clock if MOCK_CLOCKS & set(item.fixturenames) else under_asyncio)(
                    item.obj
                )
            if item.path.stem not in QUICK or params.get("boot") == "socket":
                item.add_marker(pytest.mark.slow)

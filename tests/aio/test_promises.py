"""A kernel in an asyncio program, with agents written as asyncio users write them."""

import asyncio
import contextvars
import gc
import inspect
import logging
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

import pytest
import sniffio
import trio
import uvloop

import kernel
from kernel.aio import to_asyncio, to_trio
from tests.runtime.agents import raised, recording, run
from tests.support import first

library = sniffio.current_async_library


@asynccontextmanager
async def session_of(agent, store=":memory:", **options):
    async with kernel.open_kernel(agent, store=store, **options) as k:
        yield await k.session("s")


async def forever():
    await asyncio.Event().wait()


async def says_its_side(turn):
    await turn.say(library())


@pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run])
def test_several_kernels_a_server_and_a_client_on_each_of_several_threads(run_loop, tmp_path):
    async def one(path):
        async with (
            kernel.open_kernel(says_its_side, store=path) as k,
            kernel.serve(k) as server,
            kernel.connect(server.url, token=server.token) as remote,
        ):
            with pytest.raises(kernel.UnknownSession):
                await remote.session("none", create=False)
            return (await run(await remote.session())).text

    async def main(number):
        return await asyncio.gather(one(":memory:"), one(tmp_path / f"{number}.db"))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda number: run_loop(main(number)), range(4))) == [["asyncio"] * 2] * 4


async def test_a_kernel_refuses_the_loop_of_another_thread():
    async def agent(turn):
        for use in (turn.history, lambda: turn.say("x")):
            with pytest.raises(kernel.InvalidInput, match="another thread"):
                await asyncio.to_thread(asyncio.run, use())

    async def read(session):
        async with session.subscribe():
            pass

    async with kernel.open_kernel(agent, store=":memory:") as k:
        session = await k.session()
        for use in (k.session(), session.send("x"), session.snapshot(), read(session)):
            with pytest.raises(kernel.InvalidInput, match="another thread"):
                await asyncio.to_thread(asyncio.run, use)
        assert (await run(session)).status == "completed"


async def test_each_kind_of_function_runs_on_its_side():
    sides = {}

    async def side():
        return library()

    @kernel.on_trio
    @kernel.tool
    async def above():
        await trio.sleep(0)
        return library()

    @kernel.tool
    @kernel.on_trio
    async def below(number: int = 0):
        return library()

    @kernel.tool
    def in_a_thread():
        return threading.current_thread() is not threading.main_thread()

    @asynccontextmanager
    async def start():
        yield library()

    async def survey(turn):
        async with turn.service(library(), start) as service:
            sides[library()] = [
                service.value,
                await turn.step("step", side),
                await turn.delegate(says_its_side, "", name="sub"),
                await turn.step("asyncio", kernel.on_asyncio(side)),
                await turn.call(kernel.tool(side)),
                await turn.step("trio", kernel.on_trio(side)),
                await turn.call(above),
                await turn.call(below, {"number": 1}),
                await turn.call(in_a_thread),
            ]

    async def agent(turn):
        await survey(turn)
        await turn.delegate(kernel.on_trio(survey), "", name="survey")

    async with session_of(agent) as session:
        assert (await run(session)).error is None
    assert sides == {
        caller: [caller] * 3 + ["asyncio"] * 2 + ["trio"] * 3 + [True] for caller in ("asyncio", "trio")
    }


async def test_the_programs_context_variables_reach_agents_and_tools():
    variable = contextvars.ContextVar("variable")

    @kernel.tool
    async def read():
        return variable.get()

    async def agent(turn):
        variable.set(variable.get() + " agent")
        await turn.say(await turn.call(read))

    variable.set("program")
    async with session_of(agent) as session:
        assert (await run(session)).text == "program agent"


def test_code_of_the_wrong_side_is_told_what_to_do():
    async def uses_trio(turn):
        await trio.sleep(1)

    async def uses_asyncio(turn):
        await asyncio.sleep(1)

    async def error_of(agent):
        async with session_of(agent) as session:
            return (await run(session)).error

    assert "@kernel.on_trio" in asyncio.run(error_of(uses_trio))
    assert "@kernel.on_asyncio" in asyncio.run(error_of(kernel.on_trio(uses_asyncio)))
    assert "--asyncio" in trio.run(error_of, uses_asyncio)
    with pytest.raises(kernel.InvalidInput, match="--asyncio"):
        trio.run(error_of, kernel.on_asyncio(uses_asyncio))


async def test_an_authorize_hook_may_be_asyncio_code():
    async def authorize(*request):
        await asyncio.sleep(0.001)
        return kernel.Principal(library(), lambda *action: True)

    async with (
        kernel.open_kernel(says_its_side, store=":memory:") as k,
        kernel.serve(k, authorize=authorize) as server,
        kernel.connect(server.url, token="anything") as remote,
    ):
        assert (await run(await remote.session())).principal == "asyncio"


async def test_stop_is_one_cancelled_error_in_the_agent_and_in_its_tool():
    seen, inside, unwound = [], asyncio.Event(), asyncio.Event()

    async def noting(name, work):
        try:
            await work
        except BaseException as error:
            for _ in range(20):
                await asyncio.sleep(0)  # A second cancel would cut this short.
            seen.append((name, type(error), asyncio.current_task().cancelling()))
            raise

    @kernel.tool
    async def slow():
        inside.set()
        await noting("tool", forever())

    async def agent(turn):
        try:
            await noting("agent", turn.call(slow))
        finally:
            unwound.set()

    async with session_of(agent) as session:
        turn_id = await session.send("go")
        await inside.wait()
        await session.cancel(turn_id)
        await unwound.wait()
        record = await session.wait(turn_id)
    assert (record.status, record.calls[0].status) == ("cancelled", "interrupted")
    assert seen == [("tool", asyncio.CancelledError, 1), ("agent", asyncio.CancelledError, 1)]


@pytest.mark.parametrize("survivor", ["swallows the cancel", "is a bare child", "outlives its agent"])
async def test_a_task_that_survives_its_turn_is_sealed_off_and_delays_nothing(survivor):
    ledger, late, children = [], [], []
    inside, release, tried = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def linger(turn):
        inside.set()
        while not release.is_set():
            with suppress(asyncio.CancelledError):
                await release.wait()
        for act in (
            turn.say("late"),
            turn.call(recording(ledger), {"what": "late"}),
            turn.step("late", lambda: ledger.append("step")),
            turn.confirm("Late?"),
        ):
            try:
                late.append(await raised(act))
            except asyncio.CancelledError:
                late.append("TurnClosed")
        tried.set()

    async def agent(turn):
        if turn.input == "next":
            return await turn.say("next")
        if survivor == "swallows the cancel":
            return await linger(turn)
        children.append(asyncio.create_task(linger(turn)))
        if survivor == "is a bare child":
            await forever()

    async with session_of(agent) as session:
        turn_id = await session.send("go")
        await inside.wait()
        if survivor != "outlives its agent":
            await session.cancel(turn_id)
        assert (await run(session, "next")).text == "next"
        release.set()
        await tried.wait()
        record = await session.wait(turn_id)
    assert (record.text, record.calls, ledger, late) == ("", [], [], ["TurnClosed"] * 4)


async def test_the_call_of_a_bare_child_ends_with_the_turn():
    inside, children = asyncio.Event(), []

    @kernel.tool
    async def slow():
        inside.set()
        await forever()

    async def agent(turn):
        children.append(asyncio.create_task(turn.call(slow)))
        await inside.wait()

    async with session_of(agent) as session:
        record = await run(session)
        await asyncio.wait(children)
    assert (record.status, record.calls[0].status, children[0].cancelled()) == (
        "completed",
        "interrupted",
        True,
    )


async def test_a_task_that_a_tool_starts_may_go_on_using_the_kernel():
    children = []

    @kernel.tool
    async def watch():
        children.append(asyncio.create_task(first(session, kernel.TurnEnded)))
        await first(session, kernel.CallStarted)

    async with session_of(lambda turn: turn.call(watch)) as session:
        await run(session)
        assert (await children[0]).status == "completed"


async def test_an_agent_that_swallows_a_cancel_does_not_keep_the_kernel_open(monkeypatch):
    monkeypatch.setattr(to_asyncio, "RECANCEL_SECONDS", 0.01)
    inside = asyncio.Event()

    async def agent(turn):
        inside.set()
        with suppress(asyncio.CancelledError):
            await forever()
        await forever()

    async with session_of(agent) as session:
        await session.send("go")
        await inside.wait()
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_progress_comes_from_the_loop_and_from_its_threads():
    @kernel.tool
    async def work():
        call = kernel.current_call()
        call.progress("loop")
        await first(session, kernel.CallProgressed, text="loop")
        await asyncio.to_thread(lambda: kernel.current_call().progress("thread"))
        await first(session, kernel.CallProgressed, text="thread")

    async with session_of(lambda turn: turn.call(work)) as session:
        assert (await run(session)).status == "completed"


async def test_speaking_and_reading_do_not_cross(monkeypatch):
    crossings, start = [], to_trio.Crossing.__init__
    monkeypatch.setattr(to_trio.Crossing, "__init__", lambda *args: crossings.append(start(*args)))
    heard = asyncio.Queue()

    async def agent(turn):
        for _ in range(4):
            for _ in range(50):
                await turn.say("x")
            await heard.get()

    async with session_of(agent) as session:
        async with session.subscribe() as events:
            await session.send("go")
            crossings.clear()
            monkeypatch.setattr(kernel.Turn, "_may_run_on", lambda self: True)
            text = ""
            while len(text) < 200:
                if isinstance(event := await anext(events), kernel.TextAdded):
                    text += event.text
                    if len(text) % 50 == 0:
                        heard.put_nowait(None)
        assert not crossings


async def test_a_reader_that_times_out_again_and_again_misses_nothing():
    async def agent(turn):
        for number in range(20):
            await turn.step(str(number), lambda: 0)

    async with session_of(agent) as session, session.subscribe(after=0) as events:
        await session.send("go")
        seen = []
        while not (seen and isinstance(seen[-1], kernel.TurnEnded)):
            with suppress(TimeoutError):
                async with asyncio.timeout(0):
                    seen.append(await anext(events))
    assert [event.seq for event in seen] == list(range(1, len(seen) + 1))


async def test_an_error_in_the_block_comes_out_as_itself():
    with pytest.raises(KeyError):
        async with session_of(says_its_side):
            raise KeyError


@pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run])
@pytest.mark.parametrize("opener", ["a background task", "nobody"])
def test_the_end_of_the_loop_leaves_turns_to_restart(run_loop, opener, tmp_path):
    """`asyncio.run` cancels every task itself, and each agent here would take that for its own doing."""
    ledger, kept = [], []

    @kernel.tool(idempotent=True)
    async def work():
        if kernel.current_call().turn.attempt == 1:
            inside.release()
            await forever()
        return "done"

    async def agent(turn):
        if turn.input == "gathers":
            (result,) = await asyncio.gather(asyncio.create_task(turn.call(work)), return_exceptions=True)
            return await turn.say(str(result))
        try:
            await turn.say(await turn.call(work))
        except asyncio.CancelledError:
            if turn.input == "raises":
                raise
            if turn.input == "compensates":
                await turn.call(recording(ledger), {"what": "undo"})

    names = ["raises", "returns", "compensates", "gathers"]

    async def start():
        async with kernel.open_kernel(agent, store=tmp_path / "s.db") as k:
            for name in names:
                await (await k.session(name)).send(name)
            await forever()

    async def first_life():
        nonlocal inside
        inside = asyncio.Semaphore(0)
        if opener == "nobody":
            kept.append(kernel.open_kernel(agent, store=tmp_path / "s.db"))
            k = await kept[0].__aenter__()
            for name in names:
                await (await k.session(name)).send(name)
        else:
            kept.append(asyncio.create_task(start()))
        for _ in names:
            await inside.acquire()

    async def second_life():
        async with kernel.open_kernel(agent, store=tmp_path / "s.db") as k:
            sessions = [await k.session(name) for name in names]
            return [await s.wait((await s.snapshot()).turns[0].id) for s in sessions]

    inside = None
    run_loop(first_life())
    records = run_loop(second_life())
    assert [(record.status, record.text, record.attempts) for record in records] == [
        ("completed", "done", 2)
    ] * 4
    assert ledger == []


@pytest.mark.parametrize("where", ["local", "remote"])
async def test_every_method_of_a_kernel_and_a_session_can_be_awaited(where):
    """Each is given arguments that make it do something, if only fail as the kernel does."""
    async with (
        kernel.open_kernel(says_its_side, store=":memory:") as k,
        kernel.serve(k) as server,
        kernel.connect(server.url, token=server.token) as remote,
    ):
        k = k if where == "local" else remote
        for thing in (k, await k.session("s")):
            for name, method in inspect.getmembers(thing, inspect.iscoroutinefunction):
                if name[0] != "_" and name not in ("close", "execute"):
                    session = await k.session()
                    turn_id = (await run(session)).id
                    special = {"write": print, "position": None}
                    parameters = inspect.signature(method).parameters.values()
                    args = [special.get(p.name, turn_id) for p in parameters if p.default is p.empty]
                    await raised(getattr(k if thing is k else session, name)(*args))


def test_every_method_of_a_turn_crosses():
    never_directly = {"say", "think", "step", "delegate"}
    methods = inspect.getmembers(kernel.Turn, inspect.iscoroutinefunction)
    unmarked = {name for name, method in methods if name[0] != "_" and not hasattr(method, "__wrapped__")}
    assert unmarked == never_directly


async def test_the_programs_task_factory_is_used_and_put_back():
    loop, made = asyncio.get_running_loop(), []

    def factory(loop, coroutine, **options):
        made.append(coroutine.__name__)
        return asyncio.Task(coroutine, loop=loop, **options)

    loop.set_task_factory(factory)
    async with session_of(lambda turn: asyncio.create_task(says_its_side(turn))) as session:
        assert (await run(session)).text == "asyncio"
    assert made == ["says_its_side"] and loop.get_task_factory() is factory


@pytest.mark.parametrize("ending", ["gathers", "fails", "times out", "is stopped"])
async def test_a_turn_that_has_ended_is_freed_without_the_cycle_collector(ending, caplog):
    caplog.set_level(logging.CRITICAL, "kernel")  # A captured record would hold the traceback.
    inside, held = asyncio.Event(), []

    class Local:
        pass

    @kernel.tool
    async def work():
        local = Local()
        held.append(weakref.ref(local))
        inside.set()
        if ending == "fails":
            raise ValueError
        if ending != "gathers":
            await forever()

    async def agent(turn):
        local = Local()
        held.append(weakref.ref(local))
        if ending == "gathers":
            await asyncio.gather(turn.call(work), turn.step("s", lambda: 1))
        with suppress(TimeoutError):
            async with asyncio.timeout(0.01 if ending == "times out" else None):
                await turn.call(work)

    gc.disable()
    try:
        async with session_of(agent) as session:
            turn_id = await session.send("go")
            if ending == "is stopped":
                await inside.wait()
                await session.cancel(turn_id)
            await session.wait(turn_id)
        assert held and not any(reference() for reference in held)
    finally:
        gc.enable()

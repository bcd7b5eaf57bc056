"""The bridge alone, with no kernel behind it."""

import asyncio
import contextvars
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import anyio
import pytest
import sniffio
import trio
import uvloop

from kernel import InvalidInput, OutcomeUnknown, aio


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    yield request.param
    assert not trio.lowlevel.in_trio_run()


@aio.either_side
async def in_trio(function, *args):
    return await function(*args)


@aio.either_side_context
@asynccontextmanager
async def block(log, *tasks):
    try:
        async with trio.open_nursery() as nursery:
            for task in tasks:
                nursery.start_soon(task)
            yield sniffio.current_async_library()
    finally:
        with trio.CancelScope(shield=True):
            await trio.lowlevel.checkpoint()
        log.append("closed")


async def library():
    return sniffio.current_async_library()


def test_values_errors_and_context_cross_both_ways(run):
    variable = contextvars.ContextVar("variable")

    async def fails():
        raise KeyError(variable.get(), await library())

    async def main():
        variable.set("mine")
        assert await in_trio(library) == "trio"
        with pytest.raises(KeyError, match="'mine', 'asyncio'"):
            await in_trio(aio.call, fails)

    run(main())


def test_trio_programs_do_not_import_asyncio():
    code = """if True:
        import sys, trio, kernel
        async def agent(turn):
            await turn.say(await turn.step("one", lambda: "hello"))
        async def main():
            async with kernel.open_kernel(agent, store=":memory:") as k:
                session = await k.session()
                assert (await session.wait(await session.send("go"))).text == "hello"
        trio.run(main)
        assert "asyncio" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_loops_follow_one_another_and_run_in_several_threads(run):
    async def main():
        async def one():
            for _ in range(5):
                async with block([]) as side:
                    assert side == await in_trio(library) == "trio"

        await asyncio.gather(one(), one(), one())
        return True

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda _: run(main()), range(6)))
    assert run(main()) and trio.run(library) == "trio" and run(main())


def test_a_cancel_waits_for_trio_to_unwind_and_is_no_group(run):
    async def main():
        log, began = [], asyncio.Event()

        async def work():
            async with block(log, trio.sleep_forever, trio.sleep_forever):
                began.set()
                await trio.sleep_forever()

        task = asyncio.create_task(in_trio(work))
        await began.wait()
        task.cancel("why")
        with pytest.raises(asyncio.CancelledError, match="why"):
            await task
        assert log == ["closed"]
        with anyio.move_on_after(0) as scope:
            await in_trio(trio.sleep_forever)
        assert scope.cancelled_caught

    run(main())


@pytest.mark.parametrize("when", ["before it returns", "after it returns"])
@pytest.mark.parametrize("then", [partial(asyncio.sleep, 60), partial(in_trio, trio.sleep, 60)])
def test_a_late_cancel_drops_no_result_and_is_not_lost(run, when, then):
    got = []

    async def user():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()

        async def work():
            task.cancel() if when == "before it returns" else loop.call_soon(task.cancel)
            return "charged"

        got.append(await in_trio(work))
        try:
            await then()
        finally:
            got.append(task.cancelling())

    async def main():
        async with block([]):
            with pytest.raises(asyncio.CancelledError):
                await asyncio.create_task(user())

    run(main())
    assert got == ["charged", 1]


def test_a_timeout_that_fires_too_late_cancels_nothing_after_its_block(run):
    async def work():
        try:
            await trio.sleep_forever()
        except trio.Cancelled:
            return "charged"

    async def main():
        async with asyncio.timeout(0):
            result = await in_trio(work)
        await asyncio.sleep(0)
        return result, await in_trio(library)

    assert run(main()) == ("charged", "trio")


def test_outcomes_arrive_in_the_order_that_trio_gave_them(run):
    async def main():
        gates, order = [trio.Event() for _ in range(21)], []

        async def work(number):
            await gates[number].wait()
            gates[number + 1].set()

        async def user(number):
            await in_trio(work, number)
            order.append(number)

        gates[0].set()
        await asyncio.gather(*map(user, reversed(range(20))))
        return order

    assert run(main()) == list(range(20))


def test_a_trio_cancel_reaches_asyncio_once_so_that_it_can_clean_up(run):
    log = []

    async def user(scope):
        @aio.on_trio
        async def work():
            scope.cancel()
            await trio.sleep_forever()

        try:
            await work()
        except asyncio.CancelledError:
            for _ in range(20):
                await asyncio.sleep(0)
            log.append("cleaned up")
            raise

    async def main():
        with trio.CancelScope() as scope:
            await aio.call(user, scope)
        return scope.cancelled_caught

    assert run(in_trio(main)) and log == ["cleaned up"]


def test_an_exit_or_a_stray_cancel_in_asyncio_code_is_an_error_for_its_caller(run):
    async def cancels_itself():
        asyncio.current_task().cancel()
        await asyncio.sleep(60)

    async def main():
        with pytest.raises(SystemExit):
            await aio.call(sys.exit)
        with pytest.raises(OutcomeUnknown, match="not by the kernel"):
            await aio.call(cancels_itself)

    run(in_trio(main))


def test_no_task_factory_starts_a_users_function_inside_trio():
    def eager(loop, coroutine, **options):
        assert not trio.lowlevel.in_trio_task()
        return asyncio.Task(coroutine, loop=loop, **options)

    async def main():
        asyncio.get_running_loop().set_task_factory(getattr(asyncio, "eager_task_factory", eager))
        return await in_trio(aio.call, library)

    assert asyncio.run(main()) == "asyncio"


def test_a_context_that_fails_cuts_its_block_short(run):
    async def main():
        inside = trio.Event()

        async def fails():
            await inside.wait()
            raise KeyError

        with pytest.RaisesGroup(KeyError):
            async with block([], fails):
                inside.set()
                await asyncio.sleep(60)
        assert not asyncio.current_task().cancelling()

    run(main())


def test_a_context_that_nobody_leaves_is_closed_with_the_loop(run):
    log = []

    async def main():
        await AsyncExitStack().enter_async_context(block(log))

    run(main())
    assert log == ["closed"]


def test_a_block_may_be_left_by_another_task_and_run_of_the_loop():
    log, stack = [], AsyncExitStack()
    with asyncio.Runner() as runner:
        runner.run(stack.enter_async_context(block(log)))
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(asyncio.run, in_trio(library)).result() == "trio"
        with pytest.raises(InvalidInput, match="another event loop"):
            asyncio.run(in_trio(library))
        runner.run(stack.aclose())
        assert log == ["closed"]


def test_a_users_context_is_entered_and_left_by_one_asyncio_task(run):
    tasks = []

    @asynccontextmanager
    async def start():
        tasks.append(asyncio.current_task())
        try:
            yield await library()
        finally:
            await asyncio.sleep(0)
            tasks.append(asyncio.current_task())

    async def main():
        async with aio.entered(start) as side:
            return side

    assert run(in_trio(main)) == "asyncio"
    assert tasks[0] is tasks[1] is not None


def test_markers_work_on_functions_methods_partials_and_objects():
    class Thing:
        async def __call__(self):
            return await library()

        def plain(self):
            return library()

    things = [library, Thing(), Thing().__call__, Thing().plain, partial(library), lambda: library()]

    async def main():
        assert [await aio.call(thing) for thing in things] == ["asyncio"] * 6
        assert [await aio.call(partial(aio.on_trio(thing))) for thing in things] == ["trio"] * 6
        assert await aio.call(aio.pinned(library)) == "trio"
        assert await aio.on_asyncio(library)() == "asyncio"

    aio.run(main)


async def times_out():
    async with asyncio.timeout(60):
        pass


@pytest.mark.parametrize("code", [partial(asyncio.sleep, 0), partial(asyncio.sleep, 1), times_out])
def test_asyncio_code_on_trio_is_told_the_way_out(code):
    with pytest.raises(InvalidInput, match=r"uses asyncio.*asyncio.run.*--asyncio"):
        trio.run(aio.call, code)
    with pytest.raises(InvalidInput, match=r"is asyncio code.*--asyncio"):
        trio.run(aio.call, aio.on_asyncio(partial(code)))
    with pytest.raises(InvalidInput, match=r"uses asyncio.*@kernel.on_asyncio"):
        aio.run(aio.call, aio.on_trio(partial(code)))


@pytest.mark.parametrize("code", [partial(trio.sleep, 0), partial(trio.sleep, 1), trio.sleep_forever])
def test_trio_code_on_asyncio_is_told_the_way_out(code):
    with pytest.raises(InvalidInput, match=r"uses Trio.*@kernel.on_trio"):
        aio.run(aio.call, code)

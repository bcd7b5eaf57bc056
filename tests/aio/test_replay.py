"""asyncio's ways of waiting, racing and giving up, through a crash, in a simulation."""

import asyncio
import random
from contextlib import nullcontext
from itertools import count

import pytest

import kernel
from kernel.models import Scripted, ToolCall
from kernel.testing import Simulation, check_log, fuzz

seeds = pytest.mark.parametrize("seed", range(3))


def boot(sim, agent):
    node = sim.boot(agent)
    return node, sim.run(sim.run(node.ready).session, "s")


def replayed(work, seed):
    """What `work` returns, which must be the same after a crash."""
    results = []

    async def agent(turn):
        results.append(await work(turn))
        await turn.confirm("Done?")

    with Simulation(seed, loop="asyncio") as sim:
        node, session = boot(sim, agent)
        sim.run(session.send, "go")
        sim.advance(1000)
        node.crash()
        _, session = boot(sim, agent)
        sim.advance(1000)
        snapshot = sim.run(session.snapshot)
        assert ([ask.prompt for ask in snapshot.asks], snapshot.turns[0].error) == (["Done?"], None)
        assert not list(check_log(sim.logs["s"]))
    assert len(results) == 2 and results[0] == results[1]
    return results[0]


def sampler(runs, **options):
    """A tool that takes its time, and never gives the same result twice."""
    numbers = count()

    @kernel.tool(**options)
    async def sample(name: str = "", seconds: float | None = None) -> int:
        runs.append(name)
        await asyncio.sleep(random.uniform(1, 9) if seconds is None else seconds)
        return next(numbers)

    return sample


async def in_a_group(*coroutines):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
    return [task.result() for task in tasks]


@seeds
@pytest.mark.parametrize("together", [asyncio.gather, in_a_group])
@pytest.mark.parametrize("shape", ["unequal", "equal", "late", "nested", "in a step", "with timeouts"])
def test_calls_side_by_side_each_get_their_own_result_again(seed, together, shape):
    runs = []
    sample = sampler(runs)

    async def work(turn):
        async def late():
            await asyncio.sleep(random.random())
            return [await turn.call(sample), await turn.call(sample)]

        async def nested():
            await asyncio.sleep(random.random())
            return await together(late(), turn.call(sample))

        async def numbered(number):
            return await turn.step(f"s{number}", late), await turn.call(sample)

        make = {
            "unequal": lambda number: turn.call(sample, {"name": str(number)}),
            "equal": lambda number: turn.call(sample),
            "late": lambda number: late(),
            "nested": lambda number: nested(),
            "in a step": numbered,
            "with timeouts": lambda number: asyncio.wait_for(turn.call(sample), 60),
        }[shape]
        return [await together(*map(make, range(3))) for _ in range(2)]

    replayed(work, seed)
    assert len(runs) == 6 * {"late": 2, "nested": 3, "in a step": 3}.get(shape, 1)


async def with_timeout(awaitable, seconds):
    async with asyncio.timeout(seconds):
        return await awaitable


@seeds
@pytest.mark.parametrize("limited", [with_timeout, asyncio.wait_for])
@pytest.mark.parametrize("sort", ["call", "step", "confirm"])
def test_a_timeout_fires_again_and_nothing_runs_twice(seed, limited, sort):
    runs = []
    sample = sampler(runs)

    async def work(turn):
        slow = {
            "call": lambda: turn.call(sample, {"name": "slow", "seconds": 60}),
            "step": lambda: turn.step("slow", lambda: asyncio.sleep(60 if turn.attempt == 1 else 0)),
            "confirm": lambda: turn.confirm("Sure?"),
        }[sort]
        try:
            return await limited(slow(), 2)
        except TimeoutError:
            return "gave up", await limited(turn.call(sample, {"name": "other"}), 60)

    assert replayed(work, seed) == ("gave up", 0)
    assert runs == ["slow"] * (sort == "call") + ["other"]


@seeds
@pytest.mark.parametrize("losers", ["cancelled", "awaited"])
def test_a_race_keeps_its_winner(seed, losers):
    sample = sampler([])

    async def work(turn):
        tasks = {asyncio.create_task(turn.call(sample, {"name": name})): name for name in "abc"}
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if losers == "cancelled":
            for task in pending:
                task.cancel()
        await asyncio.wait(pending)
        return [tasks[task] for task in done]

    assert len(replayed(work, seed)) == 1


@seeds
def test_results_come_back_in_their_first_order(seed):
    sample = sampler([])

    async def work(turn):
        tasks = [asyncio.create_task(turn.call(sample, {"name": name})) for name in "abcde"]
        return [await result for result in asyncio.as_completed(tasks)]

    assert replayed(work, seed) == [0, 1, 2, 3, 4]


def test_tasks_that_as_completed_starts_in_no_set_order_are_not_guessed_at():
    sample = sampler([])

    class Order:
        pass

    async def work(turn):
        async def handle(order):
            try:
                return await turn.call(sample)
            except kernel.KeyConflict:
                conflicts.append(order)

        for result in asyncio.as_completed([handle(Order()), handle(Order())]):
            await result

    conflicts = []
    with Simulation(loop="asyncio") as sim:
        sim.run(boot(sim, work)[1].send, "go")
        sim.advance(60)
    assert len(conflicts) == 1


@seeds
def test_a_failure_in_a_task_group_cancels_its_siblings_again(seed):
    runs = []
    sample = sampler(runs)

    @kernel.tool
    async def fails():
        await asyncio.sleep(1)
        raise ValueError

    async def work(turn):
        try:
            await in_a_group(turn.call(sample, {"seconds": 60}), turn.call(fails))
        except ExceptionGroup as group:
            return [type(error) for error in group.exceptions]

    assert replayed(work, seed) == [kernel.ToolFailed]
    assert len(runs) == 1


@kernel.tool(confirm=True)
async def refund() -> None:
    await asyncio.sleep(1)


def assistant(tool):
    model = Scripted(lambda request: "Done." if len(request.messages) > 1 else ToolCall(tool.name))
    return kernel.Assistant(model, tools=[tool])


@kernel.on_trio
@kernel.tool(idempotent=True)
async def pass_on() -> str:
    return await kernel.current_call().turn.delegate(assistant(refund), "Refund it.", name="clerk")


async def refunds(turn):
    await turn.call(refund)


@pytest.mark.parametrize(
    ("agent", "attempts"),
    [(refunds, 1), (kernel.on_trio(refunds), 2), (assistant(refund), 2), (assistant(pass_on), 2)],
    ids=["asyncio", "trio", "assistant", "sub-agent"],
)
def test_a_waiting_turn_goes_dormant_unless_it_is_in_asyncio_code(agent, attempts):
    with Simulation(loop="asyncio") as sim:
        _, session = boot(sim, agent)
        sim.run(session.send, "go")
        sim.advance(3600)
        sim.run(session.answer, sim.run(session.snapshot).asks[0].id, True)
        sim.advance(60)
        (record,) = sim.run(session.snapshot).turns
    assert (record.status, record.attempts) == ("completed", attempts)
    assert record.calls[-1].status == "completed"


@pytest.mark.slow
@pytest.mark.parametrize("through_a_call", [True, False])
def test_fuzz_finds_a_double_charge_in_an_asyncio_agent(through_a_call):
    def setup():
        charged = []

        async def charge(turn_id: str) -> None:
            await asyncio.sleep(1)
            charged.append(turn_id)

        async def agent(turn):
            async with asyncio.timeout(600):
                await (
                    turn.call(kernel.tool(charge), {"turn_id": turn.id})
                    if through_a_call
                    else charge(turn.id)
                )
            await turn.confirm("Send a receipt?")

        def check():
            assert len(charged) == len(set(charged)), "charged twice"

        return agent, check

    with nullcontext() if through_a_call else pytest.raises(AssertionError, match="charged twice"):
        fuzz(setup, inputs=["go"], seed=7, examples=25, loop="asyncio")

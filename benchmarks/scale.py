"""How turn-kernel holds up as history, sessions and running turns pile up. One measure a run."""

import argparse
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import trio

import kernel

from .turns import agent, converse, converse_all
from .workload import MESSAGE, p99, report, resident_bytes, scratch_file


async def seconds(work: Callable[[], Awaitable[object]]) -> float:
    start = time.perf_counter()
    await work()
    return time.perf_counter() - start


async def each(count: int, work: Callable[[int], Awaitable[object]]) -> None:
    """`work(0)` to `work(count - 1)`, 200 at a time."""
    numbers = iter(range(count))

    async def worker() -> None:
        for number in numbers:
            await work(number)

    async with trio.open_nursery() as nursery:
        for _ in range(200):
            nursery.start_soon(worker)


async def until(events: AsyncIterator[kernel.Event], kind: Any) -> Any:
    while not isinstance(event := await anext(events), kind):
        pass
    return event


async def history(path: str, size: int) -> None:
    """A turn, and a snapshot of 10 turns on a newly opened kernel, after 10 turns and after `size`."""
    samples: dict[str, list[float]] = {}
    async with kernel.open_kernel(agent, store=f"{path}-long") as k:
        await converse(await k.session("s"), size)
    for round in range(30):
        async with kernel.open_kernel(agent, store=f"{path}-{round}") as k:
            await converse(await k.session("s"), 10)
    # The same two files each time, so that neither is warmer than the other.
    for name, store in [("short", f"{path}-0"), ("long", f"{path}-long")] * 100:
        async with kernel.open_kernel(agent, store=store) as k:
            cold = await seconds(partial((await k.session("s")).snapshot, limit=10))
            samples.setdefault(f"{name}_snapshot_ms", []).append(cold)
    for round in range(30):
        for name, store in (("short", f"{path}-{round}"), ("long", f"{path}-long")):
            async with kernel.open_kernel(agent, store=store) as k:
                turn = partial(converse, await k.session("s"), 1)
                samples.setdefault(f"{name}_turn_ms", []).extend([await seconds(turn) for _ in range(5)])
    report(**{name: 1e3 * statistics.median(values) for name, values in samples.items()})


async def park(k: kernel.Kernel, name: str) -> None:
    session = await k.session(name)
    async with session.subscribe(turn=await session.send(MESSAGE)) as events:
        await until(events, kernel.TextAdded)


async def busy(turn: kernel.Turn) -> None:
    await turn.say("working")
    await trio.sleep_forever()


async def crash(path: str, size: int) -> None:
    async with kernel.open_kernel(busy, store=path) as k:
        await each(size, lambda number: park(k, str(number)))
        os.kill(os.getpid(), signal.SIGKILL)


async def restart(path: str, size: int) -> None:
    """From opening a store of `size` turns that crashed at work until every one's agent is running again."""
    running, everyone = set(), trio.Event()

    async def counted(turn: kernel.Turn) -> None:
        running.add(turn.id)
        if len(running) == size:
            everyone.set()
        await busy(turn)

    victim = multiprocessing.get_context("spawn").Process(target=trio.run, args=(crash, path, size))
    victim.start()
    victim.join()
    start = time.perf_counter()
    async with kernel.open_kernel(counted, store=path) as k:
        await everyone.wait()
        report(boot_seconds=time.perf_counter() - start, stop_seconds=await seconds(k.close))


async def stop(path: str, size: int) -> None:
    """From calling `cancel` on a turn whose tool ignores it, to the next turn's first text."""
    release = trio.Event()

    @kernel.tool
    async def stuck() -> None:
        with trio.CancelScope(shield=True):
            await release.wait()

    async def stubborn(turn: kernel.Turn) -> None:
        await (turn.call(stuck) if turn.input == "stick" else turn.say("hello"))

    samples = []
    async with kernel.open_kernel(stubborn, store=path) as k:
        session = await k.session("s")
        async with session.subscribe() as events:
            for _ in range(size):
                turn_id = await session.send("stick")
                await until(events, kernel.CallStarted)
                start = time.perf_counter()
                await session.cancel(turn_id)
                await session.send("next")
                await until(events, kernel.TextAdded)
                samples.append(time.perf_counter() - start)
        release.set()
    report(p99_ms=1e3 * p99(samples), median_ms=1e3 * statistics.median(samples))


async def endurance(path: str, size: int) -> None:
    """Memory after a tenth of `size` turns and after all of them, 10 to a session, 100 sessions at a time."""
    sizes = []
    async with kernel.open_kernel(agent, store=path) as k:
        for _ in range(10):
            for _ in range(size // 10_000):
                await converse_all([await k.session() for _ in range(100)], 10)
            sizes.append(resident_bytes() / 1e6)
    report(warm_mb=sizes[0], final_mb=sizes[-1])


def run_one(description: str | None, *choices: Callable[[str, int], Awaitable[None]]) -> None:
    measures = {measure.__name__: measure for measure in choices}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--size", type=int, required=True)
    args = parser.parse_args()
    with scratch_file() as path:
        trio.run(measures[args.measure], path, args.size)


if __name__ == "__main__":
    run_one(__doc__, history, restart, stop, endurance)

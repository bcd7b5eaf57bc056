"""What dormant turns cost, and how fast they wake. In the library, on SQLite. One measure a run."""

import gc
import random
import statistics
import time
from functools import partial

import trio

import kernel

from .scale import each, run_one, seconds, until
from .turns import agent as standard
from .turns import converse, lookup
from .workload import p99, report, resident_bytes

# By default a waiting turn stays in memory for a minute first.
LIMITS = kernel.Limits(dormant_seconds=0)
CALLS = 20


async def agent(turn: kernel.Turn) -> None:
    match turn.input.split():
        case ["ask", calls]:
            for number in range(int(calls)):
                await turn.call(lookup, {"id": str(number)})
            await turn.say("yes" if await turn.confirm("Go on?") else "no")
        case ["sleep", due]:
            await turn.sleep(float(due) - time.time())
            await turn.say("awake")
        case _:
            await standard(turn)


open_kernel = partial(kernel.open_kernel, agent, limits=LIMITS)


async def park(k: kernel.Kernel, name: str, message: str) -> kernel.Event:
    session = await k.session(name)
    async with session.subscribe(turn=await session.send(message)) as events:
        return await until(events, kernel.AskOpened | kernel.WaitOpened)


async def many(path: str, size: int) -> None:
    """The memory that `size` dormant turns add. Then a boot, and a deploy, with them and with none."""
    async with open_kernel(store=f"{path}-full") as k:
        await each(2000, lambda number: park(k, f"warm {number}", "ask 0"))
        gc.collect()
        before = resident_bytes()
        await each(size, lambda number: park(k, str(number), "ask 0"))
        gc.collect()
        grown = resident_bytes() - before
    samples: dict[str, list[float]] = {}
    for _ in range(50):
        for name in ("empty", "full"):
            start = time.perf_counter()
            async with open_kernel(store=f"{path}-{name}"):
                samples.setdefault(f"boot_{name}_ms", []).append(time.perf_counter() - start)
            samples.setdefault(f"handover_{name}_ms", []).append(time.perf_counter() - start)
    report(bytes_each=grown / size, **{name: 1e3 * statistics.median(ms) for name, ms in samples.items()})


async def answers(path: str, size: int) -> None:
    """From answering a dormant turn of 20 calls to the first text that its agent says after the replay."""
    asks, samples = {}, []

    async def ask(number: int) -> None:
        asks[str(number)] = await park(k, str(number), f"ask {CALLS}")

    async with open_kernel(store=path) as k:
        await each(size, ask)
    async with open_kernel(store=path) as k:
        for name, opened in random.sample(list(asks.items()), size):
            session = await k.session(name)
            async with session.subscribe() as events:
                start = time.perf_counter()
                await session.answer(opened.ask_id, True)
                assert (await until(events, kernel.TurnStarted)).wake
                await until(events, kernel.TextAdded)
                samples.append(time.perf_counter() - start)
    report(median_ms=1e3 * statistics.median(samples), p99_ms=1e3 * p99(samples))


async def timers(path: str, size: int) -> None:
    """`size` sleeps end at one moment, while another session runs standard turns."""
    async with open_kernel(store=f"{path}-trial") as k:
        trial = await seconds(lambda: each(size // 10, lambda n: park(k, str(n), f"sleep {2 * time.time()}")))
    due, turns = time.time() + 15 * trial + 1, []
    async with open_kernel(store=path) as k:
        await each(size, lambda number: park(k, str(number), f"sleep {due}"))
        assert time.time() < due, "the timers fell due before all were set"
        other = await k.session()
        await trio.sleep(due - time.time())
        while await k.sessions(status="sleeping", limit=1) or await k.sessions(status="running", limit=1):
            turns.append(await seconds(partial(converse, other, 1)))
            await trio.sleep(0.02)
        took = time.time() - due
        for number in range(0, size, 97):
            assert (await (await k.session(str(number))).snapshot()).turns[0].text == "awake"
    report(seconds=took, other_median_ms=1e3 * statistics.median(turns), other_worst_ms=1e3 * max(turns))


if __name__ == "__main__":
    run_one(__doc__, many, answers, timers)

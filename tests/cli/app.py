"""The agent that the tests of real processes serve. It notes its effects in `ledger` in its directory."""

import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import trio

import kernel

pools = []


def note(line):
    with open("ledger", "a") as ledger:
        ledger.write(line + "\n")


@kernel.tool
async def quick() -> str:
    note("quick")
    return "done"


@kernel.tool(confirm=True)
async def gated() -> str:
    note("gated")
    return "approved"


@kernel.tool
async def stuck(how: str) -> None:
    note("stuck")
    kernel.current_call().progress("stuck")
    if how == "thread":
        await trio.to_thread.run_sync(time.sleep, 600)
    if how == "loop":
        await kernel.current_call().turn.confirm("Block the event loop?")
        print("blocking", flush=True)
        time.sleep(600)
    with trio.CancelScope(shield=how == "shield"):
        await trio.sleep_forever()


@kernel.tool
def pooled(kind: str) -> int:
    """Leaves a worker behind, and returns its process id."""
    if kind == "thread":
        ThreadPoolExecutor().submit(time.sleep, 600)
        return os.getpid()
    pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("fork")))
    return pools[-1].submit(os.getpid).result()


async def agent(turn):
    word, _, rest = turn.input.partition(" ")
    if word == "parallel":
        await turn.call(quick)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(turn.call, gated)
            nursery.start_soon(turn.call, stuck, {"how": "plain"})
    elif word == "approve":
        await turn.say(f"{turn.cursor}|{turn.prompt}|")
        await turn.save_cursor("saved")
        await turn.call(quick)
        await turn.say(await turn.call(gated))
    elif word == "stuck":
        await turn.call(stuck, {"how": rest})
    elif word == "poison":
        note("poison")
        os.kill(os.getpid(), signal.SIGKILL)
    elif word == "pooled":
        await turn.say(f"pid {await turn.call(pooled, {'kind': rest})} ")
    elif word == "print":
        print("printed", flush=True)
        await turn.confirm("Go on?")
    elif word == "where":
        await turn.say(f"in {turn.directory.name}")
    else:
        await turn.say(turn.input)


not_an_agent = 5


async def embedded():
    """The same agent in a program that uses the library: it sends its arguments, and waits to be killed."""
    async with kernel.open_kernel(agent, store="sessions.db") as k:
        session = await k.session("s")
        for text in sys.argv[1:]:
            await session.send(text)
        async with session.subscribe(after=0) as events:
            async for event in events:
                print(type(event).__name__, flush=True)


if __name__ == "__main__":
    trio.run(embedded)

"""An asyncio program to interrupt. Usage: STORE HOW. It prints what its one turn has come to."""

import asyncio
import signal
import sys
import time

import uvloop

import kernel

store, how = sys.argv[1:]


@kernel.tool
async def charge() -> None:
    print("charged", flush=True)


async def agent(turn):
    await turn.call(charge)
    await turn.step("charged", lambda: None)  # It waits for the disk, so a kill finds the call finished.
    if turn.attempt == 1:
        print("waiting", flush=True)
        while how == "exit":
            time.sleep(0.01)  # So that the handler interrupts the agent's own code.
        await asyncio.Event().wait()
    await turn.say("done")


async def main():
    if how == "handler":
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    if how == "exit":
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    async with kernel.open_kernel(agent, store=store) as k:
        session = await k.session("s")
        record = await session.wait(await session.send("go", key="once"))
        print(record.status, record.text, record.attempts)


signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.
if how == "run_until_complete":
    asyncio.new_event_loop().run_until_complete(main())
else:
    (uvloop.run if how == "uvloop" else asyncio.run)(main())

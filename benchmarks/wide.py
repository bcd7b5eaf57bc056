"""Every other feature, at a usual size and at ten times it, through one interface. Prints milliseconds."""

import argparse
import random
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio

import kernel
from kernel.runtime.turns.turn import Agent

from . import wide_waits as waits
from .harness import ROOT, server
from .scale import each, seconds
from .turns import agent, assistant, converse
from .wide_waits import Measure, Open, completed, in_one_turn, replayed
from .workload import report, scratch_file


def noise(size: int) -> str:
    return random.Random(size).randbytes(size // 2).hex()


async def assistant_turn(open: Open, earlier: int) -> float:
    async with open(assistant()) as k:
        session = await k.session("s")
        await converse(session, earlier)
        return await seconds(lambda: converse(session, 50)) / 50


async def assistant_cold(open: Open, earlier: int) -> float:
    async with open(assistant()) as k:
        await converse(await k.session("s"), earlier)
    async with open(assistant()) as k:
        session = await k.session("s")
        return await seconds(lambda: converse(session, 1))


async def sub_agents(turn: kernel.Turn, count: int) -> None:
    await each(count, lambda number: turn.delegate(agent, str(number), name="helper"))


async def long_text(turn: kernel.Turn, tokens: int) -> None:
    for _ in range(tokens):
        await turn.say("word é ")


async def processes(turn: kernel.Turn, count: int) -> None:
    for _ in range(count):
        await turn.run_process(["true"], check=True)


async def attached_file(open: Open, size: int) -> float:
    file = kernel.File(name="notes.txt", media_type="text/plain", data=noise(size).encode())

    async def send_and_fetch() -> None:
        record = await completed(session, await session.send("go", files=[file]))
        assert await session.files(record.id) == [file]

    async with open(agent) as k:
        session = await k.session()
        return await seconds(send_and_fetch)


async def long_result(open: Open, size: int) -> float:
    whole = noise(size)

    async def dumping(turn: kernel.Turn) -> None:
        await turn.call(kernel.Tool(lambda: whole, name="dump"))

    async def store_and_fetch() -> None:
        assert await session.result((await completed(session)).calls[0].id) == whole

    async with open(dumping) as k:
        session = await k.session()
        return await seconds(store_and_fetch)


async def queued_turns(open: Open, count: int) -> float:
    async def send_all() -> None:
        await each(count, lambda number: session.send(str(number)))
        await completed(session)

    async with open(assistant()) as k:
        session = await k.session()
        return await seconds(send_all)


async def subscribers(open: Open, count: int) -> float:
    async def watch(task_status: trio.TaskStatus[None]) -> None:
        async with session.subscribe() as events:
            task_status.started()
            ends = 0
            while ends < 20:
                ends += isinstance(await anext(events), kernel.TurnEnded)

    async with open(agent) as k:
        session = await k.session()
        async with trio.open_nursery() as nursery:
            for _ in range(count):
                await nursery.start(watch)
            start = time.perf_counter()
            await converse(session, 20)
        return time.perf_counter() - start


def on_history(work: Callable[[kernel.Session], Awaitable[object]]) -> Measure:
    async def measure(open: Open, turns: int) -> float:
        async with open(agent) as k:
            session = await k.session("s")
            await converse(session, turns)
            return await seconds(lambda: work(session))

    return measure


async def catch_up(session: kernel.Session) -> None:
    last = (await session.info()).seq
    async with session.subscribe(after=0) as events:
        while (await anext(events)).seq < last:
            pass


async def fork(session: kernel.Session) -> None:
    copy = await session.fork((await session.snapshot(limit=1)).turns[0].id)
    assert (await copy.info()).seq == (await session.info()).seq


async def rewind(session: kernel.Session) -> None:
    await session.rewind((await session.snapshot(limit=1)).turns[0].id)


async def export(session: kernel.Session) -> None:
    pages: list[str] = []
    await session.export(pages.append)
    assert sum(page.count("\n") for page in pages) == 1 + (await session.info()).seq


async def listing(open: Open, count: int) -> float:
    async def list_all() -> None:
        found = await k.sessions(limit=1000)
        while len(found) < count:
            found += await k.sessions(after=found[-1].cursor, limit=1000)

    async with open(agent) as k:
        await each(count, lambda number: k.session(str(number)))
        return await seconds(list_all)


FEATURES: dict[str, tuple[Measure, int]] = {
    "Assistant turn after {} turns": (assistant_turn, 100),
    "The same, first after a boot": (assistant_cold, 100),
    "{} calls in a turn, one by one": (in_one_turn(waits.one_by_one), 200),
    "Wake and replay {} such calls": (replayed(waits.one_by_one), 200),
    "{} calls in a turn, at once": (in_one_turn(waits.all_at_once), 200),
    "Wake and replay {} parallel calls": (replayed(waits.all_at_once), 200),
    "`call_all` of {} calls": (in_one_turn(waits.call_all), 100),
    "Wake and replay {} steps": (replayed(waits.steps), 200),
    "{} sub-agents in a turn": (in_one_turn(sub_agents), 200),
    "{} sleeps in a turn": (in_one_turn(waits.sleeps), 100),
    "{} signals to a turn": (waits.signals, 90),
    "Answer {} open asks of one turn": (waits.approvals, 50),
    "Schedule {} messages in a session": (waits.scheduled, 90),
    "A turn beside {} scheduled messages": (waits.beside_scheduled, 90),
    "Page through an inbox of {} asks": (waits.inbox, 300),
    "{} tokens in a turn": (in_one_turn(long_text), 100_000),
    "{} child processes": (in_one_turn(processes), 3),
    "Send and fetch a file of {} bytes": (attached_file, 500_000),
    "Store and fetch a result of {} bytes": (long_result, 1_000_000),
    "{} queued Assistant turns": (queued_turns, 90),
    "20 turns watched by {} subscribers": (subscribers, 30),
    "Catch up on {} turns": (on_history(catch_up), 200),
    "Rewind the last of {} turns": (on_history(rewind), 200),
    "Fork {} turns": (on_history(fork), 200),
    "Export {} turns": (on_history(export), 200),
    "Delete {} turns": (on_history(lambda session: session.delete()), 200),
    "List {} sessions": (listing, 1000),
}


async def through_api(remote: bool, only: str) -> dict[str, float]:
    @asynccontextmanager
    async def open(agent: Agent) -> AsyncIterator[kernel.Kernel]:
        async with kernel.open_kernel(agent, store=path) as k:
            if remote:
                async with (
                    kernel.serve(k) as served,
                    kernel.connect(served.url, token=served.token) as client,
                ):
                    yield client
            else:
                yield k

    figures = {}
    for name, (measure, size) in FEATURES.items():
        for times in (1, 10) if only in name else ():
            with scratch_file() as path:
                figures[f"{name.format(f'{size:,}')}|{times}"] = 1e3 * await measure(open, size * times)
    return figures


def run_python(*words: str, input: bytes = b"") -> tuple[float, bytes]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *words], cwd=ROOT, input=input, stdout=subprocess.PIPE, check=True)
    return 1e3 * (time.perf_counter() - start), done.stdout


async def through_commands() -> dict[str, float]:
    figures = {"`import kernel`|1": run_python("-c", "import kernel")[0]}
    for times in (1, 10):
        with scratch_file() as path:
            async with kernel.open_kernel(agent, store=path) as k:
                await converse(await k.session("s"), 500 * times)
                await each(2000 * times, lambda number: k.session(str(number)))

            def command(name: str, *words: str, input: bytes = b"") -> bytes:
                figures[f"{name}|{times}"], output = run_python("-m", "kernel", *words, input=input)  # noqa: B023
                return output

            command("`sessions list`, 2,000 sessions", "sessions", "list", f"--store={path}")
            command("`check`, 2,000 sessions and 500 turns", "check", f"--store={path}")
            export = command("`sessions export`, 500 turns", "sessions", "export", "s", f"--store={path}")
            command(
                "`sessions import`, 500 turns", "sessions", "import", "-", f"--store={path}2", input=export
            )
            command("`sessions fork`, 500 turns", "sessions", "fork", "s", f"--store={path}")
            start = time.perf_counter()
            serve = [sys.executable, "-m", "kernel", "serve", "benchmarks.turns:agent", "--port=0"]
            with server([*serve, f"--store={path}"]) as (url, _):
                figures[f"`serve` until ready, 2,000 sessions|{times}"] = 1e3 * (time.perf_counter() - start)
                command(
                    "`chat`, 50 turns from a pipe", "chat", url, f"--store={path}", input=b"hi\n" * 50 * times
                )
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interface", choices=["library", "socket", "commands"])
    parser.add_argument("--only", default="", help="features whose name has this in it")
    args = parser.parse_args()
    if args.interface == "commands":
        report(**trio.run(through_commands))
    else:
        report(**trio.run(through_api, args.interface == "socket", args.only))

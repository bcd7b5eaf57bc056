"""What a generated agent needs from its event loop, written as that loop's users would write it."""

import asyncio
from contextlib import nullcontext, suppress

import trio


class Trio:
    name, Cancelled, sleep = "trio", trio.Cancelled, staticmethod(trio.sleep)
    Event = trio.Event

    @staticmethod
    async def together(function, count, gather=False):
        async with trio.open_nursery() as nursery:
            for number in range(count):
                nursery.start_soon(function, number)

    @staticmethod
    async def race(function, count):
        async def run(number):
            await function(number)
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for number in range(count):
                nursery.start_soon(run, number)

    @staticmethod
    async def within(seconds, function):
        with trio.move_on_after(seconds):
            await function()

    @staticmethod
    def shield():
        return trio.CancelScope(shield=True)

    @staticmethod
    async def outlast(event):
        with trio.CancelScope(shield=True):
            await event.wait()


class Asyncio:
    name, Cancelled, sleep = "asyncio", asyncio.CancelledError, staticmethod(asyncio.sleep)
    Event = asyncio.Event

    @staticmethod
    async def together(function, count, gather=False):
        if gather:
            await asyncio.gather(*map(function, range(count)))
            return
        async with asyncio.TaskGroup() as group:
            for number in range(count):
                group.create_task(function(number))

    @staticmethod
    async def race(function, count):
        async def run(number):
            await function(number)
            for task in tasks:
                if task is not asyncio.current_task():
                    task.cancel()

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run(number)) for number in range(count)]

    @staticmethod
    async def within(seconds, function):
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await function()

    shield = nullcontext  # A task is cancelled only once.

    @staticmethod
    async def outlast(event):
        cancelled = False
        while not event.is_set():
            try:
                await event.wait()
            except asyncio.CancelledError:
                cancelled = True
        if cancelled:
            asyncio.current_task().cancel()


def running():
    return Trio if trio.lowlevel.in_trio_task() else Asyncio


LOOPS = {loop.name: loop for loop in (Trio, Asyncio)}

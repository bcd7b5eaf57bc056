"""A link to the test database that can fail."""

import contextlib

import trio

from tests.postgres import shared_server


class Proxy:
    """`trap` is applied to the next message that holds `bait`, and `sprung` is set when it has been.

    "lose request" and "lose reply" close the connection. "swallow reply" leaves it open and silent. "stall
    request" holds back the last byte, and "stall reply" the whole reply, until `reconnect`.
    """

    def __init__(self, url):
        self.url, self.sprung = url, trio.Event()
        self._trap = self._bait = None
        self._refusing = False
        self._flowing = trio.Event()
        self._flowing.set()
        self._pipes = set()

    async def serve(self, task_status):
        (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.url = self.url.replace(f":{shared_server().port}/", f":{listener.socket.getsockname()[1]}/")
        task_status.started(self)
        await trio.serve_listeners(self._pipe, [listener])

    def set_trap(self, trap, bait=b"EXECUTE append"):
        self._trap, self._bait = trap, bait

    def admit_none(self):
        self._refusing = True

    def disconnect(self):
        self.admit_none()
        for pipe in self._pipes:
            pipe.cancel()

    def reconnect(self):
        self._refusing = False
        self._flowing.set()

    async def _pipe(self, client):
        if self._refusing:
            return
        reply_trap = None

        async def requests():
            nonlocal reply_trap
            async for data in client:
                await self._flowing.wait()
                if self._trap and self._bait in data:
                    trap, self._trap = self._trap, None
                    if trap == "lose request":
                        return self.sprung.set()
                    if trap == "stall request":
                        await server.send_all(data[:-1])
                        data = data[-1:]
                        await self._stall()
                    else:
                        reply_trap = trap
                await server.send_all(data)

        async def replies():
            async for data in server:
                if reply_trap == "lose reply":
                    return self.sprung.set()
                if reply_trap == "swallow reply":
                    self.sprung.set()
                    continue
                if reply_trap == "stall reply" and not self.sprung.is_set():
                    await self._stall()
                await self._flowing.wait()
                await client.send_all(data)

        async def one_way(copy):
            with contextlib.suppress(trio.BrokenResourceError):
                await copy()
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            self._pipes.add(nursery.cancel_scope)
            with contextlib.suppress(OSError):
                async with await trio.open_tcp_stream("127.0.0.1", shared_server().port) as server:
                    nursery.start_soon(one_way, requests)
                    await one_way(replies)

    async def _stall(self):
        self._flowing = trio.Event()
        self.sprung.set()
        await self._flowing.wait()

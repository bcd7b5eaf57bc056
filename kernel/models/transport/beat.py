"""Reading all flowing replies in one task.

Waking a task for each token costs many times what the token does, and text is published only every 60 ms.
So one task takes in every reply's bytes as they come, and wakes a reply's own task only on a beat that all
share, or at once when its response ends. What they then say goes to the store in one commit.
"""

import selectors

import trio

from ...runtime.turns.text import INTERVAL_SECONDS
from .connection import Connection

# With many replies flowing, the reader rests between looks, so that each look finds several. A rest is
# the longest that the end of a reply can go unseen.
REST_SECONDS_PER_REPLY = 0.0005
LONGEST_REST_SECONDS = 0.01
_SHORTEST_REST_SECONDS = 0.001


class _Reader:
    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self.watched: set[Connection] = set()
        self.waiting: dict[Connection, trio.Event] = {}

    def release(self, connection: Connection) -> None:
        if connection in self.watched:
            self.watched.remove(connection)
            self.selector.unregister(connection.fd)
        if (event := self.waiting.pop(connection, None)) is not None:
            event.set()

    async def run(self) -> None:
        beat = trio.current_time() + INTERVAL_SECONDS
        with self.selector:
            try:
                while self.watched:
                    ready = self.selector.select(0)
                    for key, _ in ready:
                        if key.data.take_in():
                            self.release(key.data)
                    if (now := trio.current_time()) >= beat:
                        beat = now + INTERVAL_SECONDS
                        waiting, self.waiting = self.waiting, {}
                        for event in waiting.values():
                            event.set()
                    rest = min(REST_SECONDS_PER_REPLY * len(self.watched), LONGEST_REST_SECONDS)
                    if ready and rest >= _SHORTEST_REST_SECONDS:
                        await trio.sleep_until(min(now + rest, beat))
                    else:
                        with trio.move_on_at(beat):
                            await trio.lowlevel.wait_readable(self.selector.fileno())
            finally:
                self.watched.clear()
                _reader.set(None)


_reader = trio.lowlevel.RunVar[_Reader | None]("reader", default=None)


async def next_beat(connection: Connection) -> None:
    """Have the connection read until the next beat, or until its response is over."""
    if (reader := _reader.get()) is None:
        _reader.set(reader := _Reader())
        trio.lowlevel.spawn_system_task(reader.run, name="model replies")
    if connection not in reader.watched:
        reader.selector.register(connection.fd, selectors.EVENT_READ, connection)
        reader.watched.add(connection)
    event = reader.waiting[connection] = trio.Event()
    await event.wait()


def release(connection: Connection) -> None:
    """Stop reading it. This must come before it is closed."""
    if reader := _reader.get():
        reader.release(connection)

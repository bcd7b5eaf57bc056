"""Telling other nodes which sessions have changed, and hearing what they tell.

A notification wakes a server process for every node. So a tail that grows is announced only once another
node has shown, by reading that session, that it follows it.
"""

from collections.abc import Container, Iterable
from typing import Any

import trio

from ...core.values import NAME_BYTES
from ..shared import News
from . import nodes
from .lane import Lane
from .link import Link, Notice, Unreachable

# A notification holds under 8,000 bytes.
NAMES_PER_NOTICE = 7900 // (NAME_BYTES + 1)
# A follower asks again at most once a renewal. This outlasts that, for an owner that lets go and returns.
FOLLOW_SECONDS = 10.0


class Notifier:
    def __init__(self, node: int, lane: Lane, silence_seconds: float) -> None:
        self._node, self._lane, self._silence_seconds = node, lane, silence_seconds
        self._link = Link(lane.link.database)
        self._listening = self._alone = False
        self._following: set[tuple[int, str]] = set()
        self._followed: dict[str, float] = {}  # When each was last asked for.

    def close(self) -> None:
        self._link.close()

    def renewed(self, live: set[int], owned: Container[str]) -> None:
        if self._alone and len(live) > 1:
            # It announces nothing while alone, and the newcomer was listening before it knew.
            self._send(self._notice(nodes.SESSIONS_CHANNEL))
        self._alone = len(live) == 1
        self._following.clear()
        stale = trio.current_time() - FOLLOW_SECONDS
        self._followed = {name: at for name, at in self._followed.items() if at > stale or name in owned}

    def notices(self, changed: Iterable[str], only_grown: Container[str] = ()) -> list[Notice]:
        """What to send with a commit."""
        names = [] if self._alone else [n for n in changed if n not in only_grown or n in self._followed]
        return [
            self._notice(nodes.SESSIONS_CHANNEL, *names[start : start + NAMES_PER_NOTICE])
            for start in range(0, len(names), NAMES_PER_NOTICE)
        ]

    def announce(self, changed: Iterable[str], only_grown: Container[str] = ()) -> None:
        for notice in self.notices(changed, only_grown):
            self._send(notice)

    def announce_due(self) -> None:
        if not self._alone:
            self._send(self._notice(nodes.DUE_CHANNEL))

    def follow(self, holder: int, name: str) -> None:
        if (holder, name) not in self._following:
            self._following.add((holder, name))
            self._send(self._notice(f"{nodes.FOLLOW_CHANNEL}{holder}", name))

    def _notice(self, channel: str, *names: str) -> Notice:
        return channel, "\n".join([str(self._node), *names])

    def _send(self, notice: Notice) -> None:
        self._lane.tell(nodes.NOTIFY, {"channel": notice[0], "payload": notice[1]})

    async def listen(self) -> News:
        own = [f"{channel}{self._node}" for channel in (nodes.MAIL_CHANNEL, nodes.FOLLOW_CHANNEL)]
        channels = nodes.SESSIONS_CHANNEL, nodes.NODES_CHANNEL, nodes.DUE_CHANNEL, *own
        listen = ";".join(f"LISTEN {channel}" for channel in channels).encode()
        while True:
            try:
                if self._listening and (found := await self._link.notifications(self._silence_seconds)):
                    return self._news(found)
                # On a link that is already listening, this only shows that it is alive.
                await self._link.query(lambda _: listen, self._silence_seconds)
            except Unreachable as error:
                self._listening = False
                await self._link.back_off(error, vital=False)
                continue
            if not self._listening:
                self._listening = True
                return News(missed=True)

    def _news(self, notifications: list[Any]) -> News:
        news = News()
        for notification in notifications:
            sender, *names = notification.extra.decode().split("\n")
            channel = notification.relname.decode()
            if channel.startswith(nodes.FOLLOW_CHANNEL):
                # Their tails may have grown since the follower read them.
                self.announce([name for name in names if name not in self._followed])
                self._followed.update(dict.fromkeys(names, trio.current_time()))
            elif sender != str(self._node):
                news.changed.update(names)
                news.missed |= channel == nodes.SESSIONS_CHANNEL and not names
                news.nodes |= channel == nodes.NODES_CHANNEL
                news.due |= channel == nodes.DUE_CHANNEL
                news.mail |= channel.startswith(nodes.MAIL_CHANNEL)
        return news

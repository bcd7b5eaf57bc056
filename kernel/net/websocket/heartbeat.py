"""How a server keeps a link alive, and drops a peer that has gone silent or has stopped reading."""

from ..errors import log
from .link import Link

TICK_SECONDS = 2


class Heartbeat:
    __slots__ = ("_limit", "_link", "_reads", "_silent_seconds", "_stuck_seconds", "_writes")

    def __init__(self, link: Link, silence_seconds: float) -> None:
        self._link, self._limit = link, silence_seconds
        self._reads = self._writes = 0
        self._silent_seconds = self._stuck_seconds = 0.0

    def tick(self) -> None:
        link, outbox, limit = self._link, self._link.outbox, self._limit
        heard, wrote = outbox.reads != self._reads or link.occupied, outbox.writes != self._writes
        self._reads, self._writes = outbox.reads, outbox.writes
        # A write that keeps blocking and keeps moving shows a reader, whose pong is stuck behind it.
        self._silent_seconds = 0 if heard or (wrote and outbox.busy) else self._silent_seconds + TICK_SECONDS
        self._stuck_seconds = self._stuck_seconds + TICK_SECONDS if outbox.busy and not wrote else 0
        if max(self._silent_seconds, self._stuck_seconds) > limit:
            log.info("dropping a connection that has not responded for %g s", limit)
            link.abort()
        elif self._silent_seconds >= limit / 3:
            link.probe()
        elif heard and not wrote:
            # Its own probe may be stuck behind a long upload, or behind requests that we have yet to read.
            link.reassure()

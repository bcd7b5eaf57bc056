"""Deleting sessions that have been idle for too long."""

from collections.abc import Callable, Container

import trio

from ...core.errors import StoreError
from ...stores.base import Store
from ..error_log import log

BATCH = 100
LONGEST_REST_SECONDS = 60


async def delete_idle(
    store: Store,
    seconds: float,
    now: Callable[[], float],
    in_use: Container[str],
    deleted: Callable[[str], None],
) -> None:
    """Runs for ever. The store's fence spares a session that is written to meanwhile."""
    while True:
        count = 0
        try:
            for head in await store.idle(now() - seconds, BATCH):
                await trio.lowlevel.checkpoint()
                if head.name not in in_use and await store.delete(head):
                    deleted(head.name)
                    count += 1
        except StoreError as error:
            log.warning("idle sessions will be deleted later: %s", error)
        await trio.sleep(0 if count else min(max(seconds / 4, 0.05), LONGEST_REST_SECONDS))

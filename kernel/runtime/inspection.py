"""A store opened without a running kernel: nothing is recovered, and no turn runs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from ..core.errors import BrokenInvariant
from ..stores import open_store
from ..stores.base import Store
from .agents import Agents
from .directories import Directories
from .kernel import DEFAULT_LIMITS, LocalKernel
from .reading.archive import Archive
from .turns.turn import Turn


@asynccontextmanager
async def open_archive(location: str, *, write: bool, create: bool = False) -> AsyncIterator[Archive]:
    store = await open_store(location, create=create, write=write)
    try:
        yield Archive(store, DEFAULT_LIMITS)
    finally:
        with trio.CancelScope(shield=True):
            await store.aclose()


async def _no_agent(turn: Turn) -> None:
    raise BrokenInvariant("a turn ran with no kernel")


def offline_kernel(store: Store) -> LocalKernel:
    """It can list, read, fork and export, and refuses every command."""
    kernel = LocalKernel(Agents(_no_agent), store, Directories("/"))
    kernel.lifecycle.stopping = True
    return kernel

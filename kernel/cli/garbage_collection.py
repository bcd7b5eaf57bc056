"""When a server's process collects reference cycles."""

import gc
import time

import trio

# In CPU time, so that an idle server never collects.
LEAST_SECONDS_BETWEEN = 1
SHARE_OF_CPU = 0.005
LOOK_SECONDS = 1


def collect_seldom() -> None:
    gc.freeze()
    gc.set_threshold(20_000)


async def sweep() -> None:
    """Python counts objects, so it can wait for hours while a few errors in cycles hold megabytes each."""
    due = 0.0
    while True:
        await trio.sleep(LOOK_SECONDS)
        if (start := time.process_time()) >= due:
            gc.collect()
            end = time.process_time()
            due = end + max(LEAST_SECONDS_BETWEEN, (end - start) / SHARE_OF_CPU)

from contextlib import asynccontextmanager

import pytest

import kernel

pytest_plugins = ["tests.both_loops"]


@pytest.fixture(params=["library", "socket"])
def boot(request, tmp_path):
    """`open_kernel` on one SQLite file, used directly or through a server and a client."""

    @asynccontextmanager
    async def boot(agent, **options):
        options = {"store": tmp_path / "sessions.db", "roots": [tmp_path]} | options
        async with kernel.open_kernel(agent, **options) as k:
            if request.param == "library":
                yield k
                return
            async with kernel.serve(k) as server, kernel.connect(server.url, token=server.token) as remote:
                yield remote

    return boot

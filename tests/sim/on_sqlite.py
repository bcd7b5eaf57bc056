"""The same world on a real SQLite file, so that every query meets every state."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from kernel.stores import open_store
from kernel.stores.sqlite.worker import Worker
from tests.sim.machine import OneKernel
from tests.sim.world import World


async def _in_place(worker, function, **options):
    """The simulated disk supplies the delays. A thread's own would follow no seed."""
    return function()


class SqliteWorld(World):
    def __init__(self, seed, **options):
        super().__init__(seed, **options)
        self._undo = ExitStack()
        self._undo.enter_context(mock.patch.multiple(Worker, run=_in_place, _work=lambda *args: None))
        path = Path(self._undo.enter_context(TemporaryDirectory())) / "sessions.db"
        self.sim.store = self.sim.run(open_store, path)

    def __exit__(self, *error):
        with self._undo, self.sim:
            for node in self.nodes:
                node.crash()
            self.sim.run(self.sim.store.aclose)


class OnSqlite(OneKernel):
    world_class = SqliteWorld

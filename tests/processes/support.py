"""Hearing from child processes, and killing a kernel that has some."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import trio

HERE = Path(__file__).parent
PATIENCE = 60


class Reports:
    """A named pipe that children write JSON lines to."""

    def __init__(self, path):
        os.mkfifo(path)
        self.path = str(path)
        self.fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self._data = b""
        self._taken = set()

    def all(self, field):
        try:
            while True:
                self._data += os.read(self.fd, 65536)
        except BlockingIOError:
            reports = map(json.loads, self._data.split(b"\n")[:-1])
        return [report for report in reports if field in report]

    async def next(self, field, value=...):
        """The first such report that has not been returned before."""
        with trio.fail_after(PATIENCE):
            while True:
                for number, report in enumerate(self.all(field)):
                    if (field, number) not in self._taken and value in (..., report[field]):
                        self._taken.add((field, number))
                        return report
                await trio.lowlevel.wait_readable(self.fd)


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


async def gone(*pids):
    """There is no portable event for the death of a process that is not our child."""
    with trio.fail_after(PATIENCE):
        for pid in pids:
            while alive(pid):
                await trio.sleep(0.01)


async def run(session, text, **options):
    with trio.fail_after(PATIENCE):
        return await session.wait(await session.send(text, **options))


@asynccontextmanager
async def doomed_kernel(directory, sort, command, text, until):
    """Gives the turn's id once it has stored an `until` event, and SIGKILLs the kernel after the block."""
    argv = [sys.executable, HERE / "doomed.py", json.dumps([sort, command, text, until])]
    process = await trio.lowlevel.open_process(argv, cwd=directory, stdout=subprocess.PIPE)
    try:
        with trio.fail_after(PATIENCE):
            turn_id = (await process.stdout.receive_some()).decode().strip()
        assert turn_id
        yield turn_id
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
            await process.stdout.aclose()

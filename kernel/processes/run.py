"""Running one command for a turn."""

import math
from contextlib import suppress
from pathlib import Path

import trio
from attrs import frozen

from ..core import values
from ..core.errors import ProcessFailed
from ..core.limits import Limits
from ..exception_groups import plain_errors
from .child import (
    Child,
    Command,
    Variables,
    describe_exit,
    inherited,
    open_child,
    split_command,
    with_variables,
)

# Only a process that the reaper could not kill holds a pipe open for longer.
DRAIN_SECONDS = 1
ERROR_BYTES = 2000


@frozen
class ProcessResult:
    """A negative `returncode` is a signal. If `truncated`, the middle of a long output was left out."""

    returncode: int
    stdout: str
    stderr: str
    truncated: bool = False
    timed_out: bool = False


class Output:
    """The start and the end of a stream: `limit` bytes in all, of which `head` are from the start."""

    def __init__(self, limit: int, head: int) -> None:
        self.dropped = 0
        self._limit, self._head_limit = limit, head
        self._head, self._tail = bytearray(), bytearray()

    async def collect(self, stream: trio.abc.ReceiveStream) -> None:
        async for data in stream:
            room = self._head_limit - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            if (excess := len(self._head) + len(self._tail) - self._limit) > 0:
                del self._tail[:excess]
                self.dropped += excess

    def text(self) -> str:
        gap = f"\n[{self.dropped:,} bytes left out]\n" if self.dropped else ""
        return (self._head + gap.encode() + self._tail).decode(errors="replace")


async def run_process(
    limits: Limits,
    directory: Path,
    command: Command,
    input: str | bytes,
    env: Variables | None,
    timeout: float | None,
    check: bool,
) -> ProcessResult:
    argv = split_command(command)
    variables = with_variables(inherited(), {"PWD": str(directory), **(env or {})})
    seconds = math.inf if timeout is None else values.check_seconds(timeout, "the timeout")
    if not isinstance(input, bytes):
        input = values.check_text(input, "the input", limits.result_bytes).encode()
    most = limits.output_bytes
    out, err = Output(most, most // 2), Output(most, most // 2)
    async with open_child(argv, directory, variables) as child:
        with plain_errors():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_feed, child, input)
                nursery.start_soon(out.collect, child.stdout)
                nursery.start_soon(err.collect, child.stderr)
                with trio.move_on_after(seconds) as timer:
                    returncode = await child.wait()
                if timer.cancelled_caught:
                    child.kill()
                    returncode = await child.wait()
                nursery.cancel_scope.relative_deadline = DRAIN_SECONDS
    result = ProcessResult(
        returncode, out.text(), err.text(), bool(out.dropped or err.dropped), timer.cancelled_caught
    )
    if check and returncode:
        ending = f"timed out after {seconds:g} s" if result.timed_out else describe_exit(returncode)
        raise ProcessFailed(f"{argv[0]} {ending}\n{result.stderr[-ERROR_BYTES:]}".strip())
    return result


async def _feed(child: Child, data: bytes) -> None:
    async with child.stdin:
        with suppress(trio.BrokenResourceError):  # A child need not read it all.
            await child.stdin.send_all(data)

"""Child processes that cannot outlive their `async with` block, or the kernel. `reaper.py` sees to it."""

import marshal
import os
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from ..core.errors import InvalidInput, ProcessFailed

StrPath = str | os.PathLike[str]
Command = str | Sequence[StrPath]
Variables = Mapping[str, str | None]

REAPER = str(Path(__file__).with_name("reaper.py"))
REAP_SECONDS = 2
# What programs need to find their files and read text, and none of which holds a secret.
INHERITED = (
    *("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"),
    *("LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "SSL_CERT_DIR", "SSL_CERT_FILE"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    "LD_LIBRARY_PATH",  # Some builds of Python, which the reaper is written in, cannot start without it.
)


def split_command(command: Command) -> list[str]:
    """A string is split as a shell would split it, but no shell ever sees it."""
    try:
        argv = shlex.split(command) if isinstance(command, str) else [os.fsdecode(word) for word in command]
        if not argv or not argv[0] or any(b"\0" in os.fsencode(word) for word in argv):
            raise ValueError("it needs a program, and can hold no NUL")
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"the command is not usable: {error}") from None
    return argv


def anchored(argv: Sequence[str], here: StrPath = ".") -> tuple[str, ...]:
    """For a child that runs elsewhere, though `node ./agent.js` means the file that is `here`."""
    paths = {word: os.path.abspath(os.path.join(here, word)) for word in argv if "/" in word or "." in word}
    return tuple(paths[word] if word in paths and os.path.isfile(paths[word]) else word for word in argv)


def inherited() -> dict[str, str]:
    """What a child prints is often stored and shown to a model, so it gets no other variable unasked."""
    return {name: os.environ[name] for name in INHERITED if name in os.environ}


def with_variables(base: Mapping[str, str], changes: Variables | None) -> dict[str, str]:
    """None removes a variable."""
    for name, value in (changes or {}).items():
        try:
            if (
                not name
                or "=" in name
                or b"\0" in os.fsencode(name) + os.fsencode("" if value is None else value)
            ):
                raise ValueError
        except (TypeError, ValueError):
            raise InvalidInput(f"the environment variable {name!r} needs a plain name and text") from None
    return {name: value for name, value in {**base, **(changes or {})}.items() if value is not None}


def describe_exit(returncode: int) -> str:
    return f"exited with status {returncode}" if returncode >= 0 else f"was killed by signal {-returncode}"


class Child:
    def __init__(self, reaper: trio.Process, lifeline: trio.SocketStream) -> None:
        assert reaper.stdin and reaper.stdout and reaper.stderr
        self.stdin, self.stdout, self.stderr = reaper.stdin, reaper.stdout, reaper.stderr
        self._lifeline = lifeline
        self._reports = b""
        self._pid = 0

    async def start(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        with suppress(trio.BrokenResourceError):
            await self._lifeline.send_all(marshal.dumps(([os.fsencode(word) for word in argv], variables)))
        pid = await self._report()
        if pid is None or pid < 0:
            reason = "its reaper died" if pid is None else os.strerror(-pid)
            raise ProcessFailed(f"cannot start {argv[0]!r}: {reason}")
        self._pid = pid

    def kill(self) -> None:
        with suppress(OSError):
            self._lifeline.socket.shutdown(socket.SHUT_WR)

    async def wait(self) -> int:
        """The return code, once the child and all its descendants are gone. For one caller."""
        if (returncode := await self._report()) is None:
            with suppress(OSError):  # Something killed the reaper.
                os.killpg(self._pid, signal.SIGKILL)
            return -signal.SIGKILL.value
        return returncode

    async def _report(self) -> int | None:
        with suppress(trio.BrokenResourceError):
            while b"\n" not in self._reports and (data := await self._lifeline.receive_some()):
                self._reports += data
        line, _, self._reports = self._reports.partition(b"\n")
        return int(line) if line else None


@asynccontextmanager
async def open_child(argv: Sequence[str], directory: Path, env: Mapping[str, str]) -> AsyncIterator[Child]:
    ours, theirs = trio.socket.socketpair()
    with ours:
        try:
            with theirs:
                os.set_blocking(theirs.fileno(), True)
                reaper = await trio.lowlevel.open_process(
                    [sys.executable, "-I", "-S", REAPER, str(theirs.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    cwd=directory,
                    env=inherited(),
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
        except OSError as error:
            raise ProcessFailed(f"cannot start {argv[0]!r}: {error}") from None
        child = Child(reaper, trio.SocketStream(ours))
        try:
            await child.start(argv, env)
            yield child
        finally:
            child.kill()
            with trio.move_on_after(REAP_SECONDS, shield=True):
                for pipe in (child.stdin, child.stdout, child.stderr):
                    await pipe.aclose()
                await reaper.wait()

"""A small program that stands between the kernel and one child, and leaves none of its descendants behind.

It holds one end of a socket, the lifeline. The kernel sends the command down it, and closes the other end to
kill the child; so does the operating system, however the kernel dies. The reaper answers with two numbers,
a line each: the child's pid (or minus an errno if it could not start), and later its return code.

A fork of the kernel, such as a worker in a process pool, would hold the lifeline open, so the reaper also
looks now and then at who its parent is.

It is run as a script for every child, so it imports as little as it can.
"""

import marshal
import os
import select
import signal
import sys
from contextlib import suppress

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
LOOK_MILLISECONDS = 1000
LINUX = sys.platform == "linux"


def prctl(option: int, value: int) -> None:
    if LINUX:
        import ctypes

        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def start(argv: list[bytes], env: dict[bytes, bytes]) -> int:
    failure, report = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.setsid()
            prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored_by_python, signal.SIG_DFL)
            os.execvpe(argv[0], argv, env)
        except OSError as error:
            os.write(report, str(error.errno).encode())
        finally:
            os._exit(127)
    os.close(report)
    if errno := os.read(failure, 16):
        os.waitpid(pid, 0)
        return -int(errno)
    return pid


def wait(pid: int, lifeline: int, signals: int, parent: int) -> int:
    """The child's wait status, once it has exited or been killed."""
    poll = select.poll()
    poll.register(lifeline, select.POLLIN)
    poll.register(signals, select.POLLIN)
    while lifeline not in (ready := dict(poll.poll(LOOK_MILLISECONDS))) and os.getppid() == parent:
        if ready:
            os.read(signals, 4096)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                return ended[1]
    try:
        os.killpg(pid, signal.SIGKILL)
    except PermissionError:  # It has become another user. Its other descendants can still be swept.
        return signal.SIGKILL
    return os.waitpid(pid, 0)[1]


def adopted() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:
            if stat.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                found.append(int(name))
    return found


def sweep() -> None:
    """Kill the orphans that this process has adopted, and then theirs, until there are none."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            killed = []
            for pid in adopted():
                with suppress(PermissionError):
                    os.kill(pid, signal.SIGKILL)
                    killed.append(pid)
            if not killed:
                return
            for pid in killed:
                os.waitpid(pid, 0)


def main(lifeline: int) -> None:
    parent = os.getppid()
    os.set_inheritable(lifeline, False)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    # A service manager signals every process at once, and this one has to be the last to go.
    for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    with open(lifeline, "rb", closefd=False) as orders:
        pid = start(*marshal.load(orders))
    os.closerange(0, 3)
    with suppress(OSError):
        os.write(lifeline, b"%d\n" % pid)
    if pid > 0:
        status = wait(pid, lifeline, signals, parent)
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        sweep()
        os.write(lifeline, b"%d\n" % os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):  # The kernel has lost interest.
        main(int(sys.argv[1]))
    os._exit(0)

"""`turn-kernel` as a real process. Its methods block, which suits Trio tests too: they only wait on it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parent.parent
TOKEN = "a-token-for-tests"


def command(*words):
    return [sys.executable, "-m", "kernel", *map(str, words)]


def environment(**extra):
    """A value of None removes that variable."""
    merged = (
        os.environ | {"TURN_KERNEL_TOKEN": TOKEN, "PYTHONPATH": str(ROOT), "TURN_KERNEL_STORE": None} | extra
    )
    return {name: str(value) for name, value in merged.items() if value is not None}


def run(*words, cwd, input="", **env):
    return subprocess.run(
        command(*words),
        cwd=cwd,
        env=environment(**env),
        input=input,
        capture_output=True,
        text=True,
        timeout=120,
    )


class ServerProcess:
    """`turn-kernel serve WORDS` in `directory`. It keeps its port across restarts, and logs to `log`."""

    def __init__(self, directory, *words, **env):
        self.directory = Path(directory)
        self.words, self.env = words, env
        self.port = 0
        self.process = None
        self._log = self.directory / f"server-{id(self)}.log"

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.kill()

    @property
    def log(self):
        return self._log.read_text()

    def line(self):
        return command("serve", *self.words, "--port", self.port)

    def spawn(self, **options):
        self.kill()
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self.line(),
                cwd=self.directory,
                env=environment(**self.env),
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                **options,
            )
        return self.process

    def start(self, **options):
        line = self.spawn(**options).stdout.readline()
        assert line.startswith("listening on ws"), self.log
        self.url = line.split()[-1]
        self.port = urlsplit(self.url).port
        self.http_url = self.url.replace("ws", "http", 1).rstrip("/")
        return self

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process.stdout.close()

    def stop(self, number=signal.SIGTERM):
        """The exit status, and the seconds that it took."""
        start = time.monotonic()
        self.process.send_signal(number)
        return self.process.wait(60), time.monotonic() - start


class MountedProcess(ServerProcess):
    """`agent` mounted at /agent in FastAPI, under uvicorn or hypercorn on Trio. See `tests.net.mounted`."""

    def __init__(self, directory, agent, host="uvicorn", **env):
        super().__init__(directory, agent, host, **env)

    def line(self):
        return [sys.executable, "-m", "tests.net.mounted", *self.words, str(self.port)]

"""A throwaway PostgreSQL server on loopback, for tests and benchmarks."""

import atexit
import functools
import itertools
import os
import pwd
import random
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from .support import require


def programs():
    """The folder that holds the server's programs, or None. Debian keeps them off the PATH."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    return next((Path(path).resolve().parent for path in found if path), None)


def _free_port():
    # Below the ephemeral range, so that no client takes it while the server restarts.
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


class Server:
    """Without `durable` it skips fsync, which only a power cut would show."""

    def __init__(self, *, durable=False):
        self.port, self.password = _free_port(), secrets.token_hex(8)
        self._durable = durable
        self._numbers = itertools.count()
        self._process = None
        # The usual temporary directory may be in memory, which would make fsync free.
        self._home = Path(tempfile.mkdtemp(prefix="turn-kernel-pg-", dir="/var/tmp" if durable else None))
        self._as = {"cwd": self._home}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self._home, nobody.pw_uid, nobody.pw_gid)
            self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        try:
            (self._home / "password").write_text(self.password)
            (self._home / "password").chmod(0o644)
            options = "-D data -U test -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
            initdb = [programs() / "initdb", *options.split()]
            subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._as)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.crash()
        shutil.rmtree(self._home)

    def start(self):
        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories="]
        settings += ["max_connections=200", f"fsync={self._durable}"]
        command = [programs() / "postgres", "-D", "data", *(f"--{setting}" for setting in settings)]
        with (self._home / "log").open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        while self._process.poll() is None:
            try:
                return psycopg.connect(self.url()).close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL did not start:\n{(self._home / 'log').read_text()[-2000:]}")

    def crash(self):
        """Stop with no checkpoint, so that the next start must replay its log."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    @property
    def pid(self):
        return self._process.pid

    def url(self, database="postgres"):
        return f"postgresql://test:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"db{next(self._numbers)}"
        query(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)


def query(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


@functools.cache
def shared_server():
    """One for all the tests of this process."""
    require(programs(), "the PostgreSQL server program")
    server = Server().__enter__()
    atexit.register(server.__exit__)
    return server


def empty_store():
    """The URL of a database with no store in it. Dropping a schema is far quicker than making a database."""
    url = shared_server().url()
    query(url, "DROP SCHEMA IF EXISTS turn_kernel CASCADE")
    return url

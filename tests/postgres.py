"""A throwaway PostgreSQL server on loopback, for tests and benchmarks."""

import atexit
import contextlib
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


def _unprivileged(home):
    """Options for a child process that works in `home`. PostgreSQL and PgBouncer refuse to run as root."""
    if os.geteuid() != 0:
        return {"cwd": home}
    nobody = pwd.getpwnam("nobody")
    os.chown(home, nobody.pw_uid, nobody.pw_gid)
    return {"cwd": home, "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _wait_until_up(process, url, log):
    while process.poll() is None:
        try:
            return psycopg.connect(url).close()
        except psycopg.OperationalError:
            time.sleep(0.05)
    raise RuntimeError(f"{process.args[0]} did not start:\n{log.read_text()[-2000:]}")


class Server:
    """Without `durable` it skips fsync, which only a power cut would show. It is a standby of a `primary`."""

    def __init__(self, *, durable=False, primary=None):
        self.port, self.password = _free_port(), primary.password if primary else secrets.token_hex(8)
        self._durable, self._primary = durable, primary
        self._numbers = itertools.count()
        self._process = None
        # The usual temporary directory may be in memory, which would make fsync free.
        self._home = Path(tempfile.mkdtemp(prefix="turn-kernel-pg-", dir="/var/tmp" if durable else None))
        self._as = _unprivileged(self._home)

    def __enter__(self):
        try:
            (self._home / "password").write_text(self.password)
            (self._home / "password").chmod(0o644)
            options = "-D data -U test -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
            make = [programs() / "initdb", *options.split()]
            if self._primary:
                options = "-D data --write-recovery-conf --checkpoint fast --no-sync --no-manifest -d"
                make = [programs() / "pg_basebackup", *options.split(), self._primary.url()]
            subprocess.run(make, check=True, stdout=subprocess.DEVNULL, **self._as)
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
        _wait_until_up(self._process, self.url(), self._home / "log")

    def configure(self, setting, value):
        query(self.url(), f"ALTER SYSTEM SET {setting} = '{value}'")
        query(self.url(), "SELECT pg_reload_conf()")
        while query(self.url(), f"SHOW {setting}") != [(value,)]:
            time.sleep(0.01)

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


@contextlib.contextmanager
def pooler(server, mode, size):
    """The URL of a PgBouncer in front of `server`. It resets no settings, so that any left behind show."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    require(program, "PgBouncer")
    port = _free_port()
    with tempfile.TemporaryDirectory(prefix="turn-kernel-pooler-") as folder:
        home = Path(folder)
        (home / "users").write_text(f'"test" "{server.password}"')
        (home / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n"
            f"pool_mode = {mode}\ndefault_pool_size = {size}\nserver_reset_query = DEALLOCATE ALL\n"
        )
        with (home / "log").open("w") as log:
            process = subprocess.Popen([program, "ini"], stdout=log, stderr=log, **_unprivileged(home))
        try:
            url = server.url().replace(f":{server.port}/", f":{port}/")
            _wait_until_up(process, url, home / "log")
            yield url
        finally:
            process.kill()
            process.wait()


def query(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description is not None else None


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

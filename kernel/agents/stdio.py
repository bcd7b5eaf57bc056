"""A child that speaks JSON, one message a line, as ACP agents and MCP servers do."""

import json
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from copy import copy
from pathlib import Path

import orjson
import trio

from ..core import values
from ..core.errors import InvalidInput, ProcessFailed
from ..core.limits import MIB
from ..core.values import Json
from ..models.scrubbing import SHORTEST_KEY
from ..processes.child import Child, describe_exit, open_child
from ..processes.run import ERROR_BYTES, Output

START_SECONDS = 60.0
LINE_BYTES = 32 * MIB
UNSENT_MESSAGES = 10_000
# How long a child that has failed gets to give its exit status and its last words.
LAST_WORDS_SECONDS = 1
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
# Stricter, because these are hidden even in results, where a wrong guess would garble the user's text.
_KEY_NAME = re.compile("(API_KEY|AUTH_TOKEN)$")
HIDDEN = "[secret]"
FAULT_CHARACTERS = 800


class Garbage(Exception):
    """A line is not a message of the protocol."""


def _integer(digits: str) -> int | str:
    """One that is too big to store is kept as its digits, rather than rounded."""
    return int(digits) if len(digits) <= 20 and int(digits) in values.INTEGERS else digits


def parse(line: bytes) -> dict[str, Json]:
    try:
        message = values.loads(line)
    except (orjson.JSONDecodeError, InvalidInput):
        try:
            # JavaScript writes half a surrogate pair wherever it cuts a string in the middle of one.
            loose = json.loads(line.decode(errors="replace"), parse_int=_integer, parse_constant=str)
            message = orjson.loads(json.dumps(loose, ensure_ascii=False).encode(errors="replace"))
        except (ValueError, RecursionError):
            raise Garbage from None
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        raise Garbage
    return message


class Peer:
    """Cancelling `scope` kills it. If it ends any other way, `failure` says how."""

    def __init__(self, child: Child, label: str, env: Mapping[str, str], scope: trio.CancelScope) -> None:
        self.failure: ProcessFailed | None = None
        self.scope = scope
        self._child = child
        self._label = label
        self._secrets = [value for name, value in env.items() if _SECRET_NAME.search(name) and len(value) > 7]
        self._keys = [
            os.fsencode(v) for name, v in env.items() if _KEY_NAME.search(name) and len(v) >= SHORTEST_KEY
        ]
        self._errors, self._errors_ended = Output(ERROR_BYTES, 0), trio.Event()
        self._outbox, self._unsent = trio.open_memory_channel[bytes](UNSENT_MESSAGES)

    def send(self, message: Mapping[str, Json]) -> None:
        """Never waits, so that a turn can use it while it is being cancelled."""
        try:
            self._outbox.send_nowait(orjson.dumps({"jsonrpc": "2.0", **message}) + b"\n")
        except trio.WouldBlock:
            self.failure = self.failure or self.fault("has stopped reading its input")
            self._child.kill()

    def fault(self, what: str) -> ProcessFailed:
        """An error that is fit to store, with the end of what the child wrote to standard error."""
        text, errors = f"{self._label} {self._hide(what)[:FAULT_CHARACTERS]}", self._hide(self._errors.text())
        if self._errors.dropped:  # The cut may have left the end of a secret.
            note, _, tail = errors.lstrip().partition("\n")
            errors = f"{note}\n{tail[max(map(len, self._secrets), default=0) :]}"
        if errors := errors.strip():
            text += f". Its last error output:\n{errors}"
        return ProcessFailed(text)

    def _hide(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return text

    async def read(self, receive: Callable[[bytes], Awaitable[None]]) -> None:
        """Pass on each line until the child ends or `receive` raises `Garbage`, and then raise why."""
        what = await self._read_lines(receive)
        if what is not None:
            self._child.kill()
        with trio.move_on_after(LAST_WORDS_SECONDS):
            returncode = await self._child.wait()
            what = what or describe_exit(returncode)
            await self._errors_ended.wait()
        self.failure = self.failure or self.fault(what or "closed its output")
        raise copy(self.failure)  # The one that is kept must have no traceback, which would be a cycle.

    async def _read_lines(self, receive: Callable[[bytes], Awaitable[None]]) -> str | None:
        partial = bytearray()
        async for data in self._child.stdout:
            *lines, rest = bytes(data).split(b"\n")
            if len(partial) + len(lines[0] if lines else rest) > LINE_BYTES:
                return f"wrote a line of more than {LINE_BYTES:,} bytes"
            if lines:
                lines[0], partial = bytes(partial) + lines[0], bytearray()
            partial += rest
            for line in filter(bytes.strip, lines):
                for key in self._keys:
                    line = line.replace(key, HIDDEN.encode())
                try:
                    await receive(line)
                except Garbage:
                    shown = self._hide(line.decode(errors="replace"))[:300]
                    return f"wrote something that is not its protocol: {shown!r}"
        return None

    async def _write(self) -> None:
        with suppress(trio.BrokenResourceError):
            async for data in self._unsent:
                await self._child.stdin.send_all(data)
        await trio.sleep(LAST_WORDS_SECONDS)
        self._child.kill()  # It has closed its input and lived on, so no answer will ever come.

    async def _collect_errors(self) -> None:
        await self._errors.collect(self._child.stderr)
        self._errors_ended.set()


@asynccontextmanager
async def open_peer(
    sort: str, argv: Sequence[str], directory: Path, env: Mapping[str, str]
) -> AsyncIterator[tuple[Peer, trio.Nursery]]:
    """The peer, and a nursery for tasks that end with it. One of them should be `Peer.read`."""
    async with open_child(argv, directory, env) as child, trio.open_nursery() as nursery:
        # The arguments are left out, because they may hold a key.
        peer = Peer(child, f"the {sort} {os.path.basename(argv[0])!r}", env, nursery.cancel_scope)
        nursery.start_soon(peer._write)
        nursery.start_soon(peer._collect_errors)
        yield peer, nursery
        peer.scope.cancel()

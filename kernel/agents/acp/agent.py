"""A turn on an ACP agent: find its child, open its conversation, and prompt it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

import trio

from ... import aio
from ...core.errors import InvalidInput, ProcessFailed
from ...core.values import check_seconds
from ...exception_groups import plain_errors
from ...processes.child import Command, Variables, anchored, inherited, split_command, with_variables
from ...runtime.turns.turn import Turn
from ..assistant.messages import user_message
from ..stdio import START_SECONDS
from . import history
from .connection import Connection, Message, Refusal, connect, part
from .updates import Updates

PROTOCOL_VERSION = 1
SILENCE_SECONDS = 900.0


class AcpAgent:
    """An agent that hands each turn to `command`, which speaks the Agent Client Protocol on stdio.

    The child inherits only a few harmless variables, so its keys go in `env`. The turn fails if it sends
    nothing for `silence_timeout` seconds, with no call running and no question open.
    """

    def __init__(
        self,
        command: Command,
        *,
        env: Variables | None = None,
        start_timeout: float = START_SECONDS,
        silence_timeout: float | None = SILENCE_SECONDS,
    ) -> None:
        self._argv = anchored(split_command(command))
        self._env = dict(env or {})
        with_variables({}, self._env)
        self._start_timeout = check_seconds(start_timeout, "start_timeout")
        self._silence = (
            math.inf if silence_timeout is None else check_seconds(silence_timeout, "silence_timeout")
        )
        self._client = {"name": "turn-kernel", "version": version("turn-kernel")}

    @aio.on_trio
    async def __call__(self, turn: Turn) -> None:
        directory, user = turn.directory, (turn.id, turn.attempt)
        key = (AcpAgent, self._argv, frozenset(self._env.items()), turn.session_id, turn.slice)
        env = with_variables(inherited(), {"PWD": str(directory), **self._env})
        while True:
            async with turn.service(key, partial(connect, self._argv, directory, env)) as service:
                connection = service.value
                if connection.user == user and not connection.retired:
                    raise InvalidInput(
                        "this turn is already prompting that agent; use turn.delegate for more"
                    )
                if connection.user is None and not connection.retired and connection.directory == directory:
                    connection.user = user
                    try:
                        await self._run(turn, connection, directory)
                    finally:
                        connection.release()
                        if turn.slice is not None and not connection.retired:
                            service.discard()  # A slice has no next turn.
                    return
                # Two processes must not have one conversation open.
                connection.retire()
                await connection.closed.wait()

    async def _run(self, turn: Turn, connection: Connection, directory: Path) -> None:
        # An agent ties its conversation to a directory.
        place = {"session": turn.session_id, "directory": str(directory)}
        cursor = part(turn.cursor)
        if not place.items() <= cursor.items():
            cursor = {}
        try:
            earlier = cursor.get("acp_session")
            warm = earlier is not None and connection.session_id == earlier
            if not warm and not await self._start(turn, connection, earlier):
                cursor = place | {"acp_session": connection.session_id}
                await turn.save_cursor(cursor)
            await self._prompt(turn, connection, cursor)
        except Refusal as refusal:
            raise connection.peer.fault(str(refusal)) from None

    async def _start(self, turn: Turn, connection: Connection, earlier: str | None) -> bool:
        """Open a conversation, and return whether it is the `earlier` one."""
        setup = {"cwd": str(connection.directory), "mcpServers": []}
        resuming = False
        try:
            with trio.move_on_after(self._start_timeout):
                if connection.session_id is None:
                    await self._initialize(connection)
                connection.session_id = None
                if earlier is not None and (method := _way_to_resume(connection.capabilities)):
                    resuming = True
                    with suppress(Refusal):
                        await connection.request(method, setup | {"sessionId": earlier})
                        connection.session_id = earlier
                        return True
                    resuming = False
                id = (await connection.request("session/new", setup)).get("sessionId")
                if not isinstance(id, str):
                    raise connection.peer.fault("gave no session id")
                connection.session_id = id
                return False
            raise connection.peer.fault(f"did not start within {self._start_timeout:g} s")
        except ProcessFailed:
            if resuming:  # Or a conversation that the agent chokes on would fail every later turn too.
                await turn.save_cursor(None)
            raise

    async def _initialize(self, connection: Connection) -> None:
        hello = {"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}, "clientInfo": self._client}
        reply = await connection.request("initialize", hello)
        if (spoken := reply.get("protocolVersion")) != PROTOCOL_VERSION:
            raise connection.peer.fault(f"speaks version {spoken!r:.20} of ACP, not {PROTOCOL_VERSION}")
        connection.capabilities = part(reply, "agentCapabilities")

    async def _prompt(self, turn: Turn, connection: Connection, cursor: Message) -> None:
        text = await history.missed(turn, cursor.get("turn")) + turn.prompt
        blocks = [{"type": "text", "text": text}, *_attachments(turn, connection)]

        async def note_heard() -> None:
            if cursor.get("turn") != turn.id:
                cursor["turn"] = turn.id
                await turn.save_cursor(cursor)

        async def listen(message: Message) -> None:
            await updates.take(message)
            if updates.began:
                await note_heard()

        with plain_errors():
            async with trio.open_nursery() as asks:
                updates = Updates(turn, connection, asks, self._silence)
                params = {"sessionId": connection.session_id, "prompt": blocks}
                with updates.silence:
                    reply = await connection.request("session/prompt", params, listen)
                asks.cancel_scope.cancel()
        if updates.silence.cancelled_caught:
            raise connection.peer.fault(f"sent nothing for {self._silence:g} s (silence_timeout)")
        await note_heard()
        if (reason := reply.get("stopReason")) != "end_turn":
            raise connection.peer.fault(f"stopped early: {reason!s:.40}")


def _attachments(turn: Turn, connection: Connection) -> Iterator[Message]:
    if not (turn.images or turn.files):
        return
    takes = part(connection.capabilities, "promptCapabilities")
    attached = user_message("", turn.images, turn.files, pdf=bool(takes.get("embeddedContext")), strict=True)
    if attached.images and not takes.get("image"):
        raise connection.peer.fault("does not take images")
    if attached.text:
        yield {"type": "text", "text": attached.text}
    for image in attached.images:
        yield {"type": "image", "mimeType": image.media_type, "data": image.to_json()["data"]}
    for file in attached.files:
        resource = {"uri": f"attachment:///{quote(file.name)}", "mimeType": file.media_type}
        yield {"type": "resource", "resource": resource | {"blob": file.to_json()["data"]}}


def _way_to_resume(capabilities: Message) -> str | None:
    if part(capabilities, "sessionCapabilities").get("resume") is not None:
        return "session/resume"
    # This one replays the conversation, which nobody listens to.
    return "session/load" if capabilities.get("loadSession") else None

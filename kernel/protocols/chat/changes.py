"""What a chat's controls do to its session: send, edit, regenerate, answer and Stop."""

from collections.abc import Awaitable, Callable, Sequence

from attrs import frozen

from ...core.commands import Answer, Send
from ...core.errors import KeyConflict, SessionBusy, StaleAsk
from ...core.events import TurnAccepted
from ...core.limits import Limits
from ...core.records import File, Image
from ...core.values import Json
from ...net.http.messages import Response, json_response
from ...net.server.access import Access
from ...net.server.routing import Incoming
from ...runtime.local_session import LocalSession
from ..turns import acceptance, under_way
from .stored import KEYLESS, existing


@frozen
class Message:
    """A user's message. Its id is its send key."""

    id: str
    text: str
    images: list[Image]
    files: list[File]
    metadata: Json

    @classmethod
    def of(cls, id: str, pieces: Sequence[str | Image | File], metadata: Json, limits: Limits) -> "Message":
        """Checked now, so that nothing is made or rewound for a message that is then refused."""
        text = "\n\n".join(each for each in pieces if isinstance(each, str))
        images = [each for each in pieces if isinstance(each, Image)]
        files = [each for each in pieces if isinstance(each, File)]
        Send(text, id, metadata=metadata, images=images, files=files).check(limits)
        return cls(id, text, images, files, metadata)

    async def send(self, session: LocalSession) -> str:
        return await session.send(
            self.text, key=self.id, images=self.images, files=self.files, metadata=self.metadata
        )


async def turn_of(session: LocalSession, message_id: str) -> str | None:
    keyless = message_id.removesuffix(KEYLESS) if message_id.endswith(KEYLESS) else None
    return await session.turn_for(message_id) or keyless


async def submit(
    access: Access,
    session: LocalSession,
    message: Message,
    regenerates: Callable[[TurnAccepted], Awaitable[bool]],
) -> tuple[str, bool]:
    """The message's turn, and whether it is new. Other content under a known id is an edit.

    The same content is a repeat, unless its turn has ended and the request `regenerates` it.
    """
    await access.check("send", session)
    earlier = await turn_of(session, message.id)
    if earlier is None:
        # Queued, it would show nothing for days, and its open stream would keep the client from answering.
        if (await session.info()).status == "waiting" and not await session.turn_for(message.id):
            raise SessionBusy("this chat waits for an answer: give it, or cancel the turn, and then send")
        return await message.send(session), True
    accepted = await acceptance(session, earlier)
    if await _is_same(session, message, accepted):
        running = [turn.id for turn in await under_way(session, access.limits.page_items)]
        if earlier in running or not await regenerates(accepted):
            return earlier, False
    await access.check("rewind", session)
    await session.rewind(earlier)
    return await message.send(session), True


async def _is_same(session: LocalSession, message: Message, accepted: TurnAccepted) -> bool:
    if accepted.key != message.id:
        return message.text == accepted.input
    try:
        await message.send(session)
    except KeyConflict:
        return False
    return True


async def answer(access: Access, session: LocalSession, answers: Sequence[Answer]) -> None:
    """One that comes too late does not keep the others from counting."""
    await access.check("answer", session)
    late = None
    for each in answers:
        try:
            await session.answer(each.ask_id, each.value, each.reason, each.args, each.always)
        except StaleAsk as error:
            late = error
    if late is not None:
        raise late


async def cancel(incoming: Incoming) -> Response:
    """Stop. Newest first, so that no queued message starts in the place of the running one."""
    access, turns = incoming.access, []
    if session := await existing(incoming, incoming.names["chat"]):
        await access.check("cancel", session)
        turns = [turn.id for turn in await under_way(session, access.limits.page_items)]
        for turn_id in reversed(turns):
            await session.cancel(turn_id)
    return json_response({"cancelled": turns})

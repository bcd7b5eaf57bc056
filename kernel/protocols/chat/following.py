"""One turn, streamed to one client: whatever of the reply it does not yet show, until a person must act."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from contextlib import aclosing

from attrs import Factory, define

from ...adapters.envelope import as_shown
from ...core import events as e
from ...core.errors import KernelError
from ...core.values import Json
from ...net.http.messages import Write, sse
from ...net.server.access import Access
from ...runtime.interface import Session
from ...runtime.local_session import LocalSession
from ..turns import acceptance, events_between
from .reply import Action, Note, Part, Reply, Words

WRITE_BYTES = 256 * 1024
Chunks = Iterable[Json]


@define
class Shown:
    """What a client has of a reply, by part. Its own account decides what it is sent, and nothing else."""

    lengths: dict[str, int] = Factory(dict)
    headings: dict[str, tuple[str, Json]] = Factory(dict)
    ended: set[str] = Factory(set)
    asks: set[str] = Factory(set)

    def has(self, part: Part) -> bool:
        return part.id in self.lengths or part.id in self.headings

    def assume(self, reply: Reply) -> None:
        """It has all of the reply so far, where it has not said otherwise."""
        for part in reply.parts:
            if not isinstance(part, Action):
                self.lengths.setdefault(part.id, len(part.text) if isinstance(part, Words) else 0)
            elif part.id not in self.headings:
                self.headings[part.id] = part.heading
                if reply.has_ended(part):
                    self.ended.add(part.id)


async def whole_outcome(session: Session, action: Action) -> tuple[str, Json]:
    status, result = action.outcome
    apart = action.call is not None and action.call.size is not None
    return as_shown(status, await session.result(action.id) if apart else result)


class Follower(ABC):
    """A protocol says how each change is written."""

    reply: Reply

    def __init__(self, access: Access, session: LocalSession, turn_id: str, shown: Shown) -> None:
        self.access, self.session, self.turn_id, self.shown = access, session, turn_id, shown
        self.stale = False  # Whether the client shows something that the store no longer holds.
        self.step = -1
        self._read: int | None = None
        self._open: Words | None = None
        self._out = bytearray()

    async def catch_up(self, answered: Collection[str] = ()) -> None:
        """Read a turn that began earlier. A client that has `answered` an ask has seen what came before."""
        if self._read is None:
            self.reply = Reply(accepted := await acceptance(self.session, self.turn_id))
            self._read = accepted.seq
        until = (await self.session.info()).seq
        async with aclosing(events_between(self.session, self._read, until)) as events:
            while not self.reply.turn.ended and (event := await anext(events, None)):
                if event.turn_id == self.turn_id:
                    self.reply.apply(event)
                    if isinstance(event, e.AskOpened) and event.ask_id in answered:
                        self.shown.assume(self.reply)
        self._read = until

    async def run(self, write: Write) -> None:
        self._write = write
        self.send(self.begin())
        if self._read is not None:
            self.step = max((part.step for part in self.reply.changed if self.shown.has(part)), default=-1)
            if await self._show():
                return
        turn = self.turn_id if self._read is None else None
        async with self.session.subscribe(after=self._read, turn=turn) as subscription:
            while True:
                for event in await subscription.batch():
                    if isinstance(event, e.TurnEvent) and event.turn_id == self.turn_id:
                        if type(event) is e.TurnAccepted:
                            self.reply = Reply(event)
                        else:
                            self.reply.apply(event)
                if await self._show():
                    return

    def send(self, chunks: Chunks) -> None:
        for chunk in chunks:
            self._out += chunk if type(chunk) is bytes else sse(chunk)

    def close_words(self) -> None:
        if self._open is not None:
            self.send(self.words_end(self._open))
            self._open = None

    async def _flush(self) -> None:
        if self._out:
            data, self._out = bytes(self._out), bytearray()
            await self._write(data)

    async def _show(self) -> bool:
        """Whether the stream is over."""
        reply = self.reply
        await self.access.check("read", self.session)
        if self.stale:
            await self.correct()
        # Between attempts, all of the text is about to be taken back.
        for part in list(reply.changed) if reply.turn.live or reply.at_rest else ():
            if isinstance(part, Action):
                await self._show_action(part)
            elif isinstance(part, Words) and not self._show_words(part):
                break
            elif isinstance(part, Note) and not self.shown.has(part):
                self._place(part)
                self.shown.lengths[part.id] = 0
                self.send(self.note(part))
            del reply.changed[part]
            if len(self._out) > WRITE_BYTES:
                await self._flush()
        if self.stale:
            await self.correct()
        if reply.at_rest:
            self.close_words()
            self.send(self.finish())
        await self._flush()
        return reply.at_rest

    def _place(self, part: Part) -> None:
        self.close_words()
        if part.step > self.step:
            self.send(self.next_step())
            self.step = part.step

    def _show_words(self, words: Words) -> bool:
        """Whether the client now has it all. It is not sent text that has been taken back."""
        has = self.shown.lengths.get(words.id, 0)
        due = len(words.text) if self.reply.at_rest else self.reply.standing(words)
        self.stale |= has > len(words.text)
        if has < due:
            if self._open is not words:
                self._place(words)
                self._open = words
                self.send(self.words_start(words))
            self.send(self.words(words, words.text[has:due]))
            self.shown.lengths[words.id] = due
        return max(has, due) >= len(words.text)

    async def _show_action(self, action: Action) -> None:
        shown, id, ended = self.shown, action.id, self.reply.has_ended(action)
        if shown.headings.get(id) != action.heading or (id in shown.ended and not ended):
            if not shown.has(action):
                self._place(action)
            shown.headings[id] = action.heading
            shown.ended.discard(id)
            shown.asks.discard(action.asked.ask.id if action.asked and action.is_asking else "")
            self.send(self.action(action))
        if action.asked is not None and action.is_asking and action.asked.ask.id not in shown.asks:
            shown.asks.add(action.asked.ask.id)
            self.send(self.ask(action))
        if ended and id not in shown.ended:
            shown.ended.add(id)
            self.send(self.outcome(action, *await whole_outcome(self.session, action)))

    @abstractmethod
    def begin(self) -> Chunks: ...

    @abstractmethod
    def words_start(self, words: Words) -> Chunks: ...

    @abstractmethod
    def words(self, words: Words, text: str) -> Chunks: ...

    @abstractmethod
    def words_end(self, words: Words) -> Chunks: ...

    @abstractmethod
    def note(self, note: Note) -> Chunks: ...

    @abstractmethod
    def action(self, action: Action) -> Chunks:
        """Its name and input, for the first time or again."""

    @abstractmethod
    def outcome(self, action: Action, status: str, result: Json) -> Chunks: ...

    @abstractmethod
    def finish(self) -> Chunks: ...

    @abstractmethod
    def failure(self, error: KernelError) -> bytes:
        """The end of a stream that cannot go on, though its turn may."""

    def next_step(self) -> Chunks:
        return ()

    def ask(self, action: Action) -> Chunks:
        return ()

    async def correct(self) -> None:  # noqa: B027
        """Put right what is stale, if the protocol can."""

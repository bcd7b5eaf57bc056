"""Finding out, by trial requests, which earlier material makes a provider refuse a conversation.

Providers word their refusals as they like, so the words are not read. The questions are asked in order:

1. Is the same request refused again? If not, nothing is left out.
2. Is the turn's own message refused alone? Then the turn fails, unless a source's tool is the cause.
3. Are attachments the cause: all of them, their number, or one?
4. Is as much harmless text refused too? Then the model holds less than the budget.
5. Otherwise, which turn or call is refused alone?
6. If none is, is it the number of turns, or text that takes many tokens for its length?

A trial is dropped at its first token, and only a request that was really answered makes a finding last.
"""

import base64
import random
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from attrs import evolve

from ...core.records import Image
from ...models.base import ModelError, Reply, Request, ToolResult, UserMessage
from .conversation import Conversation, call_ids, digest_of
from .messages import attachments, clip, weigh
from .omissions import Omissions, owner_of
from .replies import Requester, TurnStream

# After this many separate causes, everything before the next one goes with it.
EXACT_ROUNDS = 2
MOST_ROUNDS = 8
REASON_CHARACTERS = 300
# How many times more tokens a byte takes than in plain words: in most text, and in digits or base64.
USUAL_DENSITY = 1.5
HIGHEST_DENSITY = 5
# 64 by 64 white pixels.
_PLAIN_IMAGE = Image(
    "image/png",
    base64.b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAEklEQVR42mP4DwUMo4xRBukMAOPT/hAC2mzjAAAAAElFTkSuQmCC"
    ),
)
_PLAIN_TEXT = "the red old map of a town , by two hills and one river ; we saw it in May . so far all is well"


class _Part(NamedTuple):
    """Something that can be left out. A `suspect` has never been in a request that was accepted."""

    ids: Sequence[str]
    suspect: bool = False


_Test = Callable[[Sequence[_Part]], Awaitable[bool]]


async def accepted_reply(requester: Requester, conversation: Conversation) -> tuple[Reply, TurnStream]:
    search = None
    while True:
        request, reply = conversation.request(), None
        try:
            reply, stream = await requester.reply(request)
            if not reply.refused:
                return reply, stream
            refusal = ModelError(f"The reply was cut off: {reply.cut_off}")
        except ModelError as error:
            refusal = error
        search = search or _Search(requester, conversation)
        if await search.try_again(request, refusal):
            await requester.take_back()
        elif reply is not None:
            return reply, stream
        else:
            if files := [file.name for file in getattr(conversation.transcript.messages[0], "files", ())]:
                note = f" (The model may take no PDF, such as {files[0]!r}.)" * (not refusal.unrelated)
                refusal.args = (f"{refusal}{note}",)
            try:
                raise refusal
            finally:
                del refusal, search  # Its traceback holds this frame, and so the whole conversation.


class _Search:
    def __init__(self, requester: Requester, conversation: Conversation) -> None:
        self._requester, self._conversation = requester, conversation
        self._repeated = self._passing = False
        self._may_halve = True
        self._known = conversation.omissions
        self._rounds = 0
        self._held = 0  # The size of the largest trial that was accepted.
        self._overflow: str | None = None  # This provider's words for one, without the figures.

    async def try_again(self, request: Request, refusal: ModelError) -> bool:
        """Leave out what may have caused the refusal. Returns False if nothing that can be left out did."""
        if refusal.unrelated:
            return False
        conversation, words, size = self._conversation, re.sub(r"\d+", "", str(refusal)), _size(request)
        conversation.reason = clip(str(refusal), REASON_CHARACTERS)
        if self._may_halve and (refusal.too_long or (words == self._overflow and size > self._held)):
            if self._halve(size):
                return True
            if len(conversation.transcript.messages) == 1 and not conversation.tools.offered:
                return False
            # No size is small enough, so the cause may be one of this turn's calls or tools.
            self._may_halve = False
            conversation.omit(self._known)
        parts = self._parts()
        if not (parts or conversation.tools.offered) or self._rounds == MOST_ROUNDS:
            return False
        if not (self._repeated or refusal.retryable):
            self._repeated = True
            return True
        self._rounds, self._passing = self._rounds + 1, refusal.retryable
        if self._rounds == 1 and not (parts and await self._accepts(self._showing([]))):
            return await self._find_tool()
        if not await self._find_attachments():
            await self._find_text(parts, words)
        return True

    async def _accepts(self, request: Request) -> bool:
        if accepted := await self._requester.accepts(request, retry=not self._passing):
            self._held = max(self._held, _size(request))
        return accepted

    def _halve(self, refused: int) -> bool:
        """Returns whether there is now less to send."""
        conversation = self._conversation
        before = _size(conversation.request())
        most = min(refused, conversation.omissions.most_characters or refused) // 2
        conversation.omit(evolve(conversation.omissions, most_characters=max(most, 1)))
        return _size(conversation.request()) < before

    # Tools

    async def _find_tool(self) -> bool:
        conversation = self._conversation
        bare, offered = self._showing([]), conversation.tools.offered
        parts = [_Part([digest_of(spec)]) for spec in bare.tools if spec.name in offered]

        async def accepts(shown: Sequence[_Part]) -> bool:
            hidden = _ids(parts) - _ids(shown)
            return await self._accepts(
                evolve(bare, tools=[s for s in bare.tools if digest_of(s) not in hidden])
            )

        if not (parts and await accepts([])):
            return False
        older, newer = await _split(parts, accepts)
        found = await _culprit(older, accepts)
        self._leave_out(tools=self._widened(found, parts) if found else _ids(parts) - _ids(newer))
        return True

    # Attachments

    def _attached(self) -> dict[str, int]:
        """How many attachments each owner has, oldest first, but for the turn's own message."""
        conversation = self._conversation
        turns = [
            (turn.id, turn.messages)
            for turn in conversation.turns
            if turn.id not in conversation.omissions.turns
        ]
        hidden = conversation.omissions.attached | conversation.omissions.calls
        return {
            owner: len(attachments(message))
            for turn_id, messages in [*turns, ("", conversation.transcript.messages[1:])]
            for message in messages
            if attachments(message) and (owner := owner_of(message, turn_id)) not in hidden
        }

    async def _find_attachments(self) -> bool:
        conversation, counts = self._conversation, self._attached()
        if not counts or conversation.omissions.most_attachments == 0:
            return False
        parts, own = (
            [_Part([owner]) for owner in counts],
            len(attachments(conversation.transcript.messages[0])),
        )

        async def accepts(shown: Sequence[_Part]) -> bool:
            return await self._accepts(
                conversation.trial(conversation.omissions.plus(attached=counts.keys() - _ids(shown)))
            )

        if not (own or await self._accepts(self._with_opening(images=[_PLAIN_IMAGE]))):
            conversation.omit(evolve(conversation.omissions, most_attachments=0))
            return True
        if not await accepts([]):
            return False
        if await accepts(parts):
            return True
        older, newer = await _split(parts, accepts)
        if newer and await accepts(older):
            most = own + sum(counts[owner] for owner in _ids(newer))
            conversation.omit(evolve(conversation.omissions, most_attachments=most))
        else:
            found = await _culprit(older, accepts)
            self._leave_out(attached=self._widened(found, parts) if found else _ids(parts) - _ids(newer))
        return True

    # Text

    def _parts(self) -> list[_Part]:
        """Earlier turns, of which the last unanswered ones count as one, and then this turn's calls."""
        conversation = self._conversation
        own, hidden = conversation.transcript, conversation.omissions
        turns = list(conversation.turns)
        unanswered: list[str] = []
        while turns and turns[-1].unanswered and turns[-1].id not in hidden.turns and len(own.messages) == 1:
            unanswered.append(turns.pop().id)
        calls = [
            _Part([message.call_id], index > own.newest)
            for index, message in enumerate(own.messages)
            if isinstance(message, ToolResult) and message.call_id not in hidden.calls
        ]
        return [
            *(_Part([turn.id]) for turn in turns),
            *([_Part(unanswered, True)] if unanswered else []),
            *calls,
        ]

    def _showing(self, shown: Sequence[_Part], omissions: Omissions | None = None) -> Request:
        """The turn's own message with only these parts, and without their attachments."""
        conversation = self._conversation
        hidden = _ids(self._parts()) - _ids(shown)
        omissions = (omissions or conversation.omissions).plus(calls=hidden, attached=self._attached())
        return conversation.trial(omissions, absent=hidden)

    def _with_opening(self, more: str = "", images: Sequence[Image] = ()) -> Request:
        request = self._showing([])
        opening, *rest = request.messages
        assert isinstance(opening, UserMessage)
        opening = evolve(opening, text=more + opening.text, images=(*opening.images, *images))
        return evolve(request, messages=[opening, *rest])

    async def _find_text(self, parts: Sequence[_Part], words: str) -> None:
        conversation = self._conversation

        async def accepts(shown: Sequence[_Part]) -> bool:
            return await self._accepts(self._showing(shown))

        older, newer = await _split(parts, accepts)
        refused = self._showing([*older, *newer])
        if await self._shrinks_if_full(refused, words, USUAL_DENSITY):
            return
        found = await _culprit(older, accepts)
        if not found and await accepts(parts):
            return
        turns = {turn.id: turn for turn in conversation.turns}
        if found and _ids(found).isdisjoint(conversation.omissions.turns):
            ids = self._widened(found, parts)
            calls = {id for turn_id in ids & turns.keys() for id in call_ids(turns[turn_id].messages)}
            # A turn whose calls are the cause keeps its message and its reply.
            lighter = conversation.omissions.plus(calls=calls)
            if calls and ids == _ids(found) and await self._accepts(self._showing(found, lighter)):
                conversation.omit(lighter)
            else:
                self._leave_out(turns=ids & turns.keys(), calls=ids - turns.keys())
            return
        most_turns, stubs = len(_ids(newer) & turns.keys()), conversation.omissions.plus(turns=turns)
        if most_turns and not await self._accepts(self._showing([*older, *newer], stubs)):
            conversation.omit(evolve(conversation.omissions, most_turns=most_turns))
        elif not await self._shrinks_if_full(refused, words, HIGHEST_DENSITY):
            ids = _ids(parts) - _ids(newer)
            after = next((id for id in reversed(turns) if id in ids), conversation.omissions.after)
            conversation.omit(evolve(conversation.omissions.plus(calls=ids - turns.keys()), after=after))

    async def _shrinks_if_full(self, refused: Request, words: str, density: float) -> bool:
        """Shrinks the conversation if `density` times as many bytes of harmless text are refused too."""
        if not self._may_halve or (density == USUAL_DENSITY and _size(refused) <= self._held):
            return False
        extra = sum(len(message.text.encode()) - len(message.text) for message in refused.messages)
        length = int((_size(refused) + extra - _size(self._showing([]))) * density)
        text = " ".join(random.Random(0).choices(_PLAIN_TEXT.split(), k=length // 3))[:length]
        if await self._requester.accepts(self._with_opening(f"{text}\n\n"), retry=not self._passing):
            return False
        self._overflow = words
        return self._halve(_size(refused))

    def _widened(self, found: Sequence[_Part], parts: Sequence[_Part]) -> set[str]:
        return _ids(found if self._rounds <= EXACT_ROUNDS else parts[: parts.index(found[-1]) + 1])

    def _leave_out(self, **ids: set[str]) -> None:
        self._conversation.omit(self._conversation.omissions.plus(**ids))


async def _split(parts: Sequence[_Part], accepts: _Test) -> tuple[Sequence[_Part], Sequence[_Part]]:
    """A short tail of `parts` that is refused, as an older piece and a newer, accepted one, if it has any."""
    while len(parts) > 1:
        at = next((index for index, part in enumerate(parts) if part.suspect), 0) or len(parts) // 2
        if await accepts(parts[at:]):
            return parts[:at], parts[at:]
        parts = parts[at:]
    return parts, []


async def _culprit(parts: Sequence[_Part], accepts: _Test) -> Sequence[_Part]:
    """The newest part that is refused alone, if there is one."""
    while len(parts) > 1:
        parts, _ = await _split(parts, accepts)
    return [] if await accepts(parts) else parts


def _ids(parts: Sequence[_Part]) -> set[str]:
    return {id for part in parts for id in part.ids}


def _size(request: Request) -> int:
    return sum(map(weigh, request.messages))

"""The model and tool loop. Each reply is a step and each call has a key, so a restart repeats neither."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from ..core.errors import InvalidInput, LimitExceeded
from ..core.values import Json, check_count, check_text
from ..models.base import Model, ModelError, Reply, Request
from ..runtime.turns.tools import Tool
from ..runtime.turns.turn import Turn
from . import toolbox
from .conversation import Conversation
from .history import HistoryRule, RecentTurns, chosen_window
from .replies import TurnStream, get_reply
from .toolbox import Repeats, Toolbox, ToolSource
from .transcript import LEAST_BUDGET, REPLY_KEY


class Assistant:
    """An agent that lets `model` answer each message, calling `tools` as it sees fit.

    `budget` is how many characters of conversation a request may hold. `history` picks the earlier turns
    to show, in place of the latest that fit. `ask_user` lets the model put a question to the user.
    """

    def __init__(
        self,
        model: Model,
        *,
        tools: Iterable[Tool | ToolSource] = (),
        system: str | None = None,
        ask_user: bool = False,
        max_steps: int = 50,
        retries: int = 6,
        budget: int = 200_000,
        history: HistoryRule | None = None,
    ) -> None:
        if not hasattr(model, "reply") or isinstance(model, type):
            raise InvalidInput(f"{model!r} is not a model, such as kernel.models.OpenAI('NAME')")
        if not isinstance(tools, Iterable):
            raise InvalidInput(f"tools must be a list, not {tools!r}")
        if not (history is None or callable(history)):
            raise InvalidInput(f"history must be an async function of the turn, not {history!r}")
        if not check_count(max_steps, "max_steps") or check_count(budget, "the budget") < LEAST_BUDGET:
            raise InvalidInput(f"max_steps must be at least 1, and the budget at least {LEAST_BUDGET}")
        self._model = model
        self._system = None if system is None else check_text(system, "the system prompt", sys.maxsize)
        self._max_steps = max_steps
        self._retries = check_count(retries, "retries")
        self._budget = budget
        self._rule = history
        self._recent = RecentTurns()
        self._tools = [toolbox.ask_user] if ask_user else []
        self._sources: list[ToolSource] = []
        for each in tools:
            if isinstance(each, Tool):
                self._tools.append(each)
            elif hasattr(each, "tools"):
                self._sources.append(each)
            else:
                raise InvalidInput(f"{each!r} is not a tool; decorate it with @kernel.tool")
        self._toolbox = Toolbox(self._tools)

    async def __call__(self, turn: Turn) -> None:
        tools, conversation = await self._toolbox_for(turn), await self._conversation_for(turn)
        repeats = Repeats(tools)
        steering: list[str] = []
        gap, cut_off, recorded = "", False, None
        for steps_left in reversed(range(self._max_steps)):
            reply = await _recorded_reply(turn) if recorded is None else recorded
            if reply is None:
                new = partial(self._new_reply, turn, conversation, tools, repeats, gap, len(steering))
                # Its calls wait for the disk, and they follow it in the log.
                reply = await turn.step(REPLY_KEY, new, wait=False)
            else:
                await turn.think(reply.get("reasoning", ""))
                await turn.say(gap + reply["text"] if "text" in reply else "")
            if text := reply.get("text"):
                gap = "" if text[-1].isspace() else "\n\n"
            # A model that was cut off while it wrote its calls gets one chance to make them shorter.
            if "cut_off" in reply and (cut_off or "calls" not in reply):
                raise ModelError(f"the reply was cut off: {reply['cut_off']}")
            cut_off = "cut_off" in reply
            recorded = await _recorded_reply(turn) if steps_left and "calls" in reply else None
            outcomes = await tools.run(turn, reply, answered=recorded is not None)
            repeats.note(reply, outcomes)
            # With no step left to answer it, steering stays unread and becomes the next turn.
            steering = await turn.inbox() if steps_left else []
            if not outcomes and not steering:
                return
            conversation.transcript.reply(reply, outcomes, reply.get("native"))
            for text in steering:
                conversation.transcript.user(text)
        raise LimitExceeded(f"the model had not finished after {self._max_steps} steps (max_steps)")

    async def _toolbox_for(self, turn: Turn) -> Toolbox:
        if not self._sources:
            return self._toolbox
        return Toolbox(self._tools + [each for source in self._sources for each in await source.tools(turn)])

    async def _conversation_for(self, turn: Turn) -> Conversation:
        budget = self._budget
        if self._rule is None:
            return Conversation(turn, await self._recent.window(turn, budget), self._recent, budget)
        return Conversation(turn, chosen_window(await self._rule(turn), budget), None, budget)

    async def _new_reply(
        self,
        turn: Turn,
        conversation: Conversation,
        tools: Toolbox,
        repeats: Repeats,
        gap: str,
        steering: int,
    ) -> Json:
        reply, stream = await self._ask(turn, conversation, tools, gap)
        calls = [tools.checked(call, reply.cut_off) for call in reply.calls]
        fields = {
            "text": "".join(stream.text),
            "reasoning": "".join(stream.reasoning),
            "request": reply.calls and stream.request,
            "calls": calls,
            "repeats": repeats.among(calls),
            "steering": steering,
            "cut_off": reply.cut_off,
            "native": reply.calls and reply.native,
        }
        return {name: value for name, value in fields.items() if value}

    async def _ask(
        self, turn: Turn, conversation: Conversation, tools: Toolbox, gap: str
    ) -> tuple[Reply, TurnStream]:
        while True:
            request = Request(self._system, conversation.messages(), tools.specs)
            try:
                return await get_reply(turn, self._model, request, gap, self._retries)
            except ModelError as error:
                if not (error.too_long and await conversation.halve()):
                    raise


class _Unrecorded(Exception):
    pass


async def _recorded_reply(turn: Turn) -> Json:
    """The next reply, if an earlier attempt got that far. A step that raises leaves its key unused."""

    def missing() -> None:
        raise _Unrecorded

    if turn.attempt > 1:
        with suppress(_Unrecorded):
            return await turn.step(REPLY_KEY, missing)
    return None

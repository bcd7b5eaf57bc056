"""The model and tool loop. Each reply is a step and each call has a key, so a restart repeats neither."""

import sys
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from ... import aio
from ...core.errors import InvalidInput, LimitExceeded
from ...core.values import Json, check_count, check_text
from ...models.base import Model, ModelError
from ...runtime.turns.tools import Tool
from ...runtime.turns.turn import Turn
from ..sources import ToolSource
from . import toolbox
from .conversation import Conversation
from .history import HistoryRule, RecentTurns, chosen_window
from .messages import user_message
from .output import Output
from .refusals import accepted_reply
from .replies import Requester, name_of
from .toolbox import Toolbox
from .transcript import GAP, LEAST_BUDGET, REPLY_KEY, Transcript

System = str | Callable[[Turn], str | Awaitable[str | None] | None] | None
# How often a model that answers in plain words is asked again for its `output`.
REMINDERS = 2


class Assistant:
    """An agent that lets `model` answer each message, calling `tools` as it sees fit.

    `output` is the type of a result that the model must give. `budget` is how many characters of
    conversation a request may hold. `history` picks the earlier turns to show, in place of the latest
    that fit. `ask_user` lets the model put a question to the user.
    """

    def __init__(
        self,
        model: Model,
        *,
        tools: Iterable[Tool | ToolSource] = (),
        system: System = None,
        output: Any = None,
        ask_user: bool = False,
        max_steps: int = 50,
        token_limit: int | None = None,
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
        if token_limit is not None and not check_count(token_limit, "token_limit"):
            raise InvalidInput("token_limit must be at least 1")
        self._model = model
        self._takes_pdf = bool(getattr(model, "takes_pdf", False))
        self._system = system if callable(system) else _checked(system)
        self._output = None if output is None else Output(output)
        self._max_steps = max_steps
        self._token_limit = token_limit
        self._retries = check_count(retries, "retries")
        self._budget = budget
        self._rule = history
        self._recent = RecentTurns(budget, self._takes_pdf)
        own = [toolbox.ask_user] * bool(ask_user) + ([self._output.tool] if self._output else [])
        self._sources: list[ToolSource] = []
        for each in tools:
            if isinstance(each, Tool):
                own.append(each)
            elif hasattr(each, "tools"):
                self._sources.append(each)
            else:
                raise InvalidInput(f"{each!r} is not a tool; decorate it with @kernel.tool")
        self._toolbox = Toolbox(own, getattr(model, "most_tools", None))

    @aio.on_trio
    async def __call__(self, turn: Turn) -> Any:
        """Returns the `output`. Without one, a sub-agent returns the text of its last reply."""
        tools = await self._toolbox.joined(turn, self._sources) if self._sources else self._toolbox
        conversation = await self._conversation_for(turn, tools)
        requester = Requester(turn, self._model, self._retries, self._token_limit)
        steering: list[str] = []
        cut_off, reminders = False, REMINDERS
        for steps_left in reversed(range(self._max_steps)):
            reply, text = await _next_reply(turn, requester, conversation, tools, len(steering))
            # A model that was cut off while it wrote its calls gets one chance to make them shorter.
            if "cut_off" in reply and (cut_off or "calls" not in reply):
                raise ModelError(f"the reply was cut off: {reply['cut_off']}")
            cut_off = "cut_off" in reply
            calls = await tools.run(turn, reply)
            if self._output and (found := self._output.among(calls, text)):
                return found[0]
            # With no step left to answer it, steering stays unread and becomes the next turn.
            steering = await turn.inbox() if steps_left else []
            if not (calls or steering or self._output):
                return None if turn.slice is None else text  # A turn's text is stored already.
            conversation.transcript.reply(reply, text, calls, reply.get("native"))
            for message in steering:
                conversation.transcript.user(user_message(message))
            if self._output and not (calls or steering):
                if (reminders := reminders - 1) < 0:
                    raise ModelError("the model answered in words, and did not give the output asked for")
                conversation.transcript.user(user_message(self._output.reminder))
        raise LimitExceeded(f"the model had not finished after {self._max_steps} steps (max_steps)")

    async def _conversation_for(self, turn: Turn, tools: Toolbox) -> Conversation:
        transcript = Transcript(turn.id, self._budget)
        transcript.user(user_message(turn.input, turn.images, turn.files, pdf=self._takes_pdf, strict=True))
        system = _checked(await aio.call(self._system, turn)) if callable(self._system) else self._system
        if self._rule is None:
            earlier, recent = await self._recent.window(turn), self._recent
        else:
            earlier, recent = await chosen_window(turn, self._rule, self._budget, self._takes_pdf), None
        return Conversation(turn, name_of(self._model), system, tools, earlier, recent, transcript)


def _checked(system: str | None) -> str | None:
    return None if system is None else check_text(system, "the system prompt", sys.maxsize)


async def _next_reply(
    turn: Turn, requester: Requester, conversation: Conversation, tools: Toolbox, steering: int
) -> tuple[Json, str]:
    """The next reply's step value and its text, from the log if an earlier attempt got that far."""
    before, requester.stream = len(turn.text), None
    # Its calls wait for the disk, and they follow it in the log.
    reply = await turn.step(
        REPLY_KEY, partial(_new_reply, requester, conversation, tools, steering), wait=False
    )
    if requester.stream is not None:
        text = requester.stream.text
    else:
        conversation.resume(reply.get("omitted"))
        if "text" in reply or "reasoning" in reply:  # Format 1 kept these in the value.
            await turn.think(reply.get("reasoning", ""))
            await turn.say(requester.gap + reply["text"] if "text" in reply else "")
        text = turn.text[before:].removeprefix(requester.gap)
    if text:
        requester.gap = "" if text[-1].isspace() else GAP
    return reply, text


async def _new_reply(requester: Requester, conversation: Conversation, tools: Toolbox, steering: int) -> Json:
    reply, stream = await accepted_reply(requester, conversation)
    fields = {
        "request": reply.calls and stream.request,
        "calls": [tools.checked(call, reply.cut_off) for call in reply.calls],
        "steering": steering,
        "cut_off": reply.cut_off,
        "native": reply.calls and reply.native,
        "omitted": not reply.refused and await conversation.announce(),
    }
    return {name: value for name, value in fields.items() if value}

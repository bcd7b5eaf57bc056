"""A turn as one `agent.run`, with earlier turns as its history."""

from collections.abc import Iterable, Mapping
from typing import Any

import pydantic_ai as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.messages import ModelMessagesTypeAdapter

from ... import aio
from ...core.errors import InvalidInput
from ...models.base import UserMessage
from ...runtime.turns.turn import Agent, Turn
from .. import past
from ..recorder import Options, Recorder, refuse_memory
from .calls import Calls, Deferrals, returned_by
from .replies import Replies

_OUTCOMES: dict[str, Any] = {"completed": "success", "error": "failed", "retry": "retried"}


def from_pydantic_ai(
    agent: AbstractAgent[Any, Any],
    *,
    deps: Any = None,
    idempotent: Iterable[str] = (),
    approver: str | Mapping[str, str] | None = None,
    history: int | None = None,
    **run_options: Any,
) -> Agent:
    """`deps` may be a function of the `Turn`. `run_options` go to `agent.run`."""
    if not isinstance(agent, AbstractAgent):
        raise InvalidInput(f"from_pydantic_ai takes a pydantic_ai.Agent, not {agent!r}")
    refuse_memory(run_options, "message_history", "conversation", "deferred_tool_results")
    options = Options("pydantic-ai", deps, idempotent, approver, history)
    theirs = run_options.pop("capabilities", None) or ()

    @aio.on_asyncio
    async def pydantic_ai_agent(turn: Turn) -> object:
        recorder, unasked = Recorder(turn, options), set[str]()
        *earlier, opening = await recorder.conversation()
        assert isinstance(opening, past.User)
        ours = [Calls(recorder, unasked), Deferrals(recorder, unasked), Replies(recorder)]
        result = await agent.run(
            _content(opening.message),
            message_history=[_message(item) for item in earlier],
            deps=await recorder.make_deps(),
            # The system prompt is not stored, so each turn gets today's.
            capabilities=[*theirs, *ours, *([ReinjectSystemPrompt()] if earlier else [])],
            **run_options,
        )
        return await recorder.finish(result.output)

    return pydantic_ai_agent


def _content(message: UserMessage) -> Any:
    attached: list[Any] = [*message.images, *message.files]
    binary = [ai.BinaryContent(each.data, media_type=each.media_type) for each in attached]
    return [*filter(None, [message.text]), *binary] if binary else message.text


def _message(item: past.Item) -> ai.ModelMessage:
    match item:
        case past.User():
            return ai.ModelRequest([ai.UserPromptPart(_content(item.message))])
        case past.Reply():
            return ModelMessagesTypeAdapter.validate_python(item.native)[0]
        case past.Said():
            return ai.ModelResponse([ai.TextPart(item.text)])
    returned, kind = returned_by(item.outcome), item.outcome.kind
    content = returned.return_value if item.told is None else item.told
    if more := returned.content:
        content = [content, *([more] if isinstance(more, str) else more)]
    return ai.ModelRequest(
        [ai.ToolReturnPart(item.name, content, item.id, outcome=_OUTCOMES.get(kind, kind))]
    )

"""LangChain's `create_agent`, with middleware at both ends that records its replies and calls."""

import base64
import copy
import traceback
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import count
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain.chat_models import init_chat_model
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    ToolMessage,
    message_chunk_to_message,
)
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, interrupt

from .. import aio
from ..core import results
from ..core.errors import AskDeclined, AskExpired, InvalidInput, ToolFailed
from ..core.values import Json
from ..models.base import UserMessage
from ..runtime.turns.turn import Agent, Turn
from . import past
from .recorder import Options, Recorder, Request, ToolUse, refuse_memory, shadowed, unrecordable
from .stored import Outcome

STATE = "state"  # A step with the graph's state, but for its messages, when a turn has changed it.
_SERIALIZER = JsonPlusSerializer()


class _Run:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.answers: dict[str, Json] = {}  # By the id of the interrupt.
        self.resumed: dict[str, ToolUse] = {}  # The calls that paused, and are not to be approved again.


_active: ContextVar[_Run] = ContextVar("kernel.adapters.langchain")
_recorded: ContextVar[bool] = ContextVar("kernel.adapters.langchain.recorded", default=False)


def from_langchain(
    model: str | BaseChatModel,
    tools: Sequence[Any] | None = None,
    *,
    context: Any = None,
    idempotent: Iterable[str] = (),
    approver: str | Mapping[str, str] | None = None,
    history: int | None = None,
    middleware: Sequence[Any] = (),
    config: Any = None,
    **agent_options: Any,
) -> Agent:
    """Takes `create_agent`'s arguments. `context` may be a function of the `Turn`. `config` goes to runs."""
    refuse_memory(agent_options, "checkpointer")
    for name in ("interrupt_before", "interrupt_after"):
        if agent_options.get(name):
            raise InvalidInput(f"{name} asks nobody anything; use HumanInTheLoopMiddleware")
    _check_tools(tools or ())
    options = Options("langchain", context, idempotent, approver, history)
    # The kernel asks for approvals itself. What a person can only answer stays an interrupt.
    reviews: dict[str, Any] = {}
    theirs = [_without_approvals(each, reviews) for each in map(_with_recorded_models, middleware)]
    saver = InMemorySaver()  # Only for resuming an interrupt within one attempt.
    graph: Any = create_agent(
        _recorded_model(init_chat_model(model) if isinstance(model, str) else model),
        tools,
        middleware=[_Calls(reviews), *filter(None, theirs), _Replies()],
        checkpointer=saver,
        **agent_options,
    )
    threads = count()

    @aio.on_asyncio
    async def langchain_agent(turn: Turn) -> object:
        run, thread = _Run(recorder := Recorder(turn, options)), f"{turn.session_id} {next(threads)}"
        _active.set(run)
        _recorded.set(False)
        messages = [_message(item) for item in await recorder.conversation()]
        messages[-1].id = past.INPUT
        recorder.gives(past.INPUT, copy.deepcopy(messages[-1].content))
        kept = next((each.steps[STATE] for each in reversed(recorder.earlier) if STATE in each.steps), None)
        given: Any = (_unpacked(kept) if kept else {}) | {"messages": messages}
        ours: Any = {"configurable": {"thread_id": thread}, "callbacks": [_Guard()]}
        invoke = partial(graph.ainvoke, context=await options.deps_for(turn), durability="exit")
        try:
            while stops := (state := await invoke(given, merge_configs(config, ours))).get("__interrupt__"):
                for stop in stops:
                    if stop.id not in run.answers:
                        run.answers[stop.id] = await _answer(recorder, stop)
                given = Command(resume={stop.id: run.answers.pop(stop.id) for stop in stops})
        finally:
            saver.delete_thread(thread)
        messages, output = state.pop("messages"), state.pop("structured_response", None)
        await recorder.tells(_contents(messages))
        if (state or kept) and (packed := _packed(state)) != kept:
            await turn.step(STATE, lambda: packed)
        if (
            output is None
            and isinstance(last := messages[-1], AIMessage)
            and not last.response_metadata.get(_OURS)
        ):
            await Request(turn, True, set()).say(
                str(last.text)
            )  # A middleware's own reply, such as a refusal.
            return None
        return recorder.output(str(messages[-1].text) if output is None else output)

    return langchain_agent


_OURS = "recorded"


def _packed(value: object) -> Json:
    kind, data = _SERIALIZER.dumps_typed(value)
    return [kind, base64.b64encode(data).decode()]


def _unpacked(packed: Json) -> Any:
    return _SERIALIZER.loads_typed((packed[0], base64.b64decode(packed[1])))


def _check_tools(tools: Iterable[Any]) -> None:
    for tool in tools:
        if isinstance(tool, dict) and str(tool.get("type")).startswith(("mcp", "shell")):
            raise unrecordable(f"the provider's {tool['type']!r} tool", "give the agent tools that run here")


async def _answer(recorder: Recorder, stop: Any, tool: str = "") -> Json:
    value = results.as_json(stop.value)
    return await recorder.ask(results.for_model(value)[0], stop.response_schema, value, tool)


# Messages


def _content(message: UserMessage) -> Any:
    parts = [
        {"type": "image", "mime_type": each.media_type, "base64": each.to_json()["data"]}
        for each in message.images
    ]
    parts += [
        {
            "type": "file",
            "mime_type": each.media_type,
            "base64": each.to_json()["data"],
            "filename": each.name,
        }
        for each in message.files
    ]
    text = [{"type": "text", "text": message.text}] if message.text else []
    return text + parts if parts else message.text


def _message(item: past.Item) -> Any:
    match item:
        case past.User():
            return HumanMessage(_content(item.message) if item.told is None else item.told)
        case past.Reply():
            return AIMessage(**item.native)
        case past.Said():
            return AIMessage(item.text)
    message = _tool_message(item.id, item.name, item.outcome)
    return message if item.told is None else message.model_copy(update={"content": item.told})


def _tool_message(id: str, name: str, outcome: Outcome) -> ToolMessage:
    status, content = "success" if outcome.kind == "completed" else "error", outcome.value
    if note := outcome.note:
        content = note + content if isinstance(content, str) else [{"type": "text", "text": note}, *content]
    return ToolMessage(content, tool_call_id=id, name=name, status=status)


def _contents(messages: Iterable[Any]) -> dict[str, Json]:
    return {getattr(message, "tool_call_id", message.id): message.content for message in messages}


# Replies


def _recorded_model(model: Any, aloud: bool = False) -> Any:
    """A copy whose requests are steps. Unless `aloud`, they are a middleware's own, such as for a summary."""
    if isinstance(model, RunnableBindingBase):
        return model.model_copy(update={"bound": _recorded_model(model.bound, aloud)})
    if not isinstance(model, BaseChatModel):
        raise InvalidInput(f"from_langchain takes a chat model or its name, not a {type(model).__name__}")
    return shadowed(model, ainvoke=partial(_reply, model, aloud))


async def _reply(
    model: BaseChatModel, aloud: bool, input: Any, config: Any = None, **options: Any
) -> AIMessage:
    if _recorded.get():  # It is already inside a step or a call.
        return await type(model).ainvoke(model, input, config, **options)

    async def ask_model(request: Request) -> Json:
        _recorded.set(True)
        chunks: list[Any] = []
        async for chunk in model.astream(input, config, **options):
            chunks.append(chunk)
            plain = isinstance(chunk.content, str) and not chunk.additional_kwargs
            blocks: Any = [{"type": "text", "text": chunk.content}] if plain else chunk.content_blocks
            for block in blocks:
                if block["type"] == "text":
                    await request.say(block["text"])
                elif block["type"] == "reasoning":
                    await request.think(block.get("reasoning", ""))
        whole = add_ai_message_chunks(*chunks) if isinstance(chunks[0], AIMessageChunk) else chunks[0]
        message: Any = message_chunk_to_message(whole)
        for call in (*message.tool_calls, *message.invalid_tool_calls):
            call["id"] = request.asks_for(call["id"], call["name"] or "")
        if usage := message.usage_metadata:
            cached = usage.get("input_token_details", {}).get("cache_read")
            request.tokens = usage["input_tokens"], usage["output_tokens"], cached
        message.response_metadata[_OURS] = True
        return message.model_dump(mode="json", exclude_defaults=True)

    recorder = _active.get().recorder
    return AIMessage(**await (recorder if aloud else recorder.nested(model.get_name())).reply(ask_model))


def _with_recorded_models(middleware: Any) -> Any:
    def is_model(value: Any) -> bool:
        return (
            is_model(value.bound)
            if isinstance(value, RunnableBindingBase)
            else isinstance(value, BaseChatModel)
        )

    models = {name: _recorded_model(value) for name, value in vars(middleware).items() if is_model(value)}
    return shadowed(middleware, **models) if models else middleware


class _Guard(BaseCallbackHandler):
    raise_error = run_inline = True
    ignore_llm = ignore_chain = True

    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        if not _recorded.get():
            node = (details.get("metadata") or {}).get("langgraph_node")
            raise unrecordable(
                f"a model request in {node!r}",
                "keep that model in an attribute of the middleware, and await its ainvoke",
            )


class _Replies(AgentMiddleware[Any, Any, Any]):
    """Innermost, so that each try of another middleware's retries and fallbacks is a step."""

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        _check_tools(request.tools)
        await _active.get().recorder.tells(_contents(request.state["messages"]))
        return await handler(request.override(model=_recorded_model(request.model, aloud=True)))


# Calls


def _without_approvals(middleware: Any, reviews: dict[str, Any]) -> Any:
    """Move the approvals that a middleware asks for to `reviews`. Returns it, if it has more to do."""
    if type(middleware) is not HumanInTheLoopMiddleware:
        return middleware
    rules = middleware.interrupt_on
    reviews.update({name: rule for name, rule in rules.items() if "approve" in rule["allowed_decisions"]})
    rest = {name: rule for name, rule in rules.items() if name not in reviews}
    return shadowed(middleware, interrupt_on=rest) if rest else None


class _Calls(AgentMiddleware[Any, Any, Any]):
    """Outermost, so that other middleware is part of the call: it sees real errors, and runs once."""

    def __init__(self, reviews: Mapping[str, Any]) -> None:
        self._reviews = reviews
        self._schemas: dict[str, Json] = {}

    async def abefore_model(self, state: Any, runtime: Any) -> Any:
        recorder = _active.get().recorder
        for id, text in (steering := await recorder.steering()).items():
            recorder.gives(id, text)
        return (
            {"messages": [HumanMessage(text, id=id) for id, text in steering.items()]} if steering else None
        )

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        call, active = request.tool_call, _active.get()
        id, name, recorder = call["id"], call["name"], active.recorder
        review, raised = self._reviews.get(name), []
        if name not in self._schemas and request.tool is not None:
            self._schemas[name] = convert_to_openai_tool(request.tool)["function"]["parameters"]
        use = active.resumed.get(id) or ToolUse(
            id,
            name,
            call["args"],
            self._schemas.get(name, {"type": "object"}),
            confirm=review is not None and bool(review.get("when", bool)(request)),
            correctable=review is None or "edit" in review["allowed_decisions"],
        )

        async def run(args: Json) -> Outcome:
            _recorded.set(True)
            try:
                return _outcome(id, await handler(request.override(tool_call=call | {"args": args})))
            except GraphInterrupt as pause:
                frames = traceback.walk_tb(pause.__traceback__)
                if any(frame.f_globals["__name__"].startswith("langgraph.pregel") for frame, _ in frames):
                    raise unrecordable(
                        f"the graph that {name!r} paused", "run it with turn.delegate"
                    ) from None
                raised.append(pause)
                [stop] = pause.args[0]
                return Outcome(
                    "paused", results.as_json(stop.value), {"schema": stop.response_schema, "args": args}
                )

        outcome = await recorder.call(use, run)
        if outcome.kind == "paused":
            pause = raised[0] if raised else _interrupt_again(outcome)
            try:
                active.answers[pause.args[0][0].id] = await _answer(recorder, pause.args[0][0], name)
            except (AskDeclined, AskExpired) as error:
                return _tool_message(id, name, Outcome("denied", f"This call did not go on: {error}."))
            active.resumed[id] = use._replace(args=outcome.extra["args"], confirm=False)
            raise pause
        if outcome.kind == "failed":  # It ends the run, as the tool's own error would have.
            raise ToolFailed(f"{name}: {outcome.value}")
        message = _tool_message(id, name, outcome)
        recorder.gives(id, message.content)
        if outcome.extra is None:
            return message
        result = _unpacked(outcome.extra)
        for each in _answers_in(result, id):
            each.content = message.content
        return result


def _answers_in(result: Any, id: str) -> list[ToolMessage]:
    if isinstance(result, list | tuple):
        return [message for each in result for message in _answers_in(each, id)]
    if isinstance(result, Command):
        return _answers_in(
            result.update.get("messages") if isinstance(result.update, dict) else result.update, id
        )
    return [result] if isinstance(result, ToolMessage) and result.tool_call_id == id else []


def _outcome(id: str, result: Any) -> Outcome:
    """A result that is more than content, such as a `Command`, is kept beside its content."""
    result = copy.deepcopy(result)
    [message] = _answers_in(result, id)[:1] or [ToolMessage("", tool_call_id=id)]
    content, message.content = message.content, ""
    extra = None if message is result and message.artifact is None else _packed(result)
    return Outcome("completed" if message.status == "success" else "error", content, extra)


def _interrupt_again(outcome: Outcome) -> GraphInterrupt:
    """In a replay, pause the graph as the tool did, past the interrupts that already have answers."""
    try:
        while True:
            interrupt(outcome.value, response_schema=outcome.extra["schema"])
    except GraphInterrupt as pause:
        return pause

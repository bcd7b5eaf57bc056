"""Each model request as a step."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    message_chunk_to_message,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import ensure_config, merge_configs

from ...core.errors import InvalidInput
from ...core.values import Json
from ..recorder import Request, shadowed, unrecordable
from .messages import contents_of
from .running import active_run, inside_record

FROM_MODEL = "recorded"  # Marks the replies that came from a model.


def check_tools(tools: Iterable[Any]) -> None:
    for tool in tools:
        if isinstance(tool, dict) and str(tool.get("type")).startswith(("mcp", "shell")):
            raise unrecordable(f"the provider's {tool['type']!r} tool", "give the agent tools that run here")


def recorded_model(model: Any, aloud: bool = False) -> Any:
    """A copy whose requests are steps. Unless `aloud`, they are a middleware's own, such as for a summary."""
    if isinstance(model, RunnableBindingBase):
        return model.model_copy(update={"bound": recorded_model(model.bound, aloud)})
    if not isinstance(model, BaseChatModel):
        raise InvalidInput(f"from_langchain takes a chat model or its name, not a {type(model).__name__}")
    return shadowed(model, ainvoke=partial(_reply, model, aloud))


async def _reply(
    model: BaseChatModel, aloud: bool, input: Any, config: Any = None, **options: Any
) -> AIMessage:
    if inside_record.get():  # It is already inside a step or a call.
        return await type(model).ainvoke(model, input, config, **options)

    async def ask_model(request: Request) -> Json:
        inside_record.set(True)
        listening = merge_configs(ensure_config(config), {"callbacks": [whole := _Whole()]})
        async for chunk in model.astream(input, listening, **options):
            for block in _blocks(chunk):
                if block["type"] == "text":
                    await request.say(block["text"])
                elif block["type"] == "reasoning":
                    await request.think(block.get("reasoning", ""))
        message: Any = message_chunk_to_message(whole.message)
        for call in (*message.tool_calls, *message.invalid_tool_calls):
            call["id"] = request.asks_for(call["id"], call["name"] or "")
        if usage := message.usage_metadata:
            cached = usage.get("input_token_details", {}).get("cache_read")
            request.tokens = usage["input_tokens"], usage["output_tokens"], cached
        message.response_metadata[FROM_MODEL] = True
        return message.model_dump(mode="json", exclude_defaults=True)

    recorder = active_run.get().recorder
    return AIMessage(**await (recorder if aloud else recorder.nested(model.get_name())).reply(ask_model))


def _blocks(chunk: Any) -> Any:
    """Translating a chunk to standard blocks is slow, and plain text needs none."""
    content = chunk.content
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    plain = all(
        isinstance(block, dict) and block.get("type") == "text" and "text" in block for block in blocks
    )
    return blocks if plain and not chunk.additional_kwargs else chunk.content_blocks


def with_recorded_models(middleware: Any) -> Any:
    def is_model(value: Any) -> bool:
        return (
            is_model(value.bound)
            if isinstance(value, RunnableBindingBase)
            else isinstance(value, BaseChatModel)
        )

    models = {name: recorded_model(value) for name, value in vars(middleware).items() if is_model(value)}
    return shadowed(middleware, **models) if models else middleware


class _Whole(BaseCallbackHandler):
    """Takes the reply as the model joined it, since joining its chunks is slow."""

    run_inline = True
    message: Any

    def on_llm_end(self, response: Any, **details: Any) -> None:
        self.message = response.generations[0][0].message


class Guard(BaseCallbackHandler):
    raise_error = run_inline = True
    ignore_llm = ignore_chain = True

    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        if not inside_record.get():
            node = (details.get("metadata") or {}).get("langgraph_node")
            raise unrecordable(
                f"a model request in {node!r}",
                "keep that model in an attribute of the middleware, and await its ainvoke",
            )


class Replies(AgentMiddleware[Any, Any, Any]):
    """Innermost, so that each try of another middleware's retries and fallbacks is a step."""

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        check_tools(request.tools)
        await active_run.get().recorder.tells(contents_of(request.state["messages"]))
        return await handler(request.override(model=recorded_model(request.model, aloud=True)))

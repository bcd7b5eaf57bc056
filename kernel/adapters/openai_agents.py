"""OpenAI Agents SDK agents. Each run uses copies of the agents, whose models and tools are recorded."""

import asyncio
import copy
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import agents as sdk
import orjson
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.tool import (
    get_function_tool_origin,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputItem
from pydantic import TypeAdapter

from .. import aio
from ..core import results
from ..core.errors import InvalidInput, ToolFailed
from ..core.values import Json
from ..models.base import UserMessage
from ..runtime.turns.turn import Agent, Turn
from . import past
from .recorder import Options, Recorder, Request, ToolUse, data_url, refuse_memory, shadowed, unrecordable
from .stored import Outcome

# The provider runs these while it replies, and they change nothing, so they are recorded with the reply.
_PART_OF_A_REPLY = (
    sdk.WebSearchTool,
    sdk.FileSearchTool,
    sdk.ToolSearchTool,
    sdk.ImageGenerationTool,
    sdk.CodeInterpreterTool,
)
_MEMORY = ("session", "conversation_id", "previous_response_id", "auto_previous_response_id")
_THINKING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ITEMS = TypeAdapter(list[ResponseOutputItem])
_active: ContextVar["_Run | None"] = ContextVar("kernel.adapters.openai_agents", default=None)


def from_openai_agents(
    agent: sdk.Agent[Any],
    *,
    context: Any = None,
    idempotent: Iterable[str] = (),
    approver: str | Mapping[str, str] | None = None,
    history: int | None = None,
    **run_options: Any,
) -> Agent:
    """`context` may be a function of the `Turn`. `run_options` go to `Runner.run`."""
    if not isinstance(agent, sdk.Agent):
        raise InvalidInput(f"from_openai_agents takes an agents.Agent, not {agent!r}")
    refuse_memory(run_options, *_MEMORY)
    _check_tools(agent.tools)
    options = Options("openai-agents", context, idempotent, approver, history)

    @aio.on_asyncio
    async def openai_agent(turn: Turn) -> object:
        if not isinstance(runner := get_default_agent_runner(), _NestedRuns):
            set_default_agent_runner(runner := _NestedRuns(runner))
        recorder = Recorder(turn, options)
        items = [each for item in await recorder.conversation() for each in _input_items(item)]
        given = run_options | {"context": await options.deps_for(turn)}
        try:
            result = await _Run(recorder, runner.inner).run(agent, items, given)
        except sdk.InputGuardrailTripwireTriggered:
            await recorder.block()
            raise
        return recorder.output(result.final_output)

    return openai_agent


def _check_tools(tools: Iterable[Any]) -> None:
    for tool in tools:
        if not isinstance(tool, (sdk.FunctionTool, *_PART_OF_A_REPLY)):
            raise unrecordable(
                f"the {type(tool).__name__} {tool.name!r}", "use function tools or mcp_servers"
            )


def _content(message: UserMessage) -> Json:
    parts = [
        {"type": "input_image", "image_url": data_url(each), "detail": "auto"} for each in message.images
    ]
    parts += [
        {"type": "input_file", "file_data": data_url(each), "filename": each.name} for each in message.files
    ]
    text = [{"type": "input_text", "text": message.text}] if message.text else []
    return text + parts if parts else message.text


def _input_items(item: past.Item) -> list[Any]:
    match item:
        case past.User():
            return [{"role": "user", "content": _content(item.message)}]
        case past.Reply():
            return _response(item.native).to_input_items()
        case past.Said():
            return [{"role": "assistant", "content": item.text}]
    output = _as_told(item.id, _value(item.outcome)) if item.told is None else item.told
    return [{"type": "function_call_output", "call_id": item.id, "output": output}]


def _response(native: Json) -> sdk.ModelResponse:
    output, usage = _ITEMS.validate_python(native["output"]), sdk.Usage(requests=1, **native["usage"])
    return sdk.ModelResponse(output, usage, native["id"])


def _value(outcome: Outcome) -> Json:
    value = outcome.value
    if outcome.note and isinstance(parts := _as_told("", value), str):
        return outcome.note + parts
    note = [{"type": "text", "text": outcome.note}]
    return (note + value if isinstance(value, list) else [*note, value]) if outcome.note else value


def _as_told(id: str, value: Json) -> Json:
    call = ResponseFunctionToolCall.model_construct(call_id=id, name="", arguments="", type="function_call")
    return sdk.ItemHelpers.tool_call_output_item(call, value)["output"]


class _NestedRuns(AgentRunner):
    """Records the runs that a turn's tools and guardrails start. All others pass through."""

    def __init__(self, inner: AgentRunner) -> None:
        self.inner = inner

    async def run(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        if (outer := _active.get()) is None:
            return await self.inner.run(starting_agent, input, **options)
        refuse_memory(options, *_MEMORY)
        recorder = outer.recorder.nested(starting_agent.name, results.as_json(input))
        # In a task of its own, which keeps `_active` from the caller.
        return await asyncio.create_task(_Run(recorder, self.inner).run(starting_agent, input, options))

    def run_sync(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        self._refuse(starting_agent, "run_sync")
        return self.inner.run_sync(starting_agent, input, **options)

    def run_streamed(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        self._refuse(starting_agent, "run_streamed")
        return self.inner.run_streamed(starting_agent, input, **options)

    def _refuse(self, agent: Any, method: str) -> None:
        if _active.get() is not None:
            raise unrecordable(
                f"Runner.{method} of {agent.name!r}", "use Runner.run, or as_tool without on_stream"
            )


class _Provider(sdk.ModelProvider):
    def __init__(self, inner: sdk.ModelProvider, run: "_Run") -> None:
        self.inner, self._run = inner, run

    def get_model(self, model_name: str | None) -> sdk.Model:
        return self._run.model(self.inner.get_model(model_name))  # type: ignore[no-any-return]


class _Run:
    def __init__(self, recorder: Recorder, runner: AgentRunner) -> None:
        self.recorder, self._runner = recorder, runner
        self._copies: dict[int, tuple[Any, Any]] = {}  # By the original's id, which it keeps alive.
        self._unasked: set[str] = set()  # The calls that a person must approve.
        self._steering: list[
            tuple[str | None, list[Any]]
        ] = []  # After the result of that call, or the input.
        self._steerable = True
        self._config = sdk.RunConfig()

    async def run(self, agent: Any, input: Any, options: dict[str, Any]) -> Any:
        _active.set(self)
        given = options.get("run_config") or {}
        self._config = config = sdk.RunConfig(**given) if isinstance(given, dict) else given
        if config.sandbox is not None:
            raise unrecordable("a sandbox's tools", "use function tools")
        # Steering would pass them by. Left unread, it becomes a turn of its own.
        self._steerable = not (agent.input_guardrails or config.input_guardrails)
        recorded = replace(
            config, model=self.model(config.model), model_provider=_Provider(config.model_provider, self)
        )
        options, start = options | {"run_config": recorded}, self._agent(agent)
        while (result := await self._runner.run(start, input, **options)).interruptions:
            # The SDK may go on, because the kernel holds each of these calls until a person approves it.
            input, options["context"] = result.to_state(), None
            for approval in result.interruptions:
                self._unasked.add(approval.call_id or "")
                input.approve(approval)
        return result

    def _copy(self, original: Any, make: Any) -> Any:
        if id(original) not in self._copies:
            self._copies[id(original)] = original, make(original)
        return self._copies[id(original)][1]

    def _agent(self, original: Any) -> Any:
        async def get_all_tools(context: Any) -> list[Any]:
            _check_tools(tools := await original.get_all_tools(context))
            return [self._copy(t, self._tool) if isinstance(t, sdk.FunctionTool) else t for t in tools]

        def make(agent: Any) -> Any:
            twin = shadowed(agent, get_all_tools=get_all_tools, model=self.model(agent.model))
            twin.handoffs = [self._handoff(each) for each in agent.handoffs]
            return twin

        return self._copy(original, make)

    # Replies

    def model(self, model: Any) -> Any:
        return (
            shadowed(model, get_response=partial(self._reply, model))
            if isinstance(model, sdk.Model)
            else model
        )

    async def _reply(
        self, model: sdk.Model, system_instructions: Any, input: Any, *more: Any, **named: Any
    ) -> Any:
        outputs = (
            item for item in input if isinstance(item, dict) and item.get("type") == "function_call_output"
        )
        await self.recorder.tells({item["call_id"]: item["output"] for item in outputs})
        question = (system_instructions, await self._steered(input), *more)

        async def ask_model(request: Request) -> Json:
            try:
                response = await _streamed(request, model.stream_response(*question, **named))
            except NotImplementedError:
                response = await model.get_response(*question, **named)
            output = [
                item.model_dump(mode="json", by_alias=True, exclude_unset=True) for item in response.output
            ]
            if not request.spoke:
                await request.say(
                    "".join(sdk.ItemHelpers.extract_text(item) or "" for item in response.output)
                )
            for item in output:
                if item["type"] == "function_call":
                    item["call_id"] = request.asks_for(item["call_id"], item["name"])
            counts: dict[str, int] = {}
            if usage := response.usage:
                counts = {
                    name: getattr(usage, name) for name in ("input_tokens", "output_tokens", "total_tokens")
                }
                request.tokens = (
                    usage.input_tokens,
                    usage.output_tokens,
                    usage.input_tokens_details.cached_tokens,
                )
            id = response.response_id if isinstance(response, sdk.ModelResponse) else response.id
            return {"output": output, "usage": counts, "id": id}

        return _response(await self.recorder.reply(ask_model))

    async def _steered(self, input: Any) -> Any:
        """The SDK does not know of steering messages, so each request gets them in their old places."""
        if self._steerable and (texts := await self.recorder.steering()):
            messages = [{"role": "user", "content": text} for text in texts.values()]
            self._steering.append((input[-1].get("call_id"), messages))
        for call_id, messages in reversed(self._steering):
            after = [
                index + 1
                for index, item in enumerate(input)
                if (
                    item.get("call_id") == call_id
                    if call_id
                    else item.get("role") == "user" and not self._steers(item)
                )
            ]
            place = after[-1] if after else len(input)
            input = [*input[:place], *messages, *input[place:]]
        return input

    def _steers(self, item: object) -> bool:
        return any(item is message for _, messages in self._steering for message in messages)

    # Calls

    def _tool(self, original: sdk.FunctionTool) -> sdk.FunctionTool:
        inner, outer = copy.copy(original), copy.copy(original)
        on_error = resolve_function_tool_failure_error_function(original)
        if on_error is sdk.default_tool_error_function:
            set_function_tool_failure_error_function(inner, None)  # So that the call is recorded as failed.
        origin = get_function_tool_origin(original)

        async def invoke(context: Any, arguments: str) -> Any:
            try:
                args = orjson.loads(arguments.strip() or "{}")
            except ValueError:
                args = None
            if not isinstance(args, dict):
                return "Error: the arguments must be a JSON object."

            async def run(given: Json) -> Outcome:
                context.run_config = self._config  # A nested run makes its own copies.
                context.tool_arguments = arguments if given == args else orjson.dumps(given).decode()
                try:
                    return Outcome(
                        "completed", _plain(await inner.on_invoke_tool(context, context.tool_arguments))
                    )
                except sdk.ModelBehaviorError as error:
                    if on_error is None or not error.message.startswith("Invalid JSON input"):
                        raise
                    return Outcome("error", f"Error: {error.message}")

            use = ToolUse(
                context.tool_call_id,
                original.qualified_name,
                args,
                original.params_json_schema,
                confirm=context.tool_call_id in self._unasked,
                correctable=not original.tool_input_guardrails,
                # An agent's own replies and calls are recorded, so it goes on where it was.
                idempotent=origin is not None and origin.type == "agent_as_tool",
                screened=bool(original.tool_output_guardrails),
                timeout=original.timeout_seconds,
            )
            outcome = await self.recorder.call(use, run)
            if outcome.kind == "failed" and on_error is None:
                raise ToolFailed(f"{use.name}: {outcome.value}")
            self.recorder.gives(
                context.tool_call_id, _as_told(context.tool_call_id, value := _value(outcome))
            )
            return value

        # The kernel keeps the time, so that waiting for an approval does not count.
        outer.on_invoke_tool, outer.timeout_seconds = invoke, None
        return outer

    def _handoff(self, given: Any) -> Any:
        plain = isinstance(given, sdk.Agent)
        original: Any = sdk.handoff(given) if plain else given
        if (target := original._agent_ref and original._agent_ref()) is None:
            raise unrecordable(f"the Handoff {original.tool_name!r}", "make it with agents.handoff()")

        async def invoke(context: Any, arguments: str) -> Any:
            async def run(_: Json) -> Outcome:
                await original.on_invoke_handoff(context, arguments)
                return Outcome("completed", original.get_transfer_message(target))

            id = next((id for id, name in self.recorder.newest_calls if name == original.tool_name), None)
            use = ToolUse(id, original.tool_name, {"input": arguments}, correctable=False, idempotent=plain)
            outcome = await self.recorder.call(use, run)
            if outcome.kind not in ("completed", "interrupted"):
                raise ToolFailed(f"{use.name}: {outcome.value}")
            self.recorder.gives(id or "", outcome.value)
            return self._agent(target)

        return shadowed(original, on_invoke_handoff=invoke)


async def _streamed(request: Request, events: Any) -> Any:
    response, done = None, []
    try:
        async for event in events:
            if event.type == "response.output_text.delta":
                await request.say(event.delta)
            elif event.type in _THINKING:
                await request.think(event.delta)
            elif event.type == "response.output_item.done":
                done.append(event.item)
            elif event.type == "response.completed":
                response = event.response
    finally:
        if hasattr(events, "aclose"):
            await events.aclose()
    if response is None:
        raise sdk.ModelBehaviorError("the model's stream ended before its reply was complete")
    return response if response.output else response.model_copy(update={"output": done})


def _plain(result: object) -> Json:
    if isinstance(result, list | tuple):
        return [_plain(each) for each in result]
    media = (sdk.ToolOutputText, sdk.ToolOutputImage, sdk.ToolOutputFileContent)
    return result.model_dump(exclude_none=True) if isinstance(result, media) else result

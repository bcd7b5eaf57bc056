"""A turn as one `Runner.run`, and the runs that its tools and guardrails start."""

import asyncio
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import agents as sdk
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from ... import aio
from ...core import results
from ...core.errors import InvalidInput
from ...core.values import Json
from ...models.base import UserMessage
from ...runtime.turns.turn import Agent, Turn
from .. import past
from ..recorder import Options, Recorder, data_url, refuse_memory, shadowed, unrecordable
from .calls import Calls, as_told, check_tools, value_of
from .replies import Provider, Replies, response_of

_MEMORY = ("session", "conversation_id", "previous_response_id", "auto_previous_response_id")
_active: ContextVar[Recorder | None] = ContextVar("kernel.adapters.openai_agents", default=None)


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
    check_tools(agent.tools)
    options = Options("openai-agents", context, idempotent, approver, history)

    @aio.on_asyncio
    async def openai_agent(turn: Turn) -> object:
        if not isinstance(runner := get_default_agent_runner(), _NestedRuns):
            set_default_agent_runner(runner := _NestedRuns(runner))
        recorder = Recorder(turn, options)
        items = [each for item in await recorder.conversation() for each in _input_items(item)]
        given = run_options | {"context": await recorder.make_deps()}
        try:
            result = await _Run(recorder, agent, given).finish(runner.inner, items)
        except (sdk.InputGuardrailTripwireTriggered, sdk.OutputGuardrailTripwireTriggered):
            await recorder.block()
            raise
        return await recorder.finish(result.final_output)

    return openai_agent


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
            return response_of(item.native).to_input_items()
        case past.Said():
            return [{"role": "assistant", "content": item.text}]
    output = as_told(item.id, value_of(item.outcome)) if item.told is None else item.told
    return [{"type": "function_call_output", "call_id": item.id, "output": output}]


def _before_the_model(guardrails: Any) -> Any:
    """Beside it, the reply to a message that they block would already have been said."""
    return guardrails and [shadowed(each, run_in_parallel=False) for each in guardrails]


class _NestedRuns(AgentRunner):
    """Records the runs that a turn's tools and guardrails start. All others pass through."""

    def __init__(self, inner: AgentRunner) -> None:
        self.inner = inner

    async def run(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        if (outer := _active.get()) is None:
            return await self.inner.run(starting_agent, input, **options)
        refuse_memory(options, *_MEMORY)
        recorder = outer.nested(starting_agent.name, results.as_json(input))
        # In a task of its own, which keeps `_active` from the caller.
        return await asyncio.create_task(_Run(recorder, starting_agent, options).finish(self.inner, input))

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


class _Run:
    """One `Runner.run`, on copies of its agents."""

    def __init__(self, recorder: Recorder, agent: Any, options: dict[str, Any]) -> None:
        given = options.get("run_config") or {}
        config = sdk.RunConfig(**given) if isinstance(given, dict) else given
        if config.sandbox is not None:
            raise unrecordable("a sandbox's tools", "use function tools")
        # Steering would pass input guardrails by. Left unread, it becomes a turn of its own.
        self._replies = Replies(recorder, steerable=not (agent.input_guardrails or config.input_guardrails))
        self._calls = Calls(recorder, config)
        self._copies: dict[int, tuple[Any, Any]] = {}  # By the original's id, which it keeps alive.
        provider = Provider(config.model_provider, self._replies)
        recorded = replace(config, model=self._replies.model(config.model), model_provider=provider)
        recorded.input_guardrails = _before_the_model(config.input_guardrails)
        recorder.held = bool(config.output_guardrails)
        self._start = self._agent(agent)
        self._options: dict[str, Any] = options | {"run_config": recorded}

    async def finish(self, runner: AgentRunner, input: Any) -> Any:
        _active.set(self._calls.recorder)
        while (result := await runner.run(self._start, input, **self._options)).interruptions:
            # The SDK may go on, because the kernel holds each of these calls until a person approves it.
            input, self._options["context"] = result.to_state(), None
            for approval in result.interruptions:
                self._calls.unasked.add(approval.call_id or "")
                input.approve(approval)
        return result

    def _copy(self, original: Any, make: Any) -> Any:
        if id(original) not in self._copies:
            self._copies[id(original)] = original, make(original)
        return self._copies[id(original)][1]

    def _agent(self, original: Any) -> Any:
        async def get_all_tools(context: Any) -> list[Any]:
            check_tools(tools := await original.get_all_tools(context))
            return [self._copy(t, self._calls.tool) if isinstance(t, sdk.FunctionTool) else t for t in tools]

        def make(agent: Any) -> Any:
            twin = shadowed(agent, get_all_tools=get_all_tools, model=self._replies.model(agent.model))
            twin.input_guardrails = _before_the_model(agent.input_guardrails)
            self._calls.recorder.held |= bool(agent.output_guardrails)
            twin.handoffs = [self._calls.handoff(each, self._agent) for each in agent.handoffs]
            return twin

        return self._copy(original, make)

"""pydantic-ai agents, through capabilities that are added to each run."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pydantic_ai as ai
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ReinjectSystemPrompt
from pydantic_ai.exceptions import SkipToolExecution, ToolFailedError, ToolRetryError
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.native_tools import MCPServerTool
from pydantic_core import to_jsonable_python

from .. import aio
from ..core.errors import AskDeclined, AskExpired, InvalidInput, ToolFailed
from ..core.results import for_model
from ..core.values import Json
from ..models.base import UserMessage
from ..runtime.turns.turn import Agent, Turn
from . import past
from .recorder import Options, Recorder, Request, Run, ToolUse, refuse_memory, unrecordable
from .stored import Outcome

_RETURNS: TypeAdapter[Any] = TypeAdapter(
    list[ai.ToolReturn], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)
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
        ours = [_Calls(recorder, unasked), _Replies(recorder, unasked)]
        result = await agent.run(
            _content(opening.message),
            message_history=[_message(item) for item in earlier],
            deps=await options.deps_for(turn),
            # The system prompt is not stored, so each turn gets today's.
            capabilities=[*theirs, *ours, *([ReinjectSystemPrompt()] if earlier else [])],
            **run_options,
        )
        return recorder.output(result.output)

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
    returned, kind = _returned(item.outcome), item.outcome.kind
    content = returned.return_value if item.told is None else item.told
    if more := returned.content:
        content = [content, *([more] if isinstance(more, str) else more)]
    return ai.ModelRequest(
        [ai.ToolReturnPart(item.name, content, item.id, outcome=_OUTCOMES.get(kind, kind))]
    )


def _returned(outcome: Outcome) -> Any:
    [returned] = _RETURNS.validate_python([{"return_value": outcome.value, **(outcome.extra or {})}])
    if outcome.note:
        value = returned.return_value
        returned.return_value = outcome.note + value if isinstance(value, str) else [outcome.note, value]
    return returned


class _RecordedModel(WrapperModel):
    def __init__(self, model: Model, recorder: Recorder) -> None:
        super().__init__(model)
        self._recorder = recorder

    async def request(
        self, messages: Any, model_settings: Any, model_request_parameters: ModelRequestParameters
    ) -> ai.ModelResponse:
        for tool in model_request_parameters.native_tools:
            if isinstance(tool, MCPServerTool):
                raise unrecordable(
                    f"the MCPServerTool {tool.id!r}", "give the agent that server as a toolset"
                )

        async def ask_model(request: Request) -> Json:
            response = await self._ask(request, messages, model_settings, model_request_parameters)
            if not request.spoke:
                await request.say(response.text or "")
            for call in response.tool_calls:
                call.tool_call_id = request.asks_for(call.tool_call_id, call.tool_name)
            if (usage := response.usage).has_values():
                request.tokens = usage.input_tokens, usage.output_tokens, usage.cache_read_tokens
            return ModelMessagesTypeAdapter.dump_python([response], mode="json", exclude_none=True)

        [response] = ModelMessagesTypeAdapter.validate_python(await self._recorder.reply(ask_model))
        assert isinstance(response, ai.ModelResponse)
        return response

    async def _ask(self, request: Request, *question: Any) -> ai.ModelResponse:
        model = self.wrapped
        if type(model).request_stream is Model.request_stream or not getattr(model, "stream_function", True):
            return await model.request(*question)
        async with model.request_stream(*question) as stream:
            async for event in stream:
                match event:
                    case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                        await request.say(text)
                    case ai.PartStartEvent(part=ai.TextPart(content=text)):
                        await request.say(text)
                    case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=thought)):
                        await request.think(thought or "")
                    case ai.PartStartEvent(part=ai.ThinkingPart(content=thought)):
                        await request.think(thought)
        return stream.get()

    @asynccontextmanager
    async def request_stream(
        self, messages: Any, model_settings: Any, model_request_parameters: Any, run_context: Any = None
    ) -> AsyncIterator[Any]:
        """For an agent with an event handler, which gets a reply's events once it is stored."""
        response = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(
            response, model_request_parameters=model_request_parameters, replay_events=True
        )


@dataclass
class _Replies(AbstractCapability[Any]):
    """Innermost: other capabilities' retries and fallbacks are steps, and their approval rules come first."""

    recorder: Recorder
    unasked: set[str]  # The calls that `_Calls` must have a person approve.

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return _RecordedModel(model, self.recorder)

    async def before_node_run(self, ctx: ai.RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, ai.ModelRequestNode):
            parts = node.request.parts
            # Those that the framework answered itself, such as a call with invalid arguments.
            answers = (part for part in parts if isinstance(part, ai.ToolReturnPart))
            await self.recorder.tells(
                {
                    a.tool_call_id: a.model_response_str()
                    for a in answers
                    if not self.recorder.made(a.tool_call_id)
                }
            )
            steering = await self.recorder.steering()
            node.request.parts = [*parts, *map(ai.UserPromptPart, steering.values())]
        return node

    async def handle_deferred_tool_calls(
        self, ctx: ai.RunContext[Any], *, requests: ai.DeferredToolRequests
    ) -> ai.DeferredToolResults:
        # The framework may go on, because the kernel holds each of these calls until a person approves it.
        self.unasked.update(call.tool_call_id for call in requests.approvals)
        results = {call.tool_call_id: await self._from_a_person(call) for call in requests.calls}
        return requests.build_results(approve_all=True, calls=results)

    async def _from_a_person(self, call: ai.ToolCallPart) -> Any:
        name = call.tool_name

        async def run(args: Json) -> Outcome:
            prompt = f"What is the result of {name} with {for_model(args)[0]}?"
            try:
                return Outcome(
                    "completed", await self.recorder.ask(prompt, {}, {"tool": name, "args": args}, name)
                )
            except (AskDeclined, AskExpired) as error:
                return Outcome("error", str(error))

        use = ToolUse(call.tool_call_id, name, call.args_as_dict(), idempotent=True)
        outcome = await self.recorder.call(use, run)
        return _returned(outcome) if outcome.kind == "completed" else ai.ToolFailed(outcome.value)


@dataclass
class _Calls(AbstractCapability[Any]):
    """Outermost: other capabilities' hooks are part of the call, so they see real errors and run once."""

    recorder: Recorder
    unasked: set[str]
    _outputs: list[object] = field(default_factory=list)

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def wrap_tool_execute(
        self, ctx: ai.RunContext[Any], *, call: ai.ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        confirm = call.tool_call_id in self.unasked
        # The framework's own tools, such as its tool search, only change the run, so a replay needs them.
        if not confirm and (tool_def.durable is False or tool_def.tool_kind in _PART_OF_THE_RUN):
            return await handler(args)
        use = ToolUse(
            call.tool_call_id, call.tool_name, call.args_as_dict(), tool_def.parameters_json_schema, confirm
        )
        ran = False

        async def run(given: Json) -> Outcome:
            nonlocal ran
            ran, valid = True, args
            if given != use.args:
                assert ctx.tool_manager is not None
                checked = await ctx.tool_manager.validate_tool_call(replace(call, args=given), approved=True)
                if checked.validation_error:
                    raise checked.validation_error
                valid = checked.validated_args
            return _completed(await handler(valid))

        outcome = _steered(await self.recorder.call(use, _steering_as_values(run)), call.tool_name)
        if ran and outcome.kind == "completed":
            return _returned(outcome)
        raise SkipToolExecution(_returned(outcome))  # Which counts the call against the run's limit.

    async def wrap_output_process(
        self, ctx: ai.RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        """An output function can act, as a tool can."""
        if not output_context.has_function:
            return await handler(output)
        call, name = output_context.tool_call, output_context.function_name or "output"
        given = call.args_as_dict() if call else {"output": to_jsonable_python(output)}

        async def run(_: Json) -> Outcome:
            self._outputs.append(await handler(output))
            return Outcome("completed", to_jsonable_python(self._outputs[-1]))

        use = ToolUse(call and call.tool_call_id, name, given, correctable=False)
        outcome = _steered(await self.recorder.call(use, _steering_as_values(run)), name)
        if outcome.kind != "completed":
            raise ai.ModelRetry(outcome.value)
        return self._outputs.pop() if self._outputs else outcome.value


_PART_OF_THE_RUN = ("tool-search", "capability-load")


def _completed(result: object) -> Outcome:
    whole = result if isinstance(result, ai.ToolReturn) else ai.ToolReturn(result)
    [fields] = _RETURNS.dump_python([whole], mode="json")
    extra = {name: fields[name] for name in ("content", "metadata", "tools") if fields[name] is not None}
    return Outcome("completed", fields["return_value"], extra or None)


def _steering_as_values(run: Run) -> Run:
    async def caught(args: Json) -> Outcome:
        try:
            return await run(args)
        except SkipToolExecution as skip:
            return _completed(skip.result)
        except (ai.ModelRetry, ToolRetryError) as error:
            return Outcome("retry", str(error))
        except ValidationError as error:
            return Outcome("retry", error.json(include_url=False, include_input=False, include_context=False))
        except (ai.ToolFailed, ToolFailedError) as error:
            return Outcome("error", str(error))
        except (ai.ApprovalRequired, ai.CallDeferred) as pause:
            wants = "approval" if isinstance(pause, ai.ApprovalRequired) else "result"
            return Outcome("paused", wants, to_jsonable_python(pause.metadata))

    return caught


def _steered(outcome: Outcome, name: str) -> Outcome:
    """Raise what the tool did."""
    match outcome.kind:
        case "retry":
            raise ai.ModelRetry(outcome.note + outcome.value)
        case "error":
            raise ai.ToolFailed(outcome.note + outcome.value)
        case "paused":
            raise (ai.ApprovalRequired if outcome.value == "approval" else ai.CallDeferred)(outcome.extra)
        case "failed":  # It ends the run, as the tool's own error would have.
            raise ToolFailed(f"{name}: {outcome.value}")
    return outcome
